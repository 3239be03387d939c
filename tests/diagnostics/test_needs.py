import numpy as np
import pytest

import streamhs
from streamhs import BudgetError, HalfspaceClassifier, InputError, Oracle
from streamhs.diagnostics.theory.needs import rows_needed


@pytest.mark.parametrize("solver", ["auto", "opgd", "convex"])
def test_more_features_less_noise_and_more_confidence_need_more_rows(solver):
    harder = ((20, 0.05, solver), (10, 0.01, solver), (10, 0.05, solver, 0.001))
    assert min(rows_needed(*case) for case in harder) > rows_needed(10, 0.05, solver)


@pytest.mark.parametrize("adversary", ["random", "far"])
def test_the_planned_rows_bring_the_error_near_the_noise(adversary):
    oracle = Oracle(12, 0.02, adversary, 0.5, seed=1234)
    clf = HalfspaceClassifier().fit(*oracle.sample(streamhs.plan(12, 0.02).rows)[:2])
    assert 1 - clf.score(*oracle.sample(100_000, draw=1)[:2]) <= 1.5 * 0.02


def test_the_planned_memory_is_about_the_least_that_works(halfspace):
    d = 100_000
    needs, X = streamhs.plan(d, 0.1), np.ones((4, d), np.float32)
    assert halfspace(np.ones(d), memory=needs.memory).score(X, [1] * 4) == 1
    with pytest.raises(BudgetError):
        halfspace(np.ones(d), memory=int(0.85 * needs.memory)).score(X, [1] * 4)
    assert needs.bytes == needs.rows * (4 * d + 1) < needs.memory_to_hold
    assert "fitted" in needs.note and "extrapolates" in needs.note


@pytest.mark.parametrize(
    "arguments", [(0, 0.1), (10**7, 0.1), (2.5, 0.1), (5, 0), (5, 0.1, 1), (5, 0.1, 0.1, "sgd")]
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(InputError):
        streamhs.plan(*arguments)
