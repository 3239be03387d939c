"""A fit or some rows, for other columns and classes."""

from dataclasses import replace

import numpy as np

from streamhs.data.block import Block
from streamhs.kernels.csr import CsrMatrix
from streamhs.kernels.dense import DenseMatrix
from streamhs.model.linear import Linear
from streamhs.model.probabilities import Calibration
from streamhs.model.softmax import SoftmaxCalibration
from streamhs.solvers.result import Fit
from streamhs.support.types import Array

# A new class starts with a score this far below the mean of the others'.
NEW_CLASS_HANDICAP = 2.0


def rearranged(fit: Fit, columns: Array, classes: Array) -> Fit:
    """Each new column and class has its place among the fit's, or −1 if the fit lacks it."""
    coef, offset, calibration = fit.linear.coef, fit.linear.intercept, fit.calibration
    coef = np.where(columns >= 0, coef[:, columns], 0)
    if len(classes) > 2:
        if len(coef) == 1:  # Two classes get a score each, in the loss's units.
            halves = np.array([-0.5, 0.5]) / max(calibration[0] if calibration else 1, 0.1)
            coef, offset, calibration = (
                halves[:, None] * coef,
                halves * offset,
                SoftmaxCalibration(),
            )
        coef = np.vstack([coef, np.zeros(len(columns))])[classes]
        offset = np.append(offset, offset.mean() - NEW_CLASS_HANDICAP)[classes]
    elif classes[0] == 1:
        scale, *floors = calibration or Calibration()
        coef, offset, calibration = -coef, -offset, Calibration(scale, *floors[::-1])
    linear = Linear(coef, offset, np.zeros(len(columns)))
    # What a search chose for fewer classes is no guide.
    recipe = fit.recipe if classes.min() >= 0 else None
    return replace(fit, linear=linear, calibration=calibration, recipe=recipe)


def rearranged_rows(rows: Block, columns: Array, classes: Array) -> Block:
    """The same for rows, which hold 0 in the new columns."""
    X, codes = rows.features, _new_places(classes).astype("u1" if len(classes) <= 256 else "u2")
    if isinstance(X, CsrMatrix):
        X = X.renumbered(_new_places(columns), len(columns))
    else:
        X = DenseMatrix(np.where(columns >= 0, X.to_array()[:, columns], 0).astype(X.dtype))
    return rows._replace(features=X, codes=codes[rows.codes])


def _new_places(old_places: Array) -> Array:
    places = np.empty(old_places.max() + 1, np.int32)
    places[old_places[old_places >= 0]] = np.flatnonzero(old_places >= 0)
    return places
