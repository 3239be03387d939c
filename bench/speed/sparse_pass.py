"""A pass for the logistic loss and its gradient, against only the two products in it."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from bench.harness import Options, Record, compared
from bench.sparse_rows import COLUMNS, rows_for, sample
from streamhs.engine.open_passes import open_passes, read_labels
from streamhs.inputs.opening import Request
from streamhs.kernels.losses import Loss
from streamhs.model.linear import Linear
from streamhs.solvers.sums import SumLoss


def run(options: Options) -> Iterator[Record]:
    X, y, _ = sample(rows_for(options), 0)
    coef, slopes = np.full(COLUMNS, 0.01, np.float32), np.ones(len(y), np.float32)
    job = SumLoss(Linear(coef[None], np.zeros(1), np.zeros(0)), Loss.LOGISTIC)  # As a fit asks.
    with open_passes(Request(X, y), "1GB", None) as passes:
        passes = passes.coded(read_labels(passes).for_training(None))
        passes.run(job)  # Loads the kernel.
        times = compared(partial(passes.run, job), lambda: (X @ coef, X.T @ slopes))
    work = f"A pass for the gradient, {len(y):,} sparse rows"
    yield {"case": work, "against": "SciPy's `X @ w` and `X.T @ r`"} | times
