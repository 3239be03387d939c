"""When sparse rows are better read with their zeros filled in."""

from streamhs.data.dataset import Dataset
from streamhs.data.sparse_reader import SparseReader
from streamhs.model.encoder import Encoder
from streamhs.model.schema import MAX_FEATURES
from streamhs.support.errors import InputError

# From this share of non-zeros on, the dense kernels are the faster.
DENSE_SHARE = 1 / 4
# Up to this width dense rows are whitened in full, which fits correlated columns more closely.
NARROW = 1024
# That is worth reading this many zeros for each value, or this many cells in all.
CELLS_PER_VALUE = 32
FEW_CELLS = 2**22


def suits_dense(shape: tuple[int, ...], n_values: int) -> bool:
    n_rows, n_features = shape
    cells = n_rows * n_features
    if n_features <= NARROW:
        return cells <= max(CELLS_PER_VALUE * n_values, FEW_CELLS)
    return n_features <= MAX_FEATURES and n_values >= DENSE_SHARE * cells


def is_better_dense(dataset: Dataset) -> bool:
    reader = dataset.features
    assert isinstance(reader, SparseReader)
    if has_words(dataset.schema.encoder):
        return False
    # Values are counted only where they matter, since dask must compute them to count them.
    return suits_dense(reader.shape, 0) or suits_dense(reader.shape, reader.n_values)


def has_words(encoder: Encoder | None) -> bool:
    """Dense solvers standardise each column, which would undo the weights that words are given."""
    return encoder is not None and any(column.kind == "text" for column in encoder.columns)


def is_narrow(dataset: Dataset) -> bool:
    """For work that needs whitened rows wherever they can be had."""
    return dataset.n_features <= NARROW or is_better_dense(dataset)


def must_be_dense(dataset: Dataset) -> bool:
    if dataset.n_features > MAX_FEATURES:
        raise InputError(
            f"{dataset.where('X')} has {dataset.n_features} features, and the limit for dense "
            f"rows is {MAX_FEATURES}. Keep them sparse: avoid solver='opgd' and layout='dense'."
        )
    return True
