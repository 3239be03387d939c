"""Makes a fast store out of files, or out of a store with an awkward layout."""

import numpy as np

from streamhs.data.zarr.store_writer import new_store, rows_per_chunk
from streamhs.engine.gather import checked_copy
from streamhs.engine.open_passes import open_passes, read_labels
from streamhs.files import ingest_files
from streamhs.files.columns.precision import FeatureSummary, misfits
from streamhs.inputs.opening import Request, is_zarr, locations
from streamhs.support.errors import InputError
from streamhs.support.events import warn
from streamhs.support.paths import PathLike, require_free_space
from streamhs.support.sizes import parse_memory
from streamhs.support.types import Array


def make_store(request: Request, target: PathLike, memory: str | int, overwrite: bool) -> None:
    paths = locations(request.X)
    if paths and not any(map(is_zarr, paths)):
        budget = parse_memory(memory)
        ingest_files(paths, target, request.options, memory=budget, overwrite=overwrite)
    else:
        _rewrite(request, target, memory, overwrite)


def _rewrite(request: Request, target: PathLike, memory: str | int, overwrite: bool) -> None:
    options = request.options
    # The input is closed before the target appears, which lets a store replace itself.
    with (
        new_store(target, overwrite) as store,
        open_passes(request, memory, None, labels=None) as passes,
    ):
        dataset = passes.dataset
        dtype = dataset.dtype if options.dtype == "auto" else np.dtype(options.dtype)
        row_bytes = dataset.n_features * dtype.itemsize
        if options.compression == "none":
            require_free_space(target, dataset.n_rows * row_bytes)
        rows = rows_per_chunk(row_bytes, passes.plan.memory)
        X = store.array("X", dtype, (rows, dataset.n_features), options.compression)
        y = store.array("y", np.int8, (rows,)) if dataset.labels else None
        row = store.array("row", np.int64, (rows,)) if dataset.original_rows else None
        store.attributes = dataset.attributes | dataset.schema.to_json()
        if y is not None:
            positive = dataset.schema.positive if options.positive is None else options.positive
            coding = read_labels(passes).for_storing(positive)
            stored_labels, label_attributes = coding.stored(positive is not None)
            passes = passes.coded(coding)
            store.attributes |= label_attributes

        summary = FeatureSummary(dataset.n_features, dtype)
        for block in passes.stream(checked_copy, "Rewriting"):
            values, numbers = block.features.to_array(), dataset.row_numbers(block.position_array)
            if not np.can_cast(values.dtype, dtype):
                _refuse_misfits(values, numbers, dtype, dataset.where("X"))
                summary.update(values, None)
            X.append(values)
            if y is not None:
                y.append(stored_labels[block.codes])
            if row is not None:
                row.append(numbers)
        if summary.counts.any() and (spoiled := summary.spoiled()).any():
            warn(f"{dtype} rounds away much of the spread of column {spoiled.argmax()}.")


def _refuse_misfits(values: Array, rows: Array, dtype: np.dtype, where: str) -> None:
    for i, j in np.argwhere(misfits(values, dtype))[:1]:
        raise InputError(
            f"{where}[{rows[i]}, {j}] is {values[i, j]}, which {dtype} cannot hold. "
            "Choose a wider --dtype."
        )
