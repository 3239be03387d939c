"""From passes over the data to a feature map, within the memory budget."""

import math
from typing import NamedTuple

import numpy as np

from streamhs.boundaries.choice import flat_verdict, objection_to
from streamhs.boundaries.sample import Sample, usable_columns
from streamhs.boundaries.search import Search
from streamhs.data.block import Block
from streamhs.engine.memory_plan import BLOCKS, PILOT
from streamhs.engine.passes import Passes
from streamhs.model.feature_map import FeatureMap
from streamhs.solvers import default
from streamhs.solvers.settings import Settings
from streamhs.support.types import Array

# The most features that a map adds to a dense row, and to a sparse one.
MOST_ADDED = 1024
MOST_ADDED_TO_SPARSE = 192
# The solver's pilot must have room for this many rows for each of them.
PILOT_ROWS_PER_FEATURE = 16
# Trials take time with the rows times the classes, so they see no more of either than this.
MOST_ROWS = 2**15
MOST_CLASSES = 100
# Fewer rows than this can show no curve.
FEWEST_ROWS = 24
# Beside its features, a trial holds about this many numbers for a row, and for each of its classes.
SCRATCH_PER_ROW, SCRATCH_PER_CLASS = 256, 8


class Finding(NamedTuple):
    feature_map: FeatureMap | None
    why_flat: str = ""
    flat_error: float = math.nan
    """With `error`: of the trial fits, on held-out rows and their labels as given."""
    error: float = math.nan


def find_map(passes: Passes, rows: Block, boundary: str, seed: int) -> Finding:
    """The map for an "additive" or a "curved" boundary, learned from `rows` of unmapped passes."""
    columns = usable_columns(rows, passes.dataset.schema)
    if not len(columns):
        return Finding(None, "the rows hold only words or other sparse columns")
    room = _room(passes)
    rows, n_classes = _affordable(passes, rows, len(columns) + room, seed)
    if rows.n_rows < FEWEST_ROWS or n_classes < 2:
        return Finding(None, f"that takes at least {FEWEST_ROWS} rows, and two classes among them")
    sample = Sample.of(rows, columns, n_classes, seed)
    search = Search(sample, room, passes.n_rows)
    if not search.ranges and (boundary == "additive" or search.indicators.size < 2):
        return Finding(None, "no column holds numbers that vary")

    flat = flat_verdict(sample)
    best = search.additive if boundary == "additive" else search.curved
    if boundary == "curved":

        def flat_scores() -> Array:
            fit = default.solve(passes.over(rows), rows, Settings(random_state=seed))
            return np.asarray(fit.linear.scores(rows.features)[0])

        can_jump = passes.n_scores == 1 and not passes.dataset.is_sparse
        if objection := objection_to(best, flat, sample, flat_scores if can_jump else None):
            return Finding(None, objection)
    feature_map = best.feature_map.renumbered(columns, passes.n_features)
    return Finding(feature_map, "", flat.error, best.error)


def _room(passes: Passes) -> int:
    """How many features a map may add."""
    affordable = math.isqrt(int(PILOT * passes.plan.memory) // (4 * PILOT_ROWS_PER_FEATURE))
    return min(MOST_ADDED_TO_SPARSE if passes.dataset.is_sparse else MOST_ADDED, affordable)


def _affordable(passes: Passes, rows: Block, width: int, seed: int) -> tuple[Block, int]:
    """Shuffled rows of the commonest classes, which are numbered afresh, and how many those are."""
    counts = np.bincount(rows.codes)
    classes = np.sort(
        np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), MOST_CLASSES)]
    )
    # No pass is running, so the trials have the blocks' share of the budget.
    row_bytes = 4 * (width + SCRATCH_PER_ROW + SCRATCH_PER_CLASS * len(classes))
    most = min(MOST_ROWS, int(BLOCKS * passes.plan.memory) // row_bytes)
    order = np.random.default_rng(seed).permutation(np.flatnonzero(np.isin(rows.codes, classes)))
    rows = rows.take(order[:most])
    codes = np.searchsorted(classes, rows.codes).astype(rows.codes.dtype)
    return rows._replace(codes=codes), len(classes)
