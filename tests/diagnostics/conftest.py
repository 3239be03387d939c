import sys

import numpy as np
import pytest

from streamhs import HalfspaceClassifier
from streamhs.calibration import Calibration
from streamhs.cli import main
from streamhs.model import Model
from streamhs.schema import Schema


@pytest.fixture(scope="session")
def halfspace():
    """Makes a classifier out of given coefficients, with no record of any training."""

    def make(coef, intercept=0.0, classes=(-1, 1), names=None, **options):
        coef = np.asarray(coef, float)
        model = Model(coef, float(intercept), classes, Schema(len(coef), names), Calibration())
        return HalfspaceClassifier(**options)._adopt(model)

    return make


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs the command line in an empty folder. Gives its exit status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["streamhs", *line.split()])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, *capsys.readouterr()

    return run
