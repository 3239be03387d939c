"""Scores a few rows in memory with NumPy alone: no threads, no task graph and nothing to compile.

No call leaves state for another, so any number of threads may share a model.
"""

from typing import Any

import numpy as np

from streamhs.data.sparse_reader import SparseReader, is_sparse
from streamhs.files import convert_frame
from streamhs.inputs.frames import frame_remedies, frame_to_convert
from streamhs.inputs.in_memory import is_frame
from streamhs.inputs.opening import PLAIN, Request, opened
from streamhs.kernels.csr import CsrMatrix
from streamhs.model.fitted import Model
from streamhs.support.sizes import parse_memory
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
    n_values += n_rows * len(model.coef)
    return n_rows == 1 or (0 < n_rows <= FEW_ROWS and n_values <= FEW_VALUES)


@np.errstate(over="ignore", invalid="ignore")
def few_scores(model: Model, request: Request, memory: str | int) -> Array:
    """Of shape (k, n). A bad value makes a score that is not finite."""
    rows = _rows(model, request, memory)
    if isinstance(rows, CsrMatrix):
        products = _sparse_products(model.coef, rows)
    else:  # Unlike a matrix product, this gives a row the same bits alone and among others.
        products = np.vecdot(model.coef[:, None], np.ascontiguousarray(rows, np.float64))
    return np.asarray(products + model.intercept[:, None])


def _rows(model: Model, request: Request, memory: str | int) -> Array | CsrMatrix:
    X, schema = request.X, model.schema
    # Opening an array that needs no matching would take longer than scoring it.
    if type(X) is np.ndarray and X.shape[1] == schema.n_features and request.options is PLAIN:
        return X
    budget = parse_memory(memory)
    if frame := frame_to_convert(X, request.options, schema, budget):
        with frame_remedies():
            return convert_frame(frame, request.options, budget, schema)
    with opened(request, budget, schema, labels=False) as dataset:
        if isinstance(dataset.features, SparseReader):
            return dataset.features.sparse_rows(0, dataset.n_rows)
        return dataset.features.read(0, dataset.n_rows)


def _sparse_products(coef: Array, rows: CsrMatrix) -> Array:
    """Reads only the coefficients that the rows touch, so the model's width costs nothing."""
    products = np.zeros((len(coef), rows.shape[0]))
    filled = np.flatnonzero(rows.starts[1:] > rows.starts[:-1])
    step = max(FEW_VALUES // max(len(rows.values), 1), 1)
    for classes in (slice(first, first + step) for first in range(0, len(coef), step)):
        terms = coef[classes, rows.indices] * rows.values
        products[classes, filled] = np.add.reduceat(terms, rows.starts[filled], axis=1)
    return products
