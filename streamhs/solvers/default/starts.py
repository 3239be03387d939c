"""Where to start a descent that is not convex. Each start resists another kind of wrong label."""

from collections.abc import Iterator

import numpy as np

from streamhs.kernels.losses import Loss
from streamhs.solvers.default.candidate import WIDEST, Candidate, distance
from streamhs.solvers.objective import Objective
from streamhs.solvers.problem import Problem, normalised
from streamhs.support.types import Array

# In wider bands all starts reach one minimum, so the robust ones join here.
JOINING_WIDTH = 0.5
# A start need only be near the right local minimum.
ROUGH_EVALUATIONS = 10
SCATTERED_STARTS = 6
# The starts that go on to the next band: the best few, unless they are far behind.
SURVIVORS = 3
BEHIND = 1.25


def band_path(
    problem: Problem, logistic: Candidate, ridge: float, seed: int
) -> Iterator[Candidate]:
    """For each width in turn, the lowest point that any start has reached."""
    objective = Objective(Loss.RAMP, ridge, WIDEST)
    points = [logistic.point] if logistic.point[:-1].any() else []
    while points:
        fits = [Candidate.reached(problem, objective, point, "search") for point in points]
        if objective.width == JOINING_WIDTH:
            starts = _robust_starts(problem, logistic.objective, logistic.point)
            fits += _reached_from(starts, problem, fits[0])
            best = min(fits, key=lambda fit: fit.value)
            if sum(_is_new(fit.point, [best]) for fit in fits) > 1:  # They disagree.
                fits += _reached_from(_scattered_starts(problem, starts, seed), problem, best)
        fits = _contenders(fits)
        yield fits[0]
        objective, points = fits[0].next_band, [fit.point for fit in fits]


def _reached_from(starts: list[Array], problem: Problem, known: Candidate) -> list[Candidate]:
    """Where those starts lead that are not at the known minimum already."""
    new = (start for start in starts if _is_new(start, [known]))
    return [
        Candidate.reached(problem, known.objective, s, "search", ROUGH_EVALUATIONS) for s in new
    ]


def _contenders(fits: list[Candidate]) -> list[Candidate]:
    """From best to worst, without those that are far behind or have merged with a better one."""
    best, *others = sorted(fits, key=lambda fit: fit.value)
    kept = [best]
    for fit in others:
        if fit.value < BEHIND * best.value + 5 and _is_new(fit.point, kept):
            kept.append(fit)
    return kept[:SURVIVORS]


def _is_new(point: Array, fits: list[Candidate]) -> bool:
    return all(distance(point, fit.point) > fit.objective.width / 2 for fit in fits)


def _robust_starts(problem: Problem, logistic: Objective, plain: Array) -> list[Array]:
    """Variations on the logistic fit `plain`, each with its best threshold."""
    sample = problem.sample

    def refitted(kept: Array, start: Array) -> Array:
        rows = problem.on(sample.scaled(kept))
        return rows.descend(logistic, start, len(start) / 8, ROUGH_EVALUATIONS).point

    def without_worst(share: float, start: Array) -> Array:
        margins = sample.signs * problem.scores(start)
        return refitted(_lowest_in_each_class(-margins, sample.codes, 1 - share), start)

    # Confident mistakes are the worst rows of a fit, and trimming twice finds more of them.
    trimmed = without_worst(0.2, without_worst(0.05, plain))
    # A row far from the centre turns the boundary most, so an adversary prefers to flip it.
    central = refitted(
        _lowest_in_each_class(problem.leverage, sample.codes, 0.6), problem.frame.origin()
    )
    starts = [plain, trimmed, central, _between_medians(problem)]
    return [_with_best_threshold(problem, start) for start in starts if start[:-1].any()]


def _scattered_starts(problem: Problem, around: list[Array], seed: int) -> list[Array]:
    """Random mixtures of some starts, which reach beyond them."""
    mixtures = np.random.default_rng(seed).standard_normal((SCATTERED_STARTS, len(around)))
    return [_with_best_threshold(problem, mixture @ np.array(around)) for mixture in mixtures]


def _with_best_threshold(problem: Problem, point: Array) -> Array:
    """The direction of `point`, or its opposite, with the threshold that best parts the classes.

    Where one class is rare, no threshold of a poor direction beats predicting the other, and a
    boundary out there has no rows to learn from. So require at least half as many rows as the
    rarer class has on each side of the threshold.
    """
    point, sample = normalised(point), problem.sample
    scores = problem.scores(point)
    order = np.argsort(scores)
    weights = sample.weights[order]
    below, balance = np.cumsum(weights, dtype=float), np.cumsum(weights * sample.signs[order])
    least = (below[-1] - abs(balance[-1])) / 4
    gains = (balance[-1] - 2 * balance) * ((below >= least) & (below <= below[-1] - least))
    cut = np.abs(gains).argmax()
    moved = np.append(point[:-1], point[-1] - scores[order[cut : cut + 2]].mean())
    return moved if gains[cut] >= 0 else -moved


def _lowest_in_each_class(values: Array, codes: Array, share: float) -> Array:
    limits = [np.quantile(part, share) if len(part := values[codes == c]) else 0 for c in (0, 1)]
    return np.asarray(values <= np.array(limits)[codes])


def _between_medians(problem: Problem) -> Array:
    """The difference of the class medians, as coefficients on the standardised features."""
    frame, sample = problem.frame, problem.sample
    medians = []
    for code in (0, 1):
        rows = np.flatnonzero(sample.codes == code)
        if not len(rows):
            return frame.origin()
        few = sample.features.take(rows[:: -(-len(rows) * len(frame.scale) // 2**18)])
        medians.append(np.median(np.sort(few.to_array().astype(np.float64), axis=0), axis=0))
    return np.append(frame.whitened(medians[1] - medians[0]) / frame.gains**2, 0)
