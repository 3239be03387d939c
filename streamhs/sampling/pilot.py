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
# Rows are read in runs, because a cold disk fetches far more than one row for each seek.
RUNS = 256
# A class with a smaller share is sampled row by row, up to this share of the pilot.
RARE_SHARE = 1 / 16


def pilot_size(passes: Passes) -> int:
    return min(max(PILOT_ROWS, ROWS_PER_FEATURE * passes.n_features), passes.plan.pilot_rows)


def memory_for_pilot(passes: Passes, rows: int) -> float:
    """A budget whose pilot has this many rows, even after its runs are rounded down."""
    return (rows + RUNS) * (passes.plan.row_bytes + EXTRA_PER_KEPT_ROW) / PILOT


def draw_pilot(passes: Passes, seed: int) -> Block:
    """All the rows if they are few. Otherwise a sample, weighted to the true class shares."""
    size, n = pilot_size(passes), passes.n_rows
    if n <= size:
        return passes.run(Gather(), "loading")

    counts = np.array(passes.class_counts)
    # Runs would hold too few rows of a rare class, or of any class if most rows have weight 0.
    stored = passes.dataset.n_rows
    is_scarce = counts < RARE_SHARE * stored if 2 * n > stored else counts >= 0
    positions = np.zeros(0, int) if is_scarce.all() else _runs(size, stored, seed)
    if is_scarce.any():
        # At least 64 rows of each are expected, so that some are always found.
        wanted = np.maximum(size * np.maximum(counts / n, RARE_SHARE), 64)
        shares = is_scarce * wanted / np.maximum(counts, 1)
        extra = passes.scan_labels(_FindClasses(shares, seed + 1))
        pilot = passes.take(np.union1d(positions, extra))
        # Scarce rows that came with a run would overweight the stretches where the runs fell.
        pilot = pilot.take(~is_scarce[pilot.codes] | np.isin(pilot.positions, extra))
    else:
        pilot = passes.take(positions)
    sampled = np.maximum(np.bincount(pilot.codes, minlength=len(counts)), 1)
    return pilot.scaled((counts / n * pilot.n_rows / sampled)[pilot.codes])


def _runs(size: int, n_rows: int, seed: int) -> Array:
    """The positions of runs of rows, one from each equal stretch of the data."""
    runs = min(RUNS, size)
    length, strata = size // runs, np.arange(runs + 1) * n_rows // runs
    starts = np.random.default_rng(seed).integers(strata[:-1], strata[1:] - length, endpoint=True)
    return np.asarray(starts[:, None] + np.arange(length)).ravel()


def sampling_weights(passes: Passes, pilot: Block) -> Array:
    """How many rows each of the pilot's stands for, in proportion, whatever the class costs."""
    costs = passes.pipeline.class_costs
    return pilot.weights if costs is None else np.asarray(pilot.weights / costs[pilot.codes])


@dataclass(frozen=True)
class _FindClasses(Job[Array]):
    """The positions of a random share of each class's rows."""

    shares: Array
    seed: int

    def map(self, block: Block) -> Array:
        positions = block.position_array
        return np.asarray(positions[uniforms(positions, self.seed) <= self.shares[block.codes]])

    def combine(self, earlier: Array, later: Array) -> Array:
        return np.concatenate([earlier, later])
