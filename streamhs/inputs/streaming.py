"""Files and frames as a stream of small Datasets, for work that reads each row once."""

from collections.abc import Generator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from typing import Any

import numpy as np

from streamhs.data.dataset import Dataset
from streamhs.data.reader import ArrayReader, Reader
from streamhs.data.sparse_reader import CsrReader
from streamhs.files.layout import Layout
from streamhs.inputs.frames import frame_remedies, frame_to_convert
from streamhs.inputs.request import Request, locations
from streamhs.inputs.stores import stores_among
from streamhs.kernels.csr import CsrMatrix
from streamhs.model.schema import Schema


def streamed(request: Request, like: Schema, memory: int) -> Generator[Dataset] | None:
    """The rows with the features of `like`, and no labels. None for data that is read in place."""
    if paths := locations(request.X):
        if stores_among(paths):
            return None
        from streamhs.files.locations import find_files  # Arrow is slow to import.

        return _parts(find_files(paths), request, like, memory, nullcontext())
    frame = frame_to_convert(request.X, request.options, like, memory)
    return _parts([frame], request, like, memory, frame_remedies()) if frame else None


def _parts(
    files: Sequence[Any],
    request: Request,
    like: Schema,
    memory: int,
    remedies: AbstractContextManager[None],
) -> Generator[Dataset]:
    from streamhs.files.conversion import converting

    options = request.file_options
    layout = Layout(options.layout, memory)
    with (
        remedies,
        converting(files, options, layout, like, False, on_lacking=request.on_lacking) as rows,
        closing(rows.each_batch_once()) as batches,
    ):
        schema = rows.schema
        for batch in batches:
            features = _rounded(batch.features, rows.dtype)
            yield Dataset(
                features,
                None,
                schema,
                rows.source.name,
                original_rows=ArrayReader(batch.numbers),
                is_sparse=rows.is_sparse and isinstance(features, CsrReader),
                kept={name: ArrayReader(text) for name, text in batch.kept.items()},
            )


def _rounded(features: Any, dtype: np.dtype[Any]) -> Reader:
    """As a store would hold them."""
    if isinstance(features, np.ndarray):
        return ArrayReader(features.astype(dtype, order="C", copy=False))
    rows = CsrMatrix.of(features)
    values = rows.values.astype(dtype).astype(np.result_type(dtype, np.float32), copy=False)
    return CsrReader.of(CsrMatrix(rows.starts, rows.indices, values, rows.shape[1]))
