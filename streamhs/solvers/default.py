"""solver="auto": picks the solver for the data, and skips its search if a model can guide it."""

import math
from dataclasses import replace
from typing import Protocol

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.passes import Passes
from streamhs.solvers import auto, steps
from streamhs.solvers.recipe import Recipe
from streamhs.solvers.result import Fit
from streamhs.solvers.settings import Settings
from streamhs.solvers.steps import sparse
from streamhs.solvers.steps.outcomes import Outcomes
from streamhs.support.events import notice

# What a search chose holds until the rows have grown, or shrunk, by this factor.
MOST_GROWTH = 2
# A model no longer fits rows on which its error is this many standard errors above its own.
SURPRISE = 3.0


class Solver(Protocol):
    def solve(self, passes: Passes, pilot: Block, settings: Settings) -> Fit: ...

    def resume(self, passes: Passes, pilot: Block, settings: Settings, start: Fit) -> Fit: ...


def solve(passes: Passes, pilot: Block, settings: Settings, start: Fit | None = None) -> Fit:
    is_sparse = passes.dataset.is_sparse
    solver: Solver = sparse if is_sparse else steps if passes.n_scores > 1 else auto
    if start is not None:
        if not (objection := objection_to(start, passes, pilot)):
            fit = solver.resume(passes, pilot, settings, start)
            # No row can report on this fit, since the earlier one may have learned from it.
            return replace(fit, calibration=start.calibration, recipe=start.recipe)
        notice(f"The loss and the ridge are chosen afresh, since {objection}.")
    fit = solver.solve(passes, pilot, settings)
    assert fit.recipe and fit.validation
    facts = passes.n_rows, float(fit.validation.interval[1]), is_sparse
    return replace(fit, recipe=Recipe(fit.recipe.tunings, *facts))


def objection_to(start: Fit, passes: Passes, rows: Block) -> str | None:
    """Why a model is no guide to these passes, going by some of their rows."""
    recipe = start.recipe
    if recipe is None or recipe.is_sparse != passes.dataset.is_sparse:
        return "the earlier model holds no choice of them for such rows"
    if not recipe.rows / MOST_GROWTH <= passes.n_rows <= recipe.rows * MOST_GROWTH:
        return f"they were chosen on {recipe.rows:,} rows, and there are now {passes.n_rows:,}"
    outcomes = Outcomes.of([(start.linear, rows)])
    variance = recipe.error * (1 - recipe.error) * float(np.square(outcomes.shares).sum())
    if outcomes.error > recipe.error + SURPRISE * math.sqrt(variance):
        return f"the earlier model errs on {outcomes.error:.1%} of the rows, more than it used to"
    return None
