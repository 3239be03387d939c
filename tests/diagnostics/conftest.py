import numpy as np
import pytest

from streamhs import HalfspaceClassifier
from streamhs.model.fitted import Model
from streamhs.model.probabilities import Calibration
from streamhs.model.schema import Schema


@pytest.fixture(scope="session")
def halfspace():
    """Makes a classifier out of given coefficients, with no record of any training."""

    def make(coef, intercept=0.0, classes=(-1, 1), names=None, **options):
        coef = np.asarray(coef, float)
        schema = Schema(len(coef), names)
        model = Model(coef[None], np.array([intercept], float), classes, schema, Calibration())
        return HalfspaceClassifier(**options)._adopt(model)

    return make
