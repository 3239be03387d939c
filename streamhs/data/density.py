"""When sparse rows are better read with their zeros filled in."""

from typing import TYPE_CHECKING, cast

from streamhs.model.schema import MAX_FEATURES, Schema
from streamhs.support.errors import InputError

if TYPE_CHECKING:
    from streamhs.data.dataset import Dataset
    from streamhs.data.sparse_reader import SparseReader

# From this share of non-zeros on, the dense kernels are the faster.
DENSE_SHARE = 1 / 4
# Up to this width dense rows are whitened in full, which fits correlated columns more closely.
NARROW = 1024
# That is worth reading this many zeros for each value, or this many cells in all.
CELLS_PER_VALUE = 32
FEW_CELLS = 2**22


def suits_dense(schema: Schema, n_rows: int, n_values: int) -> bool:
    """The one rule, for new stores, fits and predictions."""
    cells = n_rows * schema.n_features
    if schema.has_term_weights:  # Whitening would undo them.
        return False
    if schema.n_features <= NARROW:
        return cells <= max(CELLS_PER_VALUE * n_values, FEW_CELLS)
    return schema.n_features <= MAX_FEATURES and n_values >= DENSE_SHARE * cells


def is_better_dense(dataset: "Dataset") -> bool:
    reader, table = cast("SparseReader", dataset.features), (dataset.schema, dataset.n_rows)
    # Values are counted only where they matter, since dask must compute them to count them.
    return suits_dense(*table, 0) or suits_dense(*table, reader.n_values)


def is_narrow(dataset: "Dataset") -> bool:
    """For work that needs whitened rows wherever they can be had."""
    return dataset.n_features <= NARROW or is_better_dense(dataset)


def must_be_dense(dataset: "Dataset") -> bool:
    if dataset.n_features > MAX_FEATURES:
        raise InputError(
            f"{dataset.where('X')} has {dataset.n_features} features, and the limit for dense "
            f"rows is {MAX_FEATURES}. Keep them sparse: avoid solver='opgd' and layout='dense'."
        )
    return True
