"""From the values that users call labels to the codes 0 and 1."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, cast

import numpy as np

from streamhs.model.schema import Label, label_key, label_order, rest_label
from streamhs.support.errors import InputError
from streamhs.support.types import Array

# More than any set of classes, and few enough to count in a continuous column.
MAX_DISTINCT = 10_000
LISTED = 10


class Census(NamedTuple):
    """The distinct values in some rows. `None` stands for a missing label."""

    counts: dict[Label | None, int]
    first_rows: dict[Label | None, int]

    @classmethod
    def of(cls, values: Array, start: int) -> Self:
        if values.dtype.kind in "biuf":
            # Two numbers are the rule, and need no sort.
            masks = {value.item(): values == value for value in (values.min(), values.max())}
            counts = {value: int(np.count_nonzero(mask)) for value, mask in masks.items()}
            if sum(counts.values()) == len(values) and all(map(math.isfinite, counts)):
                return cls(counts, {v: start + int(mask.argmax()) for v, mask in masks.items()})
        items = _plain_list(values)
        first_rows = dict(zip(items[::-1], range(start, start + len(items))[::-1], strict=True))
        return cls({}, {}).merged(cls(Counter(items), first_rows))

    def merged(self, later: "Census") -> Self:
        counts, first_rows = dict(self.counts), dict(self.first_rows)
        for value, count in later.counts.items():
            if value in counts or len(counts) <= MAX_DISTINCT:
                counts[value] = counts.get(value, 0) + count
                first_rows.setdefault(value, later.first_rows[value])
        return type(self)(counts, first_rows)


@dataclass(frozen=True)
class Coding:
    """Two classes, and which stored values stand for the second."""

    classes: tuple[Label, Label]
    counts: tuple[int, int]
    positives: tuple[Any, ...]

    def encode(self, values: Array) -> Array:
        if values.dtype.kind not in "biuf":
            is_positive = set(self.positives).__contains__
            return np.fromiter(map(is_positive, _plain_list(values)), np.uint8, len(values))
        if len(self.positives) == 1:
            return np.asarray(values == self.positives[0]).view(np.uint8)
        return np.isin(values, self.positives).view(np.uint8)


class Labels:
    """The labels of one table, named as the user knows them."""

    def __init__(self, census: Census, names: list[Label] | None, where: str) -> None:
        """`names` gives the label for each stored value, where those are indexes."""
        self._census, self._where = census, where
        if None in census.counts:
            raise InputError(
                f"{where}[{census.first_rows[None]}] is missing or not finite (NaN, infinity or "
                "empty). Label that row or drop it."
            )
        if len(census.counts) > MAX_DISTINCT:
            raise InputError(
                f"Unknown label type: {where} has more than {MAX_DISTINCT} different values, like "
                "a continuous target. Give a column of class labels."
            )
        stored: list[Any] = sorted(cast(dict[Label, int], census.counts), key=label_order)
        if names and not set(stored) <= set(range(len(names))):
            raise InputError(f"{where} holds {stored}, not indexes into its labels {names}.")
        self._label_of = {value: names[value] if names else value for value in stored}

    def for_training(self, positive: Label | None) -> Coding:
        """The two classes, in sorted order or with `positive` second."""
        groups = self._groups()
        if len(groups) == 1:
            raise InputError(
                f"{self._where} has only 1 class: every label is {next(iter(groups))!r}. "
                "Training needs rows of two classes."
            )
        if positive is not None:
            matches = [label for label in groups if label_key(label) == label_key(positive)]
            if not matches:
                raise InputError(
                    f"The positive label {positive!r} is not in {self._where}, which has "
                    f"{self._listing(groups)}. Choose one of those."
                )
            label = positive if positive in groups else matches[0]
            rest = [other for other in groups if other != label]
            classes = (rest[0], label) if len(rest) == 1 else (rest_label(label), str(label))
            return self._coding(classes, groups[label])
        if len(groups) > 2:
            fractions = any(isinstance(label, float) and label % 1 for label in groups)
            raise InputError(
                f"{self._where} has {len(groups)} labels: {self._listing(groups)}. "
                + "Unknown label type: they look continuous. " * fractions
                + "Only binary classification is supported. Fix stray labels, or train one "
                "against the rest with --positive VALUE (positive= in Python)."
            )
        first, second = groups
        return self._coding((first, second), groups[second])

    def for_model(self, classes: tuple[Label, Label], positive: Label | None) -> Coding:
        """The labels in a trained model's terms. One class alone is fine here."""
        keys, positives = [label_key(label) for label in classes], []
        for value, label in self._label_of.items():
            if label in classes:
                is_positive = label == classes[1]
            elif label_key(label) in keys or positive is not None:
                is_positive = label_key(label) == keys[1]
            else:
                raise InputError(
                    f"{self._where}[{self._census.first_rows[value]}] is {label!r}, but the model "
                    f"knows only {classes[0]!r} and {classes[1]!r}. Use the model's labels."
                )
            if is_positive:
                positives.append(value)
        return self._coding(classes, positives)

    def counts(self) -> dict[Label, int]:
        return {label: self._count(values) for label, values in self._groups().items()}

    def _groups(self) -> dict[Label, list[Any]]:
        """The stored values of each label. Spellings are merged when there are more than two."""
        groups: dict[Label, list[Any]] = {}
        spelling: dict[Any, Label] = {}
        for value, label in self._label_of.items():
            key = label_key(label) if len(self._label_of) > 2 else label
            groups.setdefault(spelling.setdefault(key, label), []).append(value)
        return groups

    def _count(self, values: list[Any]) -> int:
        return sum(self._census.counts[value] for value in values)

    def _coding(self, classes: tuple[Label, Label], positives: list[Any]) -> Coding:
        count, total = self._count(positives), sum(self._census.counts.values())
        return Coding(classes, (total - count, count), tuple(positives))

    def _listing(self, groups: dict[Label, list[Any]]) -> str:
        entries = [
            f"{label!r} ({self._count(values)}, first in row {self._census.first_rows[values[0]]})"
            for label, values in sorted(groups.items(), key=lambda item: -self._count(item[1]))
        ]
        return ", ".join(entries[:LISTED]) + (", …" if len(entries) > LISTED else "")


def _plain_list(values: Array) -> list[Label | None]:
    """`_plain` of each value, which is slow enough to be done once for each distinct one."""
    items = values.tolist()
    try:
        plain = {item: _plain(item) for item in set(items)}
    except TypeError:  # What cannot be hashed is no label, and `_plain` says so.
        return list(map(_plain, items))
    return list(map(plain.__getitem__, items))


def _plain(item: Any) -> Label | None:
    """A label as a value that JSON can hold, or None if it is missing."""
    if isinstance(item, np.generic):
        item = item.item()
    if isinstance(item, bytes):
        item = item.decode(errors="replace")
    if isinstance(item, str):
        return item if item.strip() else None
    if isinstance(item, bool | int | float):
        return None if isinstance(item, float) and not np.isfinite(item) else item
    if item is None or str(item) in ("<NA>", "NaT"):
        return None
    raise InputError(
        f"Unknown label type: {item!r} is a {type(item).__name__}. Use numbers, booleans or text."
    )
