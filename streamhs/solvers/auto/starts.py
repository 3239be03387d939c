"""Where to start a descent that is not convex. Each start resists another kind of wrong label."""

import numpy as np

from streamhs.data.source import Array
from streamhs.solvers.problem import Objective, Problem, normalised

# A start need only be in the right valley.
ROUGH_EVALUATIONS = 12


def robust_starts(
    problem: Problem, logistic: Objective, plain: Array, tolerance: float
) -> list[Array]:
    """Variations on the logistic fit `plain`, each with its best threshold."""
    sample = problem.sample

    def refitted(kept: Array, start: Array) -> Array:
        rows = problem.on(sample.scaled(kept))
        return rows.descend(logistic, start, 10 * tolerance, ROUGH_EVALUATIONS).point

    def without_worst(share: float, start: Array) -> Array:
        margins = sample.signs * problem.scores(start)
        return refitted(_lowest_in_each_class(-margins, sample.codes, 1 - share), start)

    # Confident mistakes are the worst rows of a fit, and trimming twice finds more of them.
    trimmed = without_worst(0.2, without_worst(0.05, plain))
    # A row far from the centre turns the boundary most, so an adversary prefers to flip it.
    central = refitted(_lowest_in_each_class(_leverage(problem), sample.codes, 0.6), plain)
    starts = [plain, trimmed, central, _between_medians(problem)]
    return [with_best_threshold(problem, start) for start in starts if start[:-1].any()]


def scattered_starts(problem: Problem, around: list[Array], seed: int) -> list[Array]:
    """More starts, for when the first ones disagree: random mixtures that reach beyond them."""
    mixtures = np.random.default_rng(seed).standard_normal((6, len(around)))
    return [with_best_threshold(problem, mixture @ np.array(around)) for mixture in mixtures]


def with_best_threshold(problem: Problem, point: Array) -> Array:
    """The direction of `point`, or its opposite, with the threshold that best parts the classes.

    Where one class is rare, no threshold of a poor direction beats predicting the other, and a
    boundary out there has no rows to learn from. So it must cut off half a class's worth of rows.
    """
    point, sample = normalised(point), problem.sample
    scores = problem.scores(point)
    order = np.argsort(scores)
    weights = sample.row_weights[order]
    below, balance = np.cumsum(weights, dtype=float), np.cumsum(weights * sample.signs[order])
    least = (below[-1] - abs(balance[-1])) / 4
    gains = (balance[-1] - 2 * balance) * ((below >= least) & (below <= below[-1] - least))
    cut = np.abs(gains).argmax()
    moved = np.append(point[:-1], point[-1] - scores[order[cut : cut + 2]].mean())
    return moved if gains[cut] >= 0 else -moved


def _lowest_in_each_class(values: Array, codes: Array, share: float) -> Array:
    limits = [np.quantile(part, share) if len(part := values[codes == c]) else 0 for c in (0, 1)]
    return np.asarray(values <= np.array(limits)[codes])


def _leverage(problem: Problem) -> Array:
    slices = problem.frame.whitened_slices(problem.sample.features)
    return np.concatenate([np.einsum("ij,ij->i", Z, Z) for _, Z in slices])


def _between_medians(problem: Problem) -> Array:
    """The difference of the class medians, as weights on the standardised features."""
    frame, sample = problem.frame, problem.sample
    medians = []
    for code in (0, 1):
        rows = np.flatnonzero(sample.codes == code)
        if not len(rows):
            return frame.origin()
        few = sample.features[rows[:: -(-len(rows) * len(frame.scale) // 2**18)]]
        medians.append(np.median(few.astype(np.float64), axis=0))
    return np.append(frame.whitened(medians[1] - medians[0]) / frame.gains**2, 0)
