"""Scores a few rows in memory with NumPy alone: no threads, no task graph and nothing to compile.

No call leaves state for another, so any number of threads may share a model.
"""

from typing import Any

import numpy as np

from streamhs.data.sparse_reader import is_sparse
from streamhs.inputs.in_memory import is_frame
from streamhs.kernels.csr import CsrMatrix
from streamhs.kernels.matrix import Matrix
from streamhs.model.fitted import Model
from streamhs.support.types import Array

FEW_ROWS = 256
# The rows and their scores are held at once, as float64.
FEW_VALUES = 2**19


def is_few(X: Any, model: Model) -> bool:
    if isinstance(X, np.ndarray):
        n_values = X.size
    elif is_frame(X):  # One of its columns may hold vectors.
        encoder = model.schema.encoder
        n_values = X.shape[0] * (encoder.n_inputs if encoder else model.schema.n_features)
    elif is_sparse(X):
        n_values = X.nnz
    else:
        return False
    n_rows: int = X.shape[0]
    n_values += n_rows * (len(model.coef) + (model.coef.shape[1] if model.feature_map else 0))
    return n_rows == 1 or (0 < n_rows <= FEW_ROWS and n_values <= FEW_VALUES)


def few_scores(model: Model, rows: Matrix) -> Array:
    """Of shape (k, n). A bad value makes a score that is not finite."""
    if isinstance(rows, CsrMatrix) and not model.feature_map:
        products = _sparse_products(model.coef, rows)
    else:  # Unlike a matrix product, this gives a row the same bits alone and among others.
        X = model.feature_map.apply(rows.to_array()) if model.feature_map else rows.to_array()
        products = np.vecdot(model.coef[:, None], np.ascontiguousarray(X, np.float64))
    return np.asarray(products + model.intercept[:, None])


def _sparse_products(coef: Array, rows: CsrMatrix) -> Array:
    """Reads only the coefficients that the rows touch, so the model's width costs nothing."""
    products = np.zeros((len(coef), rows.shape[0]))
    filled = np.flatnonzero(rows.starts[1:] > rows.starts[:-1])
    step = max(FEW_VALUES // max(len(rows.values), 1), 1)
    for classes in (slice(first, first + step) for first in range(0, len(coef), step)):
        terms = coef[classes, rows.indices] * rows.values
        products[classes, filled] = np.add.reduceat(terms, rows.starts[filled], axis=1)
    return products
