"""Makes a fast store out of files, or out of a store with an awkward layout."""

from typing import Any

import numpy as np

from streamhs.data.block import Block
from streamhs.data.labels import Coding
from streamhs.data.zarr.store_writer import new_store, rows_per_chunk
from streamhs.engine.gather import checked_copy
from streamhs.engine.open_passes import open_passes, read_labels
from streamhs.engine.passes import Passes
from streamhs.files import ingest_files
from streamhs.inputs.opening import Request, is_zarr, locations
from streamhs.model.classes import Label
from streamhs.support.errors import InputError
from streamhs.support.events import warn
from streamhs.support.paths import PathLike, require_free_space
from streamhs.support.sizes import parse_memory
from streamhs.support.types import Array

# Rounding that moves a column by more than this share of its spread is worth a warning.
HARMFUL_ROUNDING = 0.01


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
            coding, stored_labels, label_attributes = _code_labels(passes, options.positive)
            passes = passes.coded(coding)
            store.attributes |= label_attributes

        has_warned = False
        for block in passes.stream(checked_copy, "Rewriting"):
            has_warned |= _check_cast(block, dtype, passes, has_warned)
            X.append(block.features.to_array())
            if y is not None:
                y.append(stored_labels[block.codes])
            if row is not None:
                row.append(dataset.row_numbers(block.position_array))


def _code_labels(passes: Passes, positive: Label | None) -> tuple[Coding, Array, dict[str, Any]]:
    """The coding, what to store for each code, and the attributes that say so."""
    positive = passes.dataset.schema.positive if positive is None else positive
    labels = read_labels(passes)
    only, *others = labels.counts()
    if others:
        coding = labels.for_training(positive)
        names, positive = list(coding.classes), None if positive is None else coding.classes[1]
    else:  # Nothing can be trained on it, but it may be a test set.
        coding, names = labels.for_model((only, only), None), [only]
    is_plain = positive is None and all(type(name) is int and abs(name) < 128 for name in names)
    stored = coding.classes if is_plain else [names.index(label) for label in coding.classes]
    return coding, np.array(stored), {"labels": None if is_plain else names, "positive": positive}


def _check_cast(block: Block, dtype: np.dtype, passes: Passes, has_warned: bool) -> bool:
    """Refuse values that `dtype` cannot hold. Returns whether it warned of rounding."""
    values = block.features.to_array()
    if np.can_cast(values.dtype, dtype):
        return False
    with np.errstate(over="ignore", invalid="ignore"):
        cast = values.astype(dtype)
    if (lost := ~np.isfinite(cast) if dtype.kind == "f" else cast != values).any():
        i, j = np.argwhere(lost)[0]
        row = passes.dataset.row_numbers(block.position_array[[i]])[0]
        raise InputError(
            f"{passes.dataset.where('X')}[{row}, {j}] is {values[i, j]}, which {dtype} cannot "
            "hold. Choose a wider --dtype."
        )
    spread = values.max(axis=0).astype(float) - values.min(axis=0)
    spoiled = (np.abs(cast - values).max(axis=0) > HARMFUL_ROUNDING * spread) & (spread > 0)
    if spoiled.any() and not has_warned:
        warn(f"{dtype} rounds away much of the spread of column {spoiled.argmax()}.")
    return bool(spoiled.any())
