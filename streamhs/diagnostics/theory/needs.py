"""How many rows, bytes and rounds a fit needs, before there is any data.

The theory hides its constants, so these are fitted to runs of the real solvers on normal features.
`python -m bench plan` makes those runs and prints the table below.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from streamhs.diagnostics.records import DELTA, check_count, check_share
from streamhs.support.errors import BudgetError, InputError


class Law(NamedTuple):
    """rows = factor·(d + ln(1/δ)) / ε^power. The others are (a, b) in a + b·ln(1/ε)."""

    factor: float
    power: float
    rounds: tuple[float, float]
    passes: tuple[float, float]


LAWS = {
    "auto": Law(factor=3.67, power=0.87, rounds=(16.14, 0.06), passes=(1.11, 0.0)),
    "opgd": Law(factor=0.991, power=1.28, rounds=(3.25, 6.17), passes=(4.38, 6.17)),
    "convex": Law(factor=0.634, power=1.58, rounds=(4.81, 0.38), passes=(4.08, 0.69)),
}
FITTED_FEATURES = (4, 64)
FITTED_EPSILONS = (0.01, 0.1)
# Enough rows bring the error within this many ε of what the solver reaches with unlimited rows.
EXCESS = 0.5
# A float32 for each feature, and a byte for the label.
VALUE_BYTES = 4


@dataclass(frozen=True)
class Needs:
    features: int
    epsilon: float
    delta: float
    solver: str
    rows: int
    """Enough to come within ε/2 of the error that the solver reaches with unlimited rows."""
    bytes: int
    """Of those rows, as a float32 store."""
    rounds: int
    passes: float
    """Over data that is larger than memory."""
    memory: int
    """The least `memory` with which those rows can be streamed."""
    memory_to_hold: int
    """The `memory` with which the default solver loads them, and so reads them only once."""
    note: str


def rows_needed(features: int, epsilon: float, solver: str, delta: float = DELTA) -> int:
    """Rows that bring the error within ε/2 of the solver's best, with probability about 1 − δ."""
    features, delta = check_count("features", features), check_share("delta", delta)
    epsilon = check_share("epsilon", epsilon, 0.5)
    if not isinstance(solver, str) or solver not in LAWS:
        raise InputError(f"solver={solver!r} cannot be used. It must be one of {', '.join(LAWS)}.")
    law = LAWS[solver]
    # In logarithms, and capped, because a tiny ε overflows.
    logarithm = math.log(law.factor * (features - math.log(delta))) - law.power * math.log(epsilon)
    return math.ceil(math.exp(min(logarithm, 100)))


def plan(features: int, epsilon: float, delta: float = DELTA, solver: str = "auto") -> Needs:
    """The rows, bytes, rounds and memory for d features and a share ε of wrong labels.

    δ is the chance that the rows do not suffice. The constants are fitted, so this is an estimate.
    """
    from streamhs.engine.memory_plan import EXTRA_PER_KEPT_ROW, WORKING_SET
    from streamhs.model.schema import MAX_FEATURES

    if check_count("features", features) > MAX_FEATURES:
        raise InputError(f"features={features} is too many. The limit is {MAX_FEATURES}.")
    rows = rows_needed(features, epsilon, solver, delta)
    features, row_bytes, law = int(features), VALUE_BYTES * int(features), LAWS[solver]
    rounds, passes = (max(a - b * math.log(epsilon), 1) for a, b in (law.rounds, law.passes))
    least = _least_memory(features)
    return Needs(
        *(features, float(epsilon), float(delta), solver, rows, rows * (row_bytes + 1)),
        *(round(rounds), round(passes, 1), least),
        max(math.ceil((rows + 1) * (row_bytes + EXTRA_PER_KEPT_ROW) / WORKING_SET), least),
        _note(features, epsilon, solver),
    )


def _least_memory(features: int) -> int:
    """Asks the engine's own planner, about a store that holds nothing."""
    import numpy as np

    from streamhs.data.dataset import Dataset
    from streamhs.data.reader import ArrayReader
    from streamhs.engine.memory_plan import MemoryPlan
    from streamhs.model.schema import Schema
    from streamhs.support.sizes import SMALLEST_BUDGET

    rows = ArrayReader(np.broadcast_to(np.float32(0), (2**16, features)))
    memory = SMALLEST_BUDGET
    while True:
        try:
            return MemoryPlan.of(Dataset(rows, None, Schema(features)), memory).memory
        except BudgetError:
            memory += memory // 10


def _note(features: int, epsilon: float, solver: str) -> str:
    (least_d, most_d), (least_noise, most_noise) = FITTED_FEATURES, FITTED_EPSILONS
    note = (
        f"The constants are fitted to runs on normal features, with {least_d} to {most_d} features "
        f"and ε from {least_noise:g} to {most_noise:g}. They are an estimate, not a guarantee."
    )
    if not (least_d <= features <= most_d and least_noise <= epsilon <= most_noise):
        note += " This plan extrapolates beyond those runs."
    if solver == "convex":
        note += " No number of rows gives a convex surrogate an error of O(ε) under every attack."
    return note
