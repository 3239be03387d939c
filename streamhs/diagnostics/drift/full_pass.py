"""How new rows differ from a model's training rows, in one pass and without labels."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from streamhs.data.block import Block, light_rows
from streamhs.data.mapper import Mapper
from streamhs.diagnostics.drift.changes import Change, Comparison
from streamhs.diagnostics.drift.tally import Gauge, Tally
from streamhs.engine.job import Footprint, Job
from streamhs.engine.open_passes import open_passes_for
from streamhs.inputs.in_memory import holds_only_numbers, is_frame
from streamhs.inputs.request import Request
from streamhs.kernels.dense import DenseMatrix
from streamhs.kernels.matrix import Matrix
from streamhs.model.classes import Label
from streamhs.model.fitted import Model
from streamhs.model.linear import Linear, predicted_codes
from streamhs.model.summary import Summary
from streamhs.support.sizes import MIB
from streamhs.support.types import Array
from streamhs.support.wording import counted

# With fewer rows for each feature, a model predicts its training rows unlike any others.
_ROWS_PER_FEATURE = 10
_MAPPED_ROWS = 256
# In fewer rows than this, only a gross change can show.
_FEW_ROWS = 100


@dataclass(frozen=True)
class ClassShare:
    label: Label
    training: float
    now: float
    has_moved: bool


@dataclass(frozen=True)
class Drift:
    rows: int
    has_drifted: bool
    """Whether any column, or the share of any predicted class, has moved."""
    drifted: list[str]
    """The columns that moved, those with the largest effect on the scores first."""
    changes: list[Change]
    """One for each of them."""
    predicted: list[ClassShare]
    """The share of the rows for which each class is predicted, the largest change first."""

    @property
    def conclusion(self) -> str:
        if self.changes:
            return f"{counted(len(self.changes), 'column')} moved."
        if self.has_drifted:
            return "No single column moved, but the shares of the predicted classes did."
        if self.rows < _FEW_ROWS:
            return f"None seen, but in {counted(self.rows, 'row')} only a gross change can show."
        return "None: the rows are like the training rows."


def drift(model: Model, request: Request, memory: str | int, n_jobs: int | None) -> Drift:
    summary, reader = model.required_summary, model
    # Gaps are counted here, even if they are errors to `predict`. Plain numbers keep theirs as NaN.
    if len(summary.means) and not (is_frame(request.X) and holds_only_numbers(request.X)):
        reading: Any = {**model.schema.reading, "means": summary.means.tolist(), "missing": "mean"}
        reader = replace(model, schema=replace(model.schema, reading=reading))
    with open_passes_for(reader, request, memory, n_jobs, labels=False, mapped=False) as passes:
        return judged(model, passes.run(TallyRows.of(model), "comparing"))


def judged(model: Model, found: tuple[Tally, Array]) -> Drift:
    tally, counts = found
    comparison = Comparison(model, tally)
    changes = comparison.changes()
    before, now = comparison.summary.class_shares, counts / tally.rows
    has_moved = comparison.excess(before, counts) > 0
    if not changes and model.training.get("rows", 0) < _ROWS_PER_FEATURE * model.coef.shape[1]:
        has_moved[:] = False
    predicted = [
        ClassShare(model.classes[k], float(before[k]), float(now[k]), bool(has_moved[k]))
        for k in np.lexsort((-np.abs(now - before), ~has_moved))
    ]
    names = [change.column for change in changes]
    return Drift(tally.rows, bool(changes or has_moved.any()), names, changes, predicted)


@dataclass(frozen=True, eq=False)
class TallyRows(Job[tuple[Tally, Array]]):
    """The tally of rows that are not mapped, and how often each class is predicted."""

    summary: Summary
    gauge: Gauge
    linear: Linear
    mapper: Mapper | None

    @classmethod
    def of(cls, model: Model) -> Self:
        gauge = Gauge.of_model(model)
        mapper = Mapper(model.feature_map, np.float64) if model.feature_map else None
        return cls(model.required_summary, gauge, model.linear, mapper)

    def map(self, block: Block) -> tuple[Tally, Array]:
        features = self._filled(block.features)
        counts = np.zeros(len(self.summary.class_shares), int)
        step = _MAPPED_ROWS if self.mapper else block.n_rows
        for part in (features.cut(slice(at, at + step)) for at in range(0, block.n_rows, step)):
            codes = self.linear.converted(
                predicted_codes, self.mapper(part) if self.mapper else part
            )
            counts += np.bincount(codes, minlength=len(counts))
        return self.gauge.tally(light_rows(features), self.summary), counts

    def combine(self, earlier: Any, later: Any) -> tuple[Tally, Array]:
        return earlier[0].plus(later[0]), earlier[1] + later[1]

    def footprint(self, block_rows: int) -> Footprint:
        scratch = 4 * MIB
        if self.mapper:
            scratch += self.mapper.scratch_bytes + 8 * _MAPPED_ROWS * self.mapper.added_values
        return Footprint(2 * self.summary.shares.nbytes + self.summary.terms.nbytes, scratch)

    def _filled(self, features: Matrix) -> Matrix:
        """Files have their gaps filled as they are read, and arrays here."""
        means = self.summary.means
        if not isinstance(features, DenseMatrix) or len(means) != features.shape[1]:
            return features
        values = features.to_array()
        if not (are_gaps := np.isnan(values)).any():
            return features
        return DenseMatrix(np.where(are_gaps, means.astype(features.precision), values))
