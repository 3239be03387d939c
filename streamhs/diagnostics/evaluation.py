"""How well a model agrees with some labels."""

from dataclasses import dataclass

import numpy as np

from streamhs.data.block import Block
from streamhs.data.opening import Request
from streamhs.engine.job import Job, scores_of
from streamhs.engine.reading import reading_for
from streamhs.model import Halfspace, Model


def error_rate(model: Model, request: Request, memory: str | int, n_jobs: int | None) -> float:
    with reading_for(model, request, memory, n_jobs) as passes:
        return passes.run(_CountErrors(model.halfspace), "evaluating") / passes.n_rows


@dataclass(frozen=True)
class _CountErrors(Job[int]):
    halfspace: Halfspace

    def map(self, block: Block) -> int:
        return int(np.count_nonzero((scores_of(block, self.halfspace)[0] > 0) != block.codes))

    def combine(self, earlier: int, later: int) -> int:
        return earlier + later
