"""A dask array whose chunks are sparse matrices, as a reader of sparse rows."""

import uuid
from collections.abc import Mapping
from functools import cached_property
from itertools import pairwise
from typing import Any

import dask.threaded
import numpy as np
from dask.base import compute
from dask.delayed import delayed
from dask.task_spec import Task, TaskRef

from streamhs.data.sparse_reader import CsrReader, SparseReader, as_csr, is_sparse
from streamhs.kernels.csr import CsrMatrix
from streamhs.support.types import Array


class DaskSparseReader(SparseReader):
    """Dask cannot cut every kind of sparse chunk, so spans are cut from whole bands of chunks."""

    portable = lazy = True

    def __init__(self, array: Any) -> None:
        if np.isnan(array.shape).any():
            array = array.copy().compute_chunk_sizes()
        self._array, self.shape, self.dtype = array, tuple(map(int, array.shape)), array.dtype
        self._tops = np.cumsum([0, *array.chunks[0]])

    @property
    def n_values(self) -> int:
        return int(self._band_values.sum())

    @property
    def longest_row(self) -> int:
        """On average, in a band. Dask holds a whole band anyway, however its values are spread."""
        return int(np.ceil(self._band_values / np.maximum(np.diff(self._tops), 1)).max())

    def bounds(self, rows: int, values: int) -> Array:
        starts = [
            np.arange(top, bottom, np.clip(values * (bottom - top) // max(held, 1), 1, rows))
            for (top, bottom), held in zip(pairwise(self._tops), self._band_values, strict=True)
        ]
        return np.concatenate([*starts, self.shape[:1]])

    def sparse_rows(self, start: int, stop: int, verify: bool = False) -> CsrMatrix:
        graph, (key,) = self.graph(np.array([start, stop]))
        return CsrMatrix.of(dask.threaded.get(graph, key))

    def rows_touched(self, start: int, stop: int, wanted: int) -> int:
        return stop - start

    def graph(self, bounds: Array) -> tuple[Mapping[Any, Any], list[Any]]:
        name, chunks = uuid.uuid4().hex, self._array.__dask_keys__()
        tasks = dict(self._array.__dask_optimize__(self._array.__dask_graph__(), chunks))
        bands = [(f"band-{name}", i) for i in range(len(chunks))]
        for band, keys in zip(bands, chunks, strict=True):
            tasks[band] = Task(band, _band, *map(TaskRef, keys))
        spans = [(f"span-{name}", i) for i in range(len(bounds) - 1)]
        for span, (start, stop) in zip(spans, pairwise(bounds.tolist()), strict=True):
            first = int(np.searchsorted(self._tops, start, side="right")) - 1
            held = map(TaskRef, bands[first : np.searchsorted(self._tops, stop)])
            top = int(self._tops[first])
            tasks[span] = Task(span, _rows, start - top, stop - top, *held)
        return tasks, spans

    @cached_property
    def _band_values(self) -> Array:
        """Memory cannot be planned without them, which costs one computing of the array."""
        chunks = self._array.to_delayed()
        counts = compute(*map(delayed(_count_values), chunks.flat))
        return np.asarray(np.reshape(counts, chunks.shape).sum(axis=1))


def _checked_csr(chunk: Any) -> Any:
    from scipy.sparse import csr_array

    rows = as_csr(chunk) if is_sparse(chunk) else csr_array(chunk)
    CsrReader.of_matrix(rows).sparse_rows(0, rows.shape[0])
    return rows


def _count_values(chunk: Any) -> int:
    return int(_checked_csr(chunk).nnz)


def _band(*chunks: Any) -> Any:
    from scipy.sparse import hstack

    parts = list(map(_checked_csr, chunks))
    return hstack(parts, format="csr") if len(parts) > 1 else parts[0]


def _rows(start: int, stop: int, *bands: Any) -> Any:
    """Rows start to stop of some consecutive bands."""
    from scipy.sparse import vstack

    tops = np.cumsum([0, *(band.shape[0] for band in bands[:-1])])
    parts = [band[max(start - top, 0) : stop - top] for band, top in zip(bands, tops, strict=True)]
    return vstack(parts, format="csr") if len(parts) > 1 else parts[0]
