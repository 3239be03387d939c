"""Matches a reviewer's answers to the rows and the labels of some data."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamhs.data.block import StoredLabels, as_array
from streamhs.data.corrections import Corrections, find_among
from streamhs.data.dataset import Dataset
from streamhs.data.joined.datasets import source_rows
from streamhs.data.labels import Labels, plain_list
from streamhs.data.pipeline import LabelPipeline
from streamhs.engine.job import Job
from streamhs.engine.passes import Passes
from streamhs.files.review import Answer
from streamhs.model.classes import Label, label_key, rest_label
from streamhs.support.errors import InputError
from streamhs.support.events import notice
from streamhs.support.types import Array
from streamhs.support.wording import counted, listing, quoted

SCANNED_ROWS = 2**17


def corrected(
    passes: Passes,
    labels: Labels,
    answers: Iterable[Answer],
    classes: Iterable[Label],
    positive: Label | None,
) -> Dataset:
    """The data with the answers laid over its labels. They may also name any of `classes`."""
    dataset = passes.dataset
    known = _KnownLabels(labels, dataset.attributes.get("labels"), classes, positive)
    chosen: dict[int, tuple[Any, Answer]] = {}
    for answer in answers:
        _check_range(answer, dataset)
        value = known.stored_value(answer)
        first_value, first = chosen.setdefault(answer.row, (value, answer))
        if first_value != value:
            raise InputError(
                f"{answer.place}: row {answer.row} is corrected to {quoted(answer.label)}, but to "
                f"{quoted(first.label)} at {first.place}. Keep one of the two."
            )
    rows = np.array(sorted(chosen), np.int64)
    positions = _positions(dataset, rows)
    for row in rows[positions < 0][:1].tolist():
        raise InputError(
            f"{chosen[row][1].place}: row {row} was dropped from the data, as rows with empty "
            "cells are by --missing drop. Leave its correction blank."
        )

    old = passes.scan_labels(_LabelsAt(positions), LabelPipeline(dataset))
    new = {position: chosen[row][0] for position, row in zip(positions.tolist(), rows, strict=True)}
    changes = {
        position: new[position] for position in old if known.differ(old[position], new[position])
    }
    notice(f"The corrections changed {counted(len(changes), 'label')}, of {len(new):,} reviewed.")
    if not changes:
        return dataset
    is_text = any(isinstance(value, str) for value in changes.values())
    values = np.array(list(changes.values()), object if is_text else None)
    attributes = dataset.attributes | ({"labels": known.names} if known.names else {})
    corrections = Corrections(np.array(list(changes)), values)
    return replace(dataset, corrections=corrections, attributes=attributes)


class _KnownLabels:
    """What an answer may say, and what the data would store for it."""

    def __init__(
        self,
        labels: Labels,
        names: list[Label] | None,
        classes: Iterable[Label],
        positive: Label | None,
    ) -> None:
        self.names = list(names or ())
        values: dict[Label, Any] = {
            name: i for i, name in enumerate(self.names)
        } or labels.stored_values()
        # A label that was merged into the rest is stored as the first class.
        values = values | {label: 0 for label in labels.merged if label not in values}
        self._rest: set[Any] = set()
        if positive is not None:
            self._rest = {
                v for label, v in values.items() if label_key(label) != label_key(positive)
            }
            if self._rest:
                values.setdefault(rest_label(positive), min(self._rest, key=str))
        keys = set(map(label_key, values))
        for label in (label for label in classes if label_key(label) not in keys):
            values[label] = len(self.names) if self.names else label
            self.names += [label] * bool(self.names)
        self._by_text: Mapping[str, Any] = {str(label): value for label, value in values.items()}
        self._by_key = {label_key(label): value for label, value in reversed(values.items())}

    def stored_value(self, answer: Answer) -> Any:
        # The audit's file has an apostrophe before a label that looks like a formula.
        for text in (answer.label, answer.label.removeprefix("'")):
            if text in self._by_text:
                return self._by_text[text]
            if label_key(text) in self._by_key:
                return self._by_key[label_key(text)]
        raise InputError(
            f"{answer.place}: {quoted(answer.label)} is not one of the labels, which are "
            f"{listing(map(quoted, self._by_text))}. Fix its spelling, or leave the cell blank."
        )

    def differ(self, old: Any, new: Any) -> bool:
        """Where one class is set against the rest, a change within the rest is none."""
        return bool(old != new and not {old, new} <= self._rest)


def _check_range(answer: Answer, dataset: Dataset) -> None:
    n_rows = source_rows(dataset)
    if not 0 <= answer.row < n_rows:
        raise InputError(
            f"{answer.place}: row {answer.row} is out of range, since {dataset.name or 'the data'} "
            f"has rows 0 to {n_rows - 1}. Give the data that was audited."
        )


def _positions(dataset: Dataset, rows: Array) -> Array:
    """The reverse of `row_numbers`, with −1 for a row that was dropped."""
    if (numbers := dataset.original_rows) is None:
        return rows
    positions, step = np.full(len(rows), -1), max(SCANNED_ROWS // numbers.grain, 1) * numbers.grain
    for start in range(0, dataset.n_rows, step):
        places, found = find_among(rows, numbers.read(start, min(start + step, dataset.n_rows)))
        positions[found] = start + places
    return positions


@dataclass(frozen=True)
class _LabelsAt(Job[dict[int, Any]]):
    """The stored labels at some positions, in order. Rows of weight 0 are left out."""

    positions: Array

    def map(self, block: StoredLabels) -> dict[int, Any]:
        rows, found = find_among(self.positions, as_array(block.positions))
        return dict(
            zip(self.positions[found].tolist(), plain_list(block.values[rows]), strict=True)
        )

    def combine(self, earlier: dict[int, Any], later: dict[int, Any]) -> dict[int, Any]:
        return earlier | later
