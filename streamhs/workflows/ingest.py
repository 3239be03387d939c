"""Makes a fast store out of files, or out of a store with an awkward layout."""

from dataclasses import replace

import numpy as np

from streamhs.data.block import Block
from streamhs.data.dataset import Dataset
from streamhs.data.density import must_be_dense
from streamhs.data.kept_columns import KeptWriter
from streamhs.data.zarr.csr_store import new_features
from streamhs.data.zarr.store_writer import new_store
from streamhs.engine.open_passes import open_passes, read_labels
from streamhs.files import ingest_files
from streamhs.files.columns.precision import FeatureSummary, misfits
from streamhs.inputs.opening import Request, locations, stores_among
from streamhs.kernels.csr import CsrMatrix, sparse
from streamhs.storage.targets import require_free_space
from streamhs.support.errors import InputError
from streamhs.support.events import warn
from streamhs.support.paths import PathLike
from streamhs.support.sizes import parse_memory


def make_store(request: Request, target: PathLike, memory: str | int, overwrite: bool) -> None:
    paths = locations(request.X)
    if paths and not stores_among(paths) and request.corrections is None:
        options = replace(request.file_options, is_part=True)
        ingest_files(paths, target, options, parse_memory(memory), overwrite)
    else:
        _rewrite(request, target, memory, overwrite)


def _rewrite(request: Request, target: PathLike, memory: str | int, overwrite: bool) -> None:
    options = request.options
    make_dense = must_be_dense if options.layout == "dense" else lambda _: False
    # The input is closed before the target appears, which lets a store replace itself.
    with (
        new_store(target, overwrite) as store,
        open_passes(request, memory, None, labels=None, make_dense=make_dense) as passes,
    ):
        dataset = passes.dataset
        dtype = dataset.dtype if options.dtype == "auto" else np.dtype(options.dtype)
        is_sparse = dataset.is_sparse or options.layout == "sparse"
        if options.compression == "none" and is_sparse == dataset.is_sparse:
            row_bytes = dataset.row_bytes if is_sparse else dataset.n_features * dtype.itemsize
            require_free_space(target, dataset.n_rows * row_bytes)
        storing = dtype, options.compression, passes.plan.memory, is_sparse
        X, rows = new_features(store, dataset.n_features, *storing)
        row = store.array("row", np.int64, (rows,)) if dataset.original_rows else None
        y = weight = None
        kept = KeptWriter(store, options.compression, passes.plan.memory)
        store.attributes = dataset.attributes | dataset.schema.to_json()
        store.attributes.pop("n_classes", None)  # `positive` may leave only two.
        if dataset.labels:
            positive = dataset.schema.positive if options.positive is None else options.positive
            coding = read_labels(passes).for_storing(positive)
            stored_labels, label_attributes = coding.stored(positive is not None)
            passes = passes.coded(coding).piped(keeps_all_rows=True)
            store.attributes |= label_attributes
            y = store.array("y", stored_labels.dtype, (rows,))
            weight = store.array("weight", np.float64, (rows,)) if dataset.weights else None

        summary = FeatureSummary(1 if dataset.is_sparse else dataset.n_features, dtype)
        for block in passes.stream(_copy, "Rewriting"):
            if not np.can_cast(dataset.dtype, dtype) and (counted := _counted(block)).n_rows:
                _refuse_misfits(counted, dtype, dataset)
                if not dataset.is_sparse:
                    summary.update(counted.features.to_array(), None)
            with np.errstate(over="ignore", invalid="ignore"):  # Only in rows of weight 0.
                X.append(block.features if dataset.is_sparse else block.features.to_array())
            if y is not None:
                y.append(stored_labels[block.codes])
            kept.append(dataset.kept_at(block.position_array))
            if row is not None:
                row.append(dataset.row_numbers(block.position_array))
            if weight is not None and block.user_weights is not None:
                weight.append(block.user_weights)
        if summary.counts.any() and (spoiled := summary.spoiled()).any():
            warn(f"{dtype} rounds away much of the spread of column {spoiled.argmax()}.")


def _counted(block: Block) -> Block:
    """The rows whose values matter."""
    return block if block.user_weights is None else block.take(block.user_weights > 0)


def _copy(block: Block) -> Block:
    _counted(block).features.require_finite()
    return Block.joined([block])


def _refuse_misfits(block: Block, dtype: np.dtype, dataset: Dataset) -> None:
    X = block.features
    values = X.values if isinstance(X, CsrMatrix) else X.to_array().ravel()
    for entry in np.flatnonzero(misfits(values, dtype))[:1]:
        is_sparse = isinstance(X, CsrMatrix)
        i, j = sparse(X).place_of(entry) if is_sparse else divmod(entry, X.shape[1])
        row = dataset.row_numbers(block.position_array[[i]])[0]
        raise InputError(
            f"{dataset.where('X')}[{row}, {j}] is {values[entry]}, which {dtype} cannot hold. "
            "Choose a wider --dtype."
        )
