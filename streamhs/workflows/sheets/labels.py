"""Matches the labels that a sheet names to those that the data stores."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from streamhs.data.block import StoredLabels, as_array
from streamhs.data.corrections import find_among
from streamhs.data.labels import plain_list
from streamhs.data.pipeline import LabelPipeline
from streamhs.engine.job import Job
from streamhs.engine.open_passes import read_labels
from streamhs.engine.passes import Passes
from streamhs.model.classes import Label, class_key, label_key, rest_label
from streamhs.support.types import Array


class KnownLabels:
    """What a sheet may say, and what the data would store for it."""

    def __init__(self, passes: Passes, classes: Iterable[Label], positive: Label | None) -> None:
        labels = read_labels(passes)
        key, self._as_typed = class_key(labels.as_typed), labels.as_typed
        self._counts = labels.stored_counts
        self.names = list(passes.dataset.attributes.get("labels") or ())
        values: dict[Label, Any] = {name: i for i, name in enumerate(self.names)}
        values = values or labels.stored_values()
        # A label that was merged into the rest is stored as the first class.
        values |= {label: 0 for label in labels.merged if label not in values}
        self._rest: set[Any] = set()
        if positive is not None:
            self._rest = {v for label, v in values.items() if key(label) != key(positive)}
            if self._rest:
                values.setdefault(rest_label(positive), min(self._rest, key=str))
        keys = set(map(key, values))
        for label in (label for label in classes if key(label) not in keys):
            values[label] = len(self.names) if self.names else label
            self.names += [label] * bool(self.names)
        self.by_text = {str(label): value for label, value in values.items()}
        self._by_key: dict[Label, list[Any]] = defaultdict(list)
        for label, value in values.items():
            self._by_key[label_key(label)].append(value)

    def stored_value(self, cell: str) -> Any:
        """None if the cell is no label, or could be either of two codes such as 07 and 007."""
        # The audit's file has an apostrophe before a label that looks like a formula.
        for text in (cell, cell.strip(), cell.removeprefix("'")):
            if text in self.by_text:
                return self.by_text[text]
            alike = self._by_key.get(label_key(text), [])
            if len(alike) == 1 or (alike and not self._as_typed):
                return alike[0]
        return None

    def meanings(self, given: str) -> set[Any]:
        """The stored values that an audit, with any model, may have shown as this label."""
        value = self.stored_value(given)
        if value in self._rest:
            return self._rest
        if value is not None:  # Two classes take in their other spellings.
            return {value, *(() if self._as_typed else self._by_key.get(label_key(given), ()))}
        positive = given.removeprefix(rest_label(""))
        if positive != given and (value := self.stored_value(positive)) is not None:
            return set(self.by_text.values()) - {value}
        return set()

    def differ(self, old: Any, new: Any) -> bool:
        """Where one class is set against the rest, a change within the rest is none."""
        return bool(old != new and not {old, new} <= self._rest)

    def share(self, values: Iterable[Any]) -> float:
        """Of the data's rows, those that store one of these values."""
        return sum(self._counts.get(value, 0) for value in values) / sum(self._counts.values())

    def text(self, value: Any) -> str:
        return next((text for text, own in self.by_text.items() if own == value), str(value))


def labels_at(passes: Passes, positions: Array) -> dict[int, Any]:
    """The stored labels at some rising positions. Rows of weight 0 are left out."""
    return passes.scan_labels(_LabelsAt(positions), LabelPipeline(passes.dataset)) or {}


@dataclass(frozen=True)
class _LabelsAt(Job[dict[int, Any]]):
    positions: Array

    def map(self, block: StoredLabels) -> dict[int, Any]:
        rows, found = find_among(self.positions, as_array(block.positions))
        labels = plain_list(block.values[rows])
        return dict(zip(self.positions[found].tolist(), labels, strict=True))

    def combine(self, earlier: dict[int, Any], later: dict[int, Any]) -> dict[int, Any]:
        return earlier | later
