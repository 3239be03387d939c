"""From some rows of the data to a feature map, or to an estimate of what one would gain."""

import math
from typing import NamedTuple

import numpy as np

from streamhs.boundaries.choice import objection_to, validated_flat
from streamhs.boundaries.sample import Sample, usable_columns
from streamhs.boundaries.search import Search
from streamhs.boundaries.trial import lead
from streamhs.data.block import Block
from streamhs.engine.memory_plan import BLOCKS, PILOT
from streamhs.engine.passes import Passes
from streamhs.model.feature_map import FeatureMap
from streamhs.model.linear import Linear
from streamhs.solvers.default import solver as default
from streamhs.solvers.settings import Settings
from streamhs.support.types import Array

# A search takes time with the cube of the columns, and holds this many matrices of their square.
# Any beyond this many, or beyond the budget, pass through unchanged.
MOST_COLUMNS, HELD_MATRICES = 1024, 8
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
# Beside its features, a search holds about this many numbers for a row, mostly candidate products,
# and for each of the row's classes.
SCRATCH_PER_ROW, SCRATCH_PER_CLASS = 900, 8

# The trial behind an `Outlook` has these rows, and adds at most these features.
OUTLOOK_ROWS = range(300, 6000)
OUTLOOK_ADDED = 256
# It is not cheap, and so is not made, if the columns times the scores are more than this.
OUTLOOK_COEFFICIENTS = 2048
# A gain is worth a word from this share of the flat error on, and this many standard errors.
LARGE_GAIN, SURE_LEAD = 0.05, 2.0
# Curves alone are advised if they bring this share of the gain.
MOSTLY = 0.8


class Outlook(NamedTuple):
    """A boundary that beat a flat one in a quick trial. Errors are on held-out rows."""

    boundary: str
    error: float
    flat_error: float


def find_map(passes: Passes, rows: Block, boundary: str, seed: int) -> FeatureMap | str:
    """The map for an "additive" or a "curved" boundary, or the reason to have none."""
    columns, room = _columns(passes, rows), _room(passes)
    if not len(columns):
        return "the rows hold only words or other sparse columns"
    rows = _affordable(passes, rows, len(columns) + room, MOST_ROWS, seed)
    if rows.n_rows < FEWEST_ROWS or not np.ptp(rows.codes):
        return f"a curve takes at least {FEWEST_ROWS} rows, and two classes among them"
    sample = Sample.of(rows, columns, seed)
    search = Search(sample, room, passes.n_rows)
    if not search.ranges and (boundary == "additive" or search.indicators.size < 2):
        return "no column holds numbers that vary"
    if boundary == "additive":
        return search.additive.feature_map.renumbered(columns, passes.n_features)

    def flat_scores() -> Array:
        fit = default.solve(passes.over(rows), rows, Settings(random_state=seed))
        return np.asarray(fit.linear.scores(rows.features)[0])

    best, may_be_exact = search.curved, passes.n_scores == 1 and not passes.dataset.is_sparse
    objection = objection_to(
        best, validated_flat(sample), sample, flat_scores if may_be_exact else None
    )
    return objection or best.feature_map.renumbered(columns, passes.n_features)


def outlook(passes: Passes, rows: Block, flat_model: Linear, seed: int) -> Outlook | None:
    """The boundary to try, if a small search shows that a flat model leaves much behind."""
    columns = _columns(passes, rows)
    # Beside words, what the other columns gain alone says little about the whole model.
    has_words = passes.dataset.schema.has_term_weights
    if has_words or not 0 < len(columns) * passes.n_scores <= OUTLOOK_COEFFICIENTS:
        return None
    room = min(_room(passes), OUTLOOK_ADDED)
    rows = _affordable(passes, rows, len(columns) + room, OUTLOOK_ROWS.stop, seed)
    if rows.n_rows < OUTLOOK_ROWS.start or not np.ptp(rows.codes):
        return None
    sample = Sample.of(rows, columns, seed)
    sample = sample._replace(folds=sample.folds[:1])
    search = Search(sample, room, sample.n_rows)
    if not search.ranges and search.indicators.size < 2:
        return None
    best, flat = search.roughly_curved, validated_flat(sample)
    gain = flat.error - best.error
    if gain < LARGE_GAIN * flat.error or lead(best.mistakes, flat.mistakes) < SURE_LEAD:
        return None
    flat_scores = (lambda: flat_model.scores(rows.features)[0]) if passes.n_scores == 1 else None
    if objection_to(best, flat, sample, flat_scores):
        return None
    if flat.error - search.additive.error >= MOSTLY * gain:
        return Outlook("additive", search.additive.error, flat.error)
    return Outlook("curved", best.error, flat.error)


def _columns(passes: Passes, rows: Block) -> Array:
    affordable = math.isqrt(passes.plan.matrix_bytes // (8 * HELD_MATRICES))
    return usable_columns(rows, passes.dataset.schema, min(MOST_COLUMNS, affordable))


def _room(passes: Passes) -> int:
    """How many features a map may add."""
    affordable = math.isqrt(int(PILOT * passes.plan.memory) // (4 * PILOT_ROWS_PER_FEATURE))
    return min(MOST_ADDED_TO_SPARSE if passes.dataset.is_sparse else MOST_ADDED, affordable)


def _affordable(passes: Passes, rows: Block, width: int, most_rows: int, seed: int) -> Block:
    """Shuffled rows of the commonest classes, as many as trials of this width have room for."""
    counts = np.bincount(rows.codes, minlength=1)
    classes = np.argsort(-counts, kind="stable")[:MOST_CLASSES]
    # No pass is running, so the trials have the blocks' share of the budget.
    row_bytes = 4 * (width + SCRATCH_PER_ROW + SCRATCH_PER_CLASS * len(classes))
    order = np.random.default_rng(seed).permutation(np.flatnonzero(np.isin(rows.codes, classes)))
    return rows.take(order[: min(most_rows, int(BLOCKS * passes.plan.memory) // row_bytes)])
