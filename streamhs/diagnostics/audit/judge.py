"""What the audit compares labels with: a model's scores, or what reviewers and votes taught."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from streamhs.data.block import Block
from streamhs.diagnostics.study import Study
from streamhs.sampling.folds import FoldModels
from streamhs.support.types import Array
from streamhs.truth.teacher import Teacher

# Stands in for a probability of 0, which has no logarithm.
IMPOSSIBLE = 1e-30


class Judge(NamedTuple):
    """With a teacher, a row's scores are the log-probabilities of its true label."""

    models: FoldModels
    teacher: Teacher | None
    answered: Array
    """The positions of the reviewed rows, which are not listed again."""

    @classmethod
    def of(cls, study: Study) -> Self:
        reviewed, teacher = study.passes.dataset.reviewed, study.teacher
        # Answers without a pattern teach nothing about other rows.
        if teacher and not teacher.is_informed:
            teacher = None
        return cls(study.scorer, teacher, reviewed.positions if reviewed else np.zeros(0, int))

    def unanswered(self, block: Block) -> Block:
        if len(self.answered) and (is_known := np.isin(block.position_array, self.answered)).any():
            return block.take(~is_known)
        return block

    def score_tiles(self, block: Block) -> Iterator[tuple[slice, Array]]:
        if not block.n_rows:
            return
        if self.teacher is None:
            yield from self.models.score_tiles(block)
            return
        for rows, tile in self.teacher.tiles(block):
            logs = np.log(self.teacher.probabilities(tile).clip(IMPOSSIBLE), dtype=float)
            yield rows, np.diff(logs, axis=0) if len(logs) == 2 else logs
