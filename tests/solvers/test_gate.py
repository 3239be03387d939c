"""The accuracy gate: on no route may a user be better off with plain logistic regression."""

import warnings

import pytest
from hard_problems import FEW_ROWS, PROBLEMS, Trial, many_rows

# A stream meets most rows once, and few rows leave much to chance.
LEEWAY = {"small": 1.07, "out of core": 1.05, "warm": 1.05, "partial_fit": 1.1}


@pytest.mark.parametrize("routes", [["small"], ["out of core", "warm", "partial_fit"]], ids=len)
@pytest.mark.parametrize("name", PROBLEMS)
def test_no_route_loses_to_logistic_regression(name, routes):
    trial = Trial(name, FEW_ROWS if routes == ["small"] else many_rows(name))
    least, default = trial.rival
    for route in routes:
        with warnings.catch_warnings(action="ignore"):
            model = trial.fitted(route)
        assert trial.error(model) <= LEEWAY[route] * least + 0.002, route
        assert route == "partial_fit" or model.stop_reason_ == "converged", route
        if report := model.validation_:
            low, high = report["interval"]
            assert report["logistic_error"] <= default + high - low, route
