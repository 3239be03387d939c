"""Where a user could be better off with logistic regression, and whether a fit reports the truth.

Each case is a mean over seeds, beside a tuned `LogisticRegression`.
"""

from collections.abc import Callable, Iterator
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, issparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score, zero_one_loss

from bench.harness import Options, Record
from bench.tuning import cached, tuned
from streamhs import HalfspaceClassifier

Draw = Callable[[int], tuple[NDArray, NDArray, NDArray]]
"""From a number of rows to features, the labels to train on, and the labels to be judged on."""

MEASURES = {
    "error": lambda model, X, y: zero_one_loss(y, model.predict(X)),
    "log loss": lambda model, X, y: log_loss(y, model.predict_proba(X)),
    "AUC": lambda model, X, y: roc_auc_score(y, model.predict_proba(X)[:, 1]),
}
COVERAGE = ("coin flips", 0, 100), ("overlap", 2, 100), ("overlap", 2, 10_000)


def run(options: Options) -> Iterator[Record]:
    seeds = 2 if options.quick else 10
    for rows, features, gap in ((100, 1000, 3), (400, 500, 3), (200, 200, 2), (60, 100, 2)):
        case = f"{rows} rows of {features} features"
        yield _compare(case, "log loss", shifted_means, (features, gap, 0.5), rows, seeds)
    for rows, share in ((2000, 0.02), (20_000, 0.01), (300_000, 0.01)):
        case = f"an overlapping class of {share:.0%}, {rows:,} rows"
        yield _compare(case, "AUC", shifted_means, (20, 1.5, share), rows, seeds)
    for rows, hidden in ((20_000, 0.6), (20_000, 0.9), (300_000, 0.8)):
        case = f"{hidden:.0%} of positives hidden, {rows:,} rows"
        yield _compare(case, "AUC", hidden_positives, (hidden,), rows, seeds)
    for groups, overlap, memory in ((600, 0, "256MB"), (300, 0, "64MB"), (300, 1, "64MB")):
        case = f"sorted by {groups} groups{', overlapping' * overlap}, memory={memory}"
        yield _compare(case, "error", sorted_groups, (groups, overlap), 120_000, 3, memory)

    for case, slope, rows in COVERAGE:
        yield _coverage(f"{case}, {rows:,} rows", slope, rows, 10 * seeds)


def shifted_means(seed: int, features: int, gap: float, share: float) -> Draw:
    random = np.random.default_rng(seed)

    def draw(rows: int) -> tuple[NDArray, NDArray, NDArray]:
        y = random.random(rows) < share
        X = random.standard_normal((rows, features), "f4") + y[:, None] * gap / features**0.5
        return X, y, y

    return draw


def hidden_positives(seed: int, hidden: float) -> Draw:
    random = np.random.default_rng(seed)
    coef = random.standard_normal(10)

    def draw(rows: int) -> tuple[NDArray, NDArray, NDArray]:
        X = random.standard_normal((rows, 10), "f4")
        return X, (X @ coef > 0) & (random.random(rows) > hidden), X @ coef > 0

    return draw


def sorted_groups(seed: int, groups: int, overlap: float) -> Draw:
    """Five numbers and a one-hot group. A fifth of the groups are nearly always positive."""
    random = np.random.default_rng(seed)
    effects = np.where(random.random(groups) < 0.2, 8.0, -2.0)

    def draw(rows: int) -> tuple[NDArray, NDArray, NDArray]:
        group, X = np.sort(random.integers(groups, size=rows)), np.zeros((rows, 5 + groups), "f4")
        X[:, :5], X[np.arange(rows), 5 + group] = random.standard_normal((rows, 5)), 1
        y = X[:, 0] + effects[group] + overlap * random.logistic(size=rows) > 0
        return X, y, y

    return draw


def _compare(
    case: str,
    measure: str,
    data: Callable[..., Draw],
    arguments: tuple,
    rows: int,
    seeds: int,
    memory: str = "1GB",
) -> Record:
    values, passes = [], []
    for seed in range(seeds):
        draw = data(seed, *arguments)
        X, y, _ = draw(rows)
        fresh, _, truth = draw(min(max(2**22 // X.shape[1], rows // 3), 100_000))
        ours = HalfspaceClassifier(memory=memory).fit(X, y)
        rival = _best_logistic(measure, _compact(X), y, _compact(fresh), truth)
        values.append([MEASURES[measure](ours, fresh, truth), rival])
        passes.append(ours.n_passes_)
    means = dict(zip(("streamhs", "logistic"), np.mean(values, axis=0), strict=True))
    return {"case": case, "measure": measure, "fits": seeds, **means, "passes": fmean(passes)}


def _compact(X: NDArray) -> Any:
    return csr_array(X) if np.count_nonzero(X[0]) < X.shape[1] / 10 else X


@cached
def _best_logistic(measure: str, X: Any, y: NDArray, X_test: Any, y_test: NDArray) -> float:
    """With the ridge that the test rows favour. Gains past the fourth decimal do not count."""
    model = LogisticRegression(solver="newton-cg", tol=1e-6, warm_start=True)

    def attempt(C: float) -> tuple[float, float]:
        value = MEASURES[measure](model.set_params(C=C).fit(X, y), X_test, y_test)
        return round(-value if measure == "AUC" else value, 4), value

    # One-hot columns vary little, and so need a far weaker ridge.
    return tuned("logistic C", attempt, 300 if issparse(X) else 0.1)[1]


def _coverage(case: str, slope: float, rows: int, fits: int) -> Record:
    """How `validation_` compares with the model's true error."""
    random = np.random.default_rng(rows)
    fresh = random.standard_normal((400_000, 10), "f4")
    chances, outcomes = expit(slope * fresh[:, 0]), []
    for _ in range(fits):
        X = random.standard_normal((rows, 10), "f4")
        model = HalfspaceClassifier().fit(X, random.random(rows) < expit(slope * X[:, 0]))
        error = np.where(model.predict(fresh), 1 - chances, chances).mean(dtype=float)
        low, high = model.validation_["interval"]
        outcomes.append([model.validation_["error"], error, low <= error <= high])
    means = zip(("reported", "true", "covered"), np.mean(outcomes, axis=0), strict=True)
    return {"case": case, "fits": fits, **dict(means)}
