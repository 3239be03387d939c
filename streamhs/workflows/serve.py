"""Scores a few rows in memory with NumPy alone: no threads, no task graph and nothing to compile.

No call leaves state for another, so any number of threads may share a model.
"""

from typing import Any

import numpy as np

from streamhs.data.sparse_reader import is_sparse
from streamhs.inputs.in_memory import is_frame
from streamhs.model.fitted import Model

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
