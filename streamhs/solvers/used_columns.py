"""Solves on only the columns that hold a value, which after hashing may be one in thousands."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.job import Footprint, TrainingJob
from streamhs.engine.passes import Passes
from streamhs.kernels.csr import sparse
from streamhs.model.linear import Linear
from streamhs.solvers.result import Fit
from streamhs.solvers.room import require_model
from streamhs.support.types import Array

# With fewer bytes of rows than this for each coefficient, the pass that finds the columns pays.
BYTES_PER_COEFFICIENT = 256


def on_used_columns(
    solve: Callable[[Passes, Fit | None], Fit], passes: Passes, start: Fit | None
) -> Fit:
    """`solve`, which is spared the empty columns of sparse rows where that is worth a pass."""
    if not passes.dataset.is_sparse:
        return solve(passes, start)
    d, k = passes.n_features, passes.n_scores
    require_model(passes, len(passes.class_counts))
    if passes.n_rows <= passes.plan.working_rows:
        passes = passes.loaded()
    elif passes.n_rows * passes.dataset.row_bytes >= BYTES_PER_COEFFICIENT * k * d:
        return solve(passes, start)

    is_used = passes.run(FindUsed(d), "finding the columns in use")
    used = np.flatnonzero(is_used) if is_used.any() else np.zeros(1, np.intp)
    used = used.astype(np.int32)
    if start:
        own = Linear(start.linear.coef[:, used], start.linear.intercept, np.zeros(len(used)))
        start = replace(start, linear=own)
    passes = passes.with_columns(used)  # This lets go of rows in memory with the old numbers.
    fit = solve(passes, start)
    coef = np.zeros((len(fit.linear.coef), d))
    coef[:, used] = fit.linear.coef
    if sample := fit.sample:
        sample = sample._replace(features=sparse(sample.features).renumbered(used, d))
    return replace(fit, linear=Linear(coef, fit.linear.intercept, np.zeros(d)), sample=sample)


@dataclass(frozen=True)
class FindUsed(TrainingJob[Array]):
    """A mask of the columns that hold any value."""

    n_columns: int
    key = ("FindUsed",)

    def footprint(self, block_rows: int) -> Footprint:
        return Footprint(result=self.n_columns)

    def map(self, block: Block) -> Array:
        block.features.require_finite()
        return sparse(block.features).used_columns()

    def stored(self, result: Array) -> tuple[Any, ...]:
        return (np.packbits(result),)

    def restored(self, fields: Sequence[Any]) -> Array:
        return np.unpackbits(fields[0], count=self.n_columns).view(bool)
