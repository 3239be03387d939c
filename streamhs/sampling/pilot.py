"""The pilot: a sample in memory that stands for all the rows, in whatever order they lie."""

from dataclasses import dataclass

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.gather import Gather
from streamhs.engine.job import Job
from streamhs.engine.memory_plan import EXTRA_PER_KEPT_ROW, PILOT
from streamhs.engine.passes import Passes
from streamhs.kernels.draws import uniforms
from streamhs.support.types import Array

# A direction is known to about √(d/n), which these bring within reach of a narrow band.
PILOT_ROWS = 2**15
ROWS_PER_FEATURE = 32
# Sparse columns are too many for that. Their pilot gives only scales and rows to hold out.
SPARSE_PILOT_ROWS = 2**17
# Rows are read in runs, because a cold disk fetches far more than one row for each seek.
RUNS = 256
# A class with a smaller share is sampled row by row, up to this share of the pilot.
RARE_SHARE = 1 / 16
# Where a chunk must be decoded whole to get one row, a thrifty pilot uses this share of them.
DECODED_SHARE = 1 / 8


def pilot_size(passes: Passes) -> int:
    wanted = SPARSE_PILOT_ROWS if passes.dataset.is_sparse else ROWS_PER_FEATURE * passes.n_features
    return min(max(PILOT_ROWS, wanted), passes.plan.pilot_rows)


def memory_for_pilot(passes: Passes, rows: int) -> float:
    """A budget whose pilot has this many rows, even after its runs are rounded down."""
    return (rows + RUNS) * (passes.plan.row_bytes + EXTRA_PER_KEPT_ROW) / PILOT


def draw_pilot(passes: Passes, seed: int, thrifty: bool = False) -> Block:
    """All the rows if they are few. Otherwise a sample, weighted to the true class shares.

    A `thrifty` pilot is for a solver that reads the data once, and will learn what it missed.
    """
    size, n = pilot_size(passes), passes.n_rows
    if n <= size:
        return passes.rows_in_memory if passes.in_memory else passes.run(Gather(), "loading")

    counts = np.array(passes.class_counts)
    # At least 64 rows of each class are expected, so that some are always found.
    wanted = np.maximum(size * np.maximum(counts / n, RARE_SHARE), 64)
    shares, stored = wanted / np.maximum(counts, 1), passes.dataset.n_rows
    # Runs would hold too few rows of a rare class, or of any class if most rows have weight 0.
    is_scarce = counts < RARE_SHARE * stored if 2 * n > stored else counts >= 0
    if thrifty and passes.dataset.features.decoded_bytes:
        pilot = passes.take(_from_few_spans(passes, shares, wanted, seed))
    elif is_scarce.all() or (thrifty and passes.in_memory):
        pilot = passes.take(passes.scan_labels(_FindClasses(shares, seed + 1))[0])
    elif is_scarce.any():
        extra = passes.scan_labels(_FindClasses(is_scarce * shares, seed + 1))[0]
        pilot = passes.take(np.union1d(_runs(size, stored, seed), extra))
        # Scarce rows that came with a run would overweight the stretches where the runs fell.
        pilot = pilot.take(~is_scarce[pilot.codes] | np.isin(pilot.positions, extra))
    else:
        pilot = passes.take(_runs(size, stored, seed))
    sampled = np.maximum(np.bincount(pilot.codes, minlength=len(counts)), 1)
    return pilot.scaled((counts / n * pilot.n_rows / sampled)[pilot.codes])


def spread_ranks(count: int, seed: int) -> Array:
    """An order for `count` things in a row, such that the first few are always evenly spread."""
    start = np.random.default_rng(seed).random()
    return np.argsort(np.argsort((start + np.arange(count) * (5**0.5 - 1) / 2) % 1))


def _from_few_spans(passes: Passes, shares: Array, wanted: Array, seed: int) -> Array:
    """The positions of each class's `wanted` rows, from the first spans that hold enough."""
    positions, codes = passes.scan_labels(_FindClasses(shares / DECODED_SHARE, seed + 1))
    bounds = passes.plan.bounds
    ranks = spread_ranks(len(bounds) - 1, seed)[np.searchsorted(bounds, positions, "right") - 1]
    order = np.lexsort((uniforms(positions, seed + 2), ranks, codes))
    place_in_class = np.arange(len(order)) - np.searchsorted(codes[order], codes[order])
    return np.sort(positions[order[place_in_class < wanted[codes[order]]]])


def _runs(size: int, n_rows: int, seed: int) -> Array:
    """The positions of runs of rows, one from each equal stretch of the data."""
    runs = min(RUNS, size)
    length, strata = size // runs, np.arange(runs + 1) * n_rows // runs
    starts = np.random.default_rng(seed).integers(strata[:-1], strata[1:] - length, endpoint=True)
    return np.asarray(starts[:, None] + np.arange(length)).ravel()


@dataclass(frozen=True)
class _FindClasses(Job[Array]):
    """The positions and the codes of a random share of each class's rows, as a (2, n) array."""

    shares: Array
    seed: int

    def map(self, block: Block) -> Array:
        positions = block.position_array
        found = uniforms(positions, self.seed) <= self.shares[block.codes]
        return np.array([positions[found], block.codes[found]])

    def combine(self, earlier: Array, later: Array) -> Array:
        return np.concatenate([earlier, later], axis=1)
