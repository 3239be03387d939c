"""How a memory budget is spent. Nothing here that shapes a result depends on the threads."""

import os
from dataclasses import dataclass, replace
from math import prod
from typing import Self

import numpy as np
from dask.system import CPU_COUNT

from streamhs.data.dataset import Dataset
from streamhs.data.reader import Reader
from streamhs.data.sparse_reader import SparseReader
from streamhs.data.zarr.store_writer import CHUNK_BYTES, rows_per_chunk
from streamhs.data.zarr.zarr_reader import DECODE_BATCH_BYTES
from streamhs.engine.job import Footprint
from streamhs.support.allocation import return_freed_memory
from streamhs.support.errors import BudgetError
from streamhs.support.sizes import MIB, format_size
from streamhs.support.types import Array

# Shares of the budget. The working set is briefly held twice, while no thread is reading.
BLOCKS = 0.4
WORKING_SET = 0.2
PILOT = 0.1
MATRICES = 0.25
LABEL_CACHE = 0.05
# The part of MATRICES that is free during a pass, for its jobs' results and scratch space.
JOBS = 0.15
# For arrays as large as a model of many classes: the rest of MATRICES, and the working set.
STATE = MATRICES - JOBS + WORKING_SET

# Scores, masks and row numbers that a job makes for each row of a block.
SCRATCH_PER_ROW = 96
# A code, a weight, a position and a few scores for each row that is kept.
EXTRA_PER_KEPT_ROW = 48
# A block's targets, and the arrays of their size that it takes to make them.
TARGET_COPIES = 6
# The stored bytes, the decoded chunk, and a codec's own copy.
DECODE_COPIES = 3
# The allocator keeps about this many freed chunks for zarr's own threads.
RETAINED_CHUNKS = 2
# Vectors of d numbers that a solver holds: L-BFGS history, a preconditioner and partial sums.
SOLVER_VECTORS = 128
# A sparse value and its index, in the widest types that they may be stored in.
STORED_ENTRY_BYTES = 16
# Joining mapped chunks copies them, which pays only for smaller ones.
MAPPED_ALONE_FROM = 3 * MIB
# An object store answers slowly and in parallel, so more threads than cores pay.
REMOTE_THREADS = 8
# Where results are so large that fewer threads would fit, the tree gets fewer leaves.
FEWEST_THREADS = 4
# A lost task is redone whole, so none should read much more than this.
LARGEST_TASK = 1024 * MIB
# Below this budget, the freed memory that the allocator keeps could overrun it.
TIGHT_BELOW = 400 * MIB


@dataclass(frozen=True)
class MemoryPlan:
    memory: int
    row_bytes: int
    bounds: Array
    """Rows bounds[i] to bounds[i + 1] are span i, which one thread reads at once."""
    block_rows: int
    """A span is cut into blocks of at most this many rows."""
    span_bytes: int
    """Of the features in the largest span."""
    thread_bytes: int
    max_threads: int
    leaf_spans: int = 1
    """How many spans share one running total. See `for_job`."""

    @classmethod
    def of(cls, dataset: Dataset, memory: int, block_bytes: int | None = None) -> Self:
        """MemoryPlan the passes over `dataset`, or refuse it with the amount that would do."""
        plan = cls._attempt(dataset, memory, block_bytes)
        if plan is not None:
            return plan
        need = memory
        while cls._attempt(dataset, need, block_bytes) is None:
            need = int(need * 1.05)
        chunk = max(reader.decoded_bytes for reader in dataset.readers)
        cause, remedy = f"has {dataset.n_features} features", ""
        if dataset.is_sparse and isinstance(dataset.features, SparseReader):
            cause += f" and a row of {dataset.features.longest_row} values"
        if chunk * DECODE_COPIES > BLOCKS * memory / 2:
            cause = f"has chunks of {format_size(chunk)} that must be decoded whole"
            remedy = ", here or to `streamhs ingest` to rewrite it once"
        error = BudgetError(
            f"{dataset.name or 'The data'} {cause}. That needs {format_size(need)}, and memory is "
            f"{format_size(memory)}. Pass --memory {format_size(need)}{remedy}."
        )
        error.need = need
        raise error

    @classmethod
    def _attempt(cls, dataset: Dataset, memory: int, block_bytes: int | None) -> Self | None:
        reader, row_bytes = dataset.features, max(dataset.row_bytes + dataset.target_bytes, 1)
        if dataset.is_sparse and isinstance(reader, SparseReader):
            return cls._attempt_sparse(dataset, reader, memory, block_bytes)
        block_rows = rows_per_chunk(row_bytes, memory)
        if block_bytes is not None:
            block_rows = min(block_rows, max(block_bytes // row_bytes, 4))
        # A row may be held as stored, as converted, and with its label.
        converted = dataset.n_inputs * dataset.input_dtype.itemsize
        per_row = max(converted, 1) + prod(reader.shape[1:]) * reader.dtype.itemsize + 16
        fixed = block_rows * SCRATCH_PER_ROW + sum(map(_decoding_bytes, dataset.readers))
        fixed += block_rows * TARGET_COPIES * dataset.target_bytes
        if dataset.mapper:  # Rows are mapped a block at a time.
            fixed += block_rows * row_bytes + dataset.mapper.scratch_bytes
        reading = int(BLOCKS * memory) - RETAINED_CHUNKS * reader.decoded_bytes
        fitting = (reading - fixed) // per_row
        if fitting < block_rows or 8 * SOLVER_VECTORS * dataset.n_features > MATRICES * memory:
            return None

        if dataset.mapper or dataset.target_bytes:  # A job may keep a whole span of wide rows.
            fitting = max(min(fitting, int(WORKING_SET * memory) // row_bytes), block_rows)
        starts = [
            top + _span_starts(part, block_rows, fitting, row_bytes) for top, part in reader.parts
        ]
        if dataset.n_rows <= block_rows:
            starts = [np.zeros(1, np.int64)]
        bounds = np.concatenate([*starts, [dataset.n_rows]])
        span_rows = int(np.diff(bounds).max(initial=0))
        thread_bytes = fixed + span_rows * per_row
        sizes = span_rows * row_bytes, thread_bytes, max(reading // thread_bytes, 1)
        return cls(memory, row_bytes, bounds, block_rows, *sizes)

    @classmethod
    def _attempt_sparse(
        cls, dataset: Dataset, reader: SparseReader, memory: int, block_bytes: int | None
    ) -> Self | None:
        """A span is one block, and ends when it has enough rows or enough values."""
        model_bytes = 8 * dataset.n_features
        # Sums have a number for each column, so a block with fewer values would waste time on them.
        wanted = min(max(block_bytes or CHUNK_BYTES, model_bytes), CHUNK_BYTES, memory // 32)
        values = max(min(wanted // dataset.entry_bytes, reader.n_values), 1)
        rows = min(rows_per_chunk(1, memory), dataset.n_rows)
        decoding = DECODE_COPIES * sum(part.decoded_bytes for part in dataset.readers)
        reading = int(BLOCKS * memory) - RETAINED_CHUNKS * reader.decoded_bytes
        per_value, per_row = STORED_ENTRY_BYTES + dataset.entry_bytes, SCRATCH_PER_ROW + 48
        if added := dataset.added_values:  # They are held dense, and then as entries.
            rows = max(min(rows, wanted // (added * dataset.entry_bytes)), 1)
            per_row += added * per_value
        if dataset.target_bytes:
            rows = max(min(rows, memory // 128 // dataset.target_bytes), 1)
            per_row += TARGET_COPIES * dataset.target_bytes
        reader.expect_bounds(rows, values)
        values = max(values, reader.longest_row)
        fixed = decoding + values * per_value
        if fixed + rows * per_row > reading or model_bytes > MATRICES * memory:
            return None
        bounds = reader.bounds(rows, values)
        rows = int(np.diff(bounds).max())
        thread_bytes = fixed + rows * per_row
        span_bytes = (values + added * rows) * dataset.entry_bytes + 8 * rows
        span_bytes += rows * dataset.target_bytes
        sizes = span_bytes, thread_bytes, reading // thread_bytes
        return cls(memory, dataset.row_bytes + dataset.target_bytes, bounds, rows, *sizes)

    def for_job(self, footprint: Footprint, n_spans: int) -> Self:
        """This plan with no more threads and partial results than there is room for."""
        share = JOBS + footprint.extra_share
        room, result = int(share * self.memory), max(footprint.result, 1)
        # A thread holds a running total, the result of one block, and its scratch space.
        least = 2 * result + footprint.scratch
        if least > room:
            need = format_size(least / share + 1)
            raise BudgetError(
                f"A pass must hold sums of {format_size(result)}. That needs {need}, and memory is "
                f"{format_size(self.memory)}. Pass --memory {need}."
            )
        # It also holds a partial result for each level of the tree, if all levels can be afforded.
        most = least + n_spans.bit_length() * result
        threads, leaf_spans = room // most, 1
        if threads < FEWEST_THREADS:
            threads = 1 << (room // least).bit_length() - 1
            # Each leaf can be a task on a cluster, so the tree keeps the levels that still fit.
            levels = (room // threads - least) // result
            leaf_spans = -(-n_spans // max(threads, 1 << min(levels, n_spans.bit_length())))
        thread_bytes = self.thread_bytes + most
        threads = min(threads, self.max_threads)
        return replace(self, thread_bytes=thread_bytes, max_threads=threads, leaf_spans=leaf_spans)

    def threads_with(self, spare: int) -> int:
        """How many threads there is room for, with `spare` bytes beyond the budget."""
        return self.max_threads + spare // self.thread_bytes

    def make_room(self) -> None:
        """Call this before a step that allocates much. Fresh pages cost time, so it seldom acts."""
        if self.memory < TIGHT_BELOW:
            return_freed_memory()

    def require_state(self, n_bytes: int, n_classes: int, share: float = STATE) -> None:
        """Refuse a fit whose solver must hold more than its share of the budget."""
        if n_bytes > share * self.memory:
            need = format_size(n_bytes / share + 1)
            raise BudgetError(
                f"To fit {n_classes:,} classes, the solver must hold {format_size(n_bytes)} of "
                f"coefficients, and their sums. That needs {need}, and memory is "
                f"{format_size(self.memory)}. Pass --memory {need}."
            )

    @property
    def working_rows(self) -> int:
        return max(int(WORKING_SET * self.memory // (self.row_bytes + EXTRA_PER_KEPT_ROW)), 1)

    @property
    def pilot_rows(self) -> int:
        return max(int(PILOT * self.memory // (self.row_bytes + EXTRA_PER_KEPT_ROW)), 8)

    @property
    def matrix_bytes(self) -> int:
        return int(MATRICES * self.memory)

    @property
    def caches_labels(self) -> bool:
        return bool(self.bounds[-1] <= LABEL_CACHE * self.memory)


def wanted_threads(n_jobs: int | None, remote: bool = False) -> int:
    """The threads asked for. As in scikit-learn, −1 is all cores and −2 all but one."""
    cores = min(CPU_COUNT, os.cpu_count() or 1)
    if n_jobs is None:
        return max(cores, REMOTE_THREADS) if remote else cores
    return n_jobs if n_jobs > 0 else max(cores + 1 + n_jobs, 1)


def _span_starts(reader: Reader, block_rows: int, fitting: int, row_bytes: int) -> Array:
    """Spans follow the chunks. A span of `fitting` rows is the most that a thread can hold."""
    n, grain = reader.shape[0], reader.grain
    if grain <= block_rows:
        is_alone = reader.is_fast and grain * row_bytes >= MAPPED_ALONE_FROM
        return np.arange(0, n, grain if is_alone else block_rows // grain * grain)
    # Cut each chunk, into as few parts as fit if each part must decode it again.
    within = np.arange(0, min(grain, n), fitting if reader.decoded_bytes else block_rows)
    starts = (np.arange(0, n, grain)[:, None] + within).ravel()
    return starts[starts < n]


def _decoding_bytes(reader: Reader) -> int:
    if not reader.decoded_bytes:
        return 0
    whole = prod(reader.shape) * reader.dtype.itemsize
    batch = min(DECODE_BATCH_BYTES, whole) if len(reader.shape) == 2 else 0
    return DECODE_COPIES * max(reader.decoded_bytes, batch)
