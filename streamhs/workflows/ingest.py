"""Makes a fast store out of files, or out of a store with an awkward layout."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from streamhs.data.block import Block
from streamhs.data.density import must_be_dense
from streamhs.data.zarr.store_writer import new_store
from streamhs.engine.open_passes import open_passes, read_labels
from streamhs.engine.passes import Passes
from streamhs.engine.schedulers import usable_client
from streamhs.files.columns.precision import FeatureSummary, misfits
from streamhs.files.columns.screening import first_fault
from streamhs.files.ingestion import ingest_files
from streamhs.files.row_writer import RowWriter
from streamhs.files.table import Batch, LabelCells, values_of
from streamhs.inputs.request import Request, locations
from streamhs.inputs.stores import stores_among
from streamhs.kernels.csr import CsrMatrix
from streamhs.storage.targets import require_free_space
from streamhs.support.errors import InputError
from streamhs.support.events import notice, warn
from streamhs.support.paths import PathLike
from streamhs.support.sizes import parse_memory


def make_store(request: Request, target: PathLike, memory: str | int, overwrite: bool) -> None:
    has_labels, request = not request.has_votes, without_votes(request)
    paths = locations(request.X)
    if paths and not stores_among(paths) and request.sheets is None:
        options = replace(request.file_options, is_part=True)
        arguments = paths, target, options, parse_memory(memory), overwrite
        if has_labels and (client := usable_client()):
            from streamhs.workflows.cluster.ingest import ingest_on_workers

            if ingest_on_workers(client, *arguments):
                return
        ingest_files(*arguments, labels=has_labels)
    else:
        _rewrite(request, target, memory, overwrite)


def without_votes(request: Request) -> Request:
    """A store holds no votes. Giving them only says that the rows need no label."""
    if request.has_votes and request.sheets and not request.sheets.reviewed:
        notice("A store holds no votes, so give --votes again to fit.")
        return replace(request, sheets=None)
    request.refuse_evidence("ingest")
    return request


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
        writer = RowWriter(store, dataset.n_features, *storing)
        if dataset.original_rows:
            writer.keep_row_numbers()
        store.attributes = dataset.attributes | dataset.schema.to_json()
        store.attributes.pop("n_classes", None)  # `positive` may leave only two.
        if dataset.labels:
            positive = dataset.schema.positive if options.positive is None else options.positive
            coding = read_labels(passes).for_storing(positive)
            stored, label_attributes = coding.stored(positive is not None)
            passes = passes.coded(coding).piped(keeps_all_rows=True)
            store.attributes |= label_attributes
            y = writer.column("y", stored.dtype)
        writer.write(_batches(passes, dtype), lambda labels, _: y.append(stored[labels.codes]))


def _batches(passes: Passes, dtype: np.dtype[Any]) -> Iterator[Batch]:
    """A store's rows, checked against a narrower dtype. Rows of weight 0 may hold anything."""
    dataset, coding = passes.dataset, passes.pipeline.coding
    summary = FeatureSummary(None if dataset.is_sparse else dataset.n_features, dtype)
    for block in passes.stream(_copy, "Rewriting"):
        X, weights = block.features, block.user_weights
        batch = Batch(
            X.to_scipy() if isinstance(X, CsrMatrix) else X.to_array(),
            LabelCells(coding.classes, block.codes) if coding else None,
            weights=weights,
            kept=dataset.kept_at(block.position_array),
            numbers=dataset.row_numbers(block.position_array),
        )
        counts = np.ones(block.n_rows, bool) if weights is None else weights > 0
        if not np.can_cast(dataset.dtype, dtype) and counts.any():
            unfit = misfits(values_of(batch.features), dtype)
            if fault := first_fault(batch.features, unfit, counts):
                row, feature, value = fault
                raise InputError(
                    f"{dataset.where('X')}[{batch.numbers[row]}, {feature}] is {value}, which "
                    f"{dtype} cannot hold. Choose a wider --dtype."
                )
            summary.update(batch.features[counts], None)
        yield batch
    if (spoiled := summary.spoiled()).any():
        what = "some values" if dataset.is_sparse else f"column {spoiled.argmax()}"
        warn(f"{dtype} rounds away digits of {what}.")


def _copy(block: Block) -> Block:
    weights = block.user_weights
    (block if weights is None else block.take(weights > 0)).features.require_finite()
    return Block.joined([block])
