import numpy as np
import pytest

from streamhs import HalfspaceClassifier
from streamhs.model.fitted import Model
from streamhs.model.probabilities import Calibration
from streamhs.model.schema import Schema
from streamhs.model.softmax import SoftmaxCalibration


@pytest.fixture(scope="session")
def halfspace():
    """Makes a classifier out of given coefficients, with no record of any training."""

    def make(coef, intercept=0.0, classes=(-1, 1), names=None, **options):
        coef = np.asarray(coef, float)
        schema = Schema(len(coef), names)
        model = Model(coef[None], np.array([intercept], float), classes, schema, Calibration())
        return HalfspaceClassifier(**options)._adopt(model)

    return make


@pytest.fixture(scope="session")
def many_scores():
    """The same for many classes, from (K, d) coefficients."""

    def make(coef, classes=None, **options):
        classes = tuple(range(len(coef)) if classes is None else classes)
        schema = Schema(coef.shape[1])
        model = Model(coef, np.zeros(len(coef)), classes, schema, SoftmaxCalibration())
        return HalfspaceClassifier(**options)._adopt(model)

    return make
