"""Held-out scores: no row has a say in the model that scores it."""

import numpy as np
import pytest

import streamhs
from streamhs.api.estimator import model_of
from streamhs.engine.gather import Gather
from streamhs.engine.open_passes import open_passes_for
from streamhs.inputs.opening import Request
from streamhs.model.linear import predicted_codes
from streamhs.sampling.folds import folds_of
from streamhs.solvers.cross_fit import cross_fit
from streamhs.workflows.warm_start import as_fit


@pytest.mark.parametrize(("classes", "n_rows", "n_folds"), [(2, 5000, 5), (3, 30_000, 3)])
def test_a_fold_has_no_say_in_its_own_scores(classes, n_rows, n_folds):
    X, y, flipped = streamhs.Oracle(48, 0.1, "random", classes=classes).sample(n_rows)
    model = model_of(streamhs.HalfspaceClassifier().fit(X[:1500], y[:1500]))

    def scored(labels):
        with open_passes_for(model, Request(X, labels), "32MB", 1) as passes:
            models, rows = cross_fit(passes, as_fit(model)), passes.run(Gather())
        assert len(models.linears) == n_folds
        return models.converted(predicted_codes, rows), rows

    predicted, rows = scored(y)
    assert np.mean((predicted != rows.codes)[~flipped]) < 0.08

    is_first = folds_of(rows, n_folds, 0) == 0
    with_noise, _ = scored(np.where(is_first, np.roll(y, 1), y))
    assert np.mean((with_noise != predicted)[is_first]) < 0.01
