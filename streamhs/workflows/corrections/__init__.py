"""Lays the answers in reviewers' sheets over the labels of the data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamhs.data.corrections import Corrections
from streamhs.data.dataset import Dataset
from streamhs.engine.passes import Passes
from streamhs.model.classes import Label
from streamhs.support.events import notice
from streamhs.support.paths import PathLike
from streamhs.support.wording import counted
from streamhs.workflows.corrections.labels import KnownLabels


@dataclass(frozen=True)
class Sheets:
    """A later sheet overrules an earlier."""

    paths: tuple[PathLike, ...]
    encoding: str | None = None

    def apply(self, passes: Passes, classes: Sequence[Label], positive: Label | None) -> Dataset:
        """The data with the answers laid over its labels. They may also name any of `classes`."""
        from streamhs.workflows.corrections.answers import read_answers  # Arrow is slow to import.

        dataset, known = passes.dataset, KnownLabels(passes, classes, positive)
        answers, stored = read_answers(self.paths, self.encoding, passes, known)
        changes: dict[int, Any] = {
            position: answers[position]
            for position in sorted(answers.keys() & stored.keys())
            if known.differ(stored[position], answers[position])
        }
        changed = counted(len(changes), "label")
        notice(f"The corrections changed {changed}, of {len(answers):,} reviewed.")
        if not changes:
            return dataset
        is_text = any(isinstance(value, str) for value in changes.values())
        values = np.array(list(changes.values()), object if is_text else None)
        attributes = dataset.attributes | ({"labels": known.names} if known.names else {})
        corrections = Corrections(np.array(list(changes)), values)
        return replace(dataset, corrections=corrections, attributes=attributes)
