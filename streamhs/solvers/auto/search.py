"""The search on a sample: which ridge, which valley and how narrow a band, by held-out rows."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from streamhs.data.block import Block
from streamhs.data.source import Array
from streamhs.kernels.losses import Loss, loss_values
from streamhs.solvers.auto.bands import WIDEST, Stage, distance, tolerance
from streamhs.solvers.auto.selection import Mistakes
from streamhs.solvers.auto.starts import robust_starts, scattered_starts
from streamhs.solvers.problem import Objective, Problem
from streamhs.solvers.result import Round, Validation

FOLDS = 3
# On standardised features. 1 is scikit-learn's default, and the baseline that we report.
RIDGES = (3000.0, 300.0, 30.0, 1.0, 3e-2, 1e-4, 1e-7)
PLAIN_RIDGE = 1.0
# In wider bands all starts slide into one valley, so the robust ones join here.
JOINING_WIDTH = 0.5


class Choice(NamedTuple):
    stage: Stage
    band_ridge: float
    logistic: Stage
    """Plain logistic regression, as the baseline."""
    history: list[Round]
    validation: Validation


class Fold(NamedTuple):
    problem: Problem
    unseen: Block


def search(problem: Problem, folds_used: int, seed: int) -> Choice:
    """Choose by cross-validation on the problem's sample, then fit that choice to all of it."""
    folds = list(islice(_folds(problem, seed), folds_used))
    codes = np.concatenate([fold.unseen.codes for fold in folds])
    weights = np.concatenate([fold.unseen.row_weights for fold in folds])

    def unseen_scores(stages: tuple[Stage, ...]) -> Array:
        pairs = zip(folds, stages, strict=True)
        return np.concatenate([f.problem.scores(stage.point, f.unseen) for f, stage in pairs])

    def unseen_loss(stages: tuple[Stage, ...]) -> float:
        margins = (2.0 * codes - 1) * unseen_scores(stages)
        # A cap keeps a few wrong labels far out from deciding how strong the ridge is.
        return float(weights @ np.minimum(loss_values(margins, Loss.LOGISTIC)[0], 5))

    by_ridge = list(zip(*(_logistic_path(fold.problem) for fold in folds), strict=True))
    plain, tuned = by_ridge[RIDGES.index(PLAIN_RIDGE)], min(by_ridge, key=unseen_loss)
    # The ramp's points have norm 1, and its curvature is about half the logistic loss's.
    squared_norm = np.mean([np.square(stage.point[:-1]).sum() for stage in tuned])
    band_ridge = tuned[0].objective.ridge * float(squared_norm) / 2

    candidates, scores = [tuned, plain], [unseen_scores(tuned), unseen_scores(plain)]
    paths = (_band_path(f.problem, s, band_ridge, seed) for f, s in zip(folds, tuned, strict=True))
    for stages in zip(*paths, strict=False):
        candidates.append(stages)
        scores.append(unseen_scores(stages))
        if stages[0].objective.width < JOINING_WIDTH and (
            Mistakes.of(scores, codes, weights).last_is_clearly_worse()
            or stages[0].is_too_thin(problem.passes.n_features)
        ):
            break
    mistakes = Mistakes.of(scores, codes, weights)
    chosen = mistakes.choose()

    refits = (Stage.reached(problem, s.objective, s.point, "pilot") for s in candidates[chosen])
    final = min(refits, key=lambda stage: stage.value)
    history = [stages[0].record for stages in candidates[: chosen + 1]] + [final.record]
    logistic = Stage.reached(problem, plain[0].objective, plain[0].point, "pilot")
    validation = mistakes.validation("rows in cross-validation", chosen, logistic=1)
    return Choice(final, band_ridge, logistic, history, validation)


def _folds(problem: Problem, seed: int) -> Iterator[Fold]:
    """Random folds, each with its share of either class."""
    sample = problem.sample
    shuffled = np.random.default_rng(seed).permutation(sample.n_rows)
    fold_of = np.empty(sample.n_rows, int)
    by_class = shuffled[np.argsort(sample.codes[shuffled], kind="stable")]
    fold_of[by_class] = np.arange(sample.n_rows) % FOLDS
    for k in range(min(FOLDS, sample.n_rows)):
        yield Fold(problem.on(sample.take(fold_of != k)), sample.take(fold_of == k))


def _logistic_path(problem: Problem) -> Iterator[Stage]:
    point = problem.frame.origin()
    for ridge in RIDGES:
        stage = Stage.reached(problem, Objective(Loss.LOGISTIC, ridge), point, "search")
        point = stage.point
        yield stage


def _band_path(problem: Problem, logistic: Stage, ridge: float, seed: int) -> Iterator[Stage]:
    """For each width in turn, the lowest point that any start has reached."""
    objective = Objective(Loss.RAMP, ridge, WIDEST)
    points = [logistic.point] if logistic.point[:-1].any() else []
    while points:
        if objective.width == JOINING_WIDTH:
            points += robust_starts(problem, logistic.objective, logistic.point, tolerance(problem))
        stages = _distinct([Stage.reached(problem, objective, p, "search") for p in points])
        if objective.width == JOINING_WIDTH and len(stages) > 1:
            more = scattered_starts(problem, points, seed)
            stages = _distinct(
                stages + [Stage.reached(problem, objective, p, "search") for p in more]
            )
        yield stages[0]
        objective = stages[0].narrower
        points = [stage.point for stage in stages[:3] if stage.value < 1.5 * stages[0].value + 5]


def _distinct(stages: list[Stage]) -> list[Stage]:
    """From best to worst, without those that have merged with a better one."""
    kept: list[Stage] = []
    for stage in sorted(stages, key=lambda stage: stage.value):
        if all(distance(stage.point, other.point) > stage.objective.width / 4 for other in kept):
            kept.append(stage)
    return kept
