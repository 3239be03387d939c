"""From the values that users call labels to codes, which count the classes from 0."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat
from typing import Any, NamedTuple, Self, cast

import numpy as np

from streamhs.data.odd_labels import warn_of_merged_spellings
from streamhs.model.classes import (
    MAX_CLASSES,
    Label,
    class_key,
    class_names,
    label_order,
    label_text,
    label_value,
    rest_label,
)
from streamhs.support.errors import InputError
from streamhs.support.events import warn
from streamhs.support.types import Array
from streamhs.support.wording import listing, quoted

# Room for the most classes and some second spellings, yet few enough to count in a column of ids.
MAX_DISTINCT = MAX_CLASSES + 2000
# Stores and models name up to this many labels that were merged into the rest.
MAX_MERGED = 1000


class Census(NamedTuple):
    """The distinct values in some rows. `None` stands for a missing label."""

    counts: dict[Label | None, int]
    first_rows: dict[Label | None, int]

    @classmethod
    def of(cls, values: Array, positions: Array | range) -> Self:
        if values.dtype.kind in "biuf":
            # The usual case of two numbers needs no sort.
            masks = {value.item(): values == value for value in (values.min(), values.max())}
            counts = {value: int(np.count_nonzero(mask)) for value, mask in masks.items()}
            if sum(counts.values()) == len(values) and all(map(math.isfinite, counts)):
                return cls(counts, {v: int(positions[mask.argmax()]) for v, mask in masks.items()})
            if np.isfinite(values).all():
                found, firsts, sizes = np.unique(values, return_index=True, return_counts=True)
                labels = found[: MAX_DISTINCT + 1].tolist()
                rows = [int(positions[first]) for first in firsts[: len(labels)]]
                counts = dict(zip(labels, sizes.tolist(), strict=False))
                return cls(counts, dict(zip(labels, rows, strict=True)))
        items = plain_list(values)
        first_rows = dict(zip(items[::-1], map(int, positions[::-1]), strict=True))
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
    """The classes, and which stored values stand for each."""

    classes: tuple[Label, ...]
    counts: tuple[int, ...]
    codes: dict[Any, int]
    """The code of each stored value that is not of the first class.

    A value of no class has the code `len(classes)`, which is never predicted.
    """
    merged: tuple[Label, ...] = ()
    """The labels that make up the rest, where one class is set against a few others."""
    as_typed: bool = False

    @property
    def n_codes(self) -> int:
        return max(len(self.classes), max(self.codes.values(), default=0) + 1)

    @property
    def key(self) -> tuple[Any, ...]:
        """Its part of a journal's fingerprint."""
        return "Coding", self.classes, self.counts, tuple(self.codes)

    def encode(self, values: Array) -> Array:
        """In 8 bits if they fit, and otherwise in 16."""
        dtype = np.uint8 if len(self.classes) < 256 else np.uint16
        if not self.codes:
            return np.zeros(len(values), dtype)
        if values.dtype.kind not in "biuf":
            coded = map(self.codes.get, plain_list(values), repeat(0))
            return np.fromiter(coded, dtype, len(values))
        known, codes = self._sorted
        if len(known) == 1 and codes[0] == 1:
            return np.asarray(values == known[0]).astype(dtype)
        known = known.astype(values.dtype)
        places = np.searchsorted(known, values).clip(max=len(known) - 1)
        return np.asarray(codes[places] * (known[places] == values), dtype)

    def stored(self, has_positive: bool) -> tuple[Array, dict[str, Any]]:
        """What a store's `y` holds for each class, and the attributes that say so."""
        names = list(self.classes)
        many = {"n_classes": len(names)} if len(names) > 2 else {}
        if not has_positive and all(type(name) is int and abs(name) < 128 for name in names):
            return np.array(names, np.int8), {"labels": None, "positive": None, **many}
        positive = (names[1] if self.as_typed else label_value(names[1])) if has_positive else None
        indexes = np.arange(len(names), dtype=np.int8 if len(names) <= 128 else np.int16)
        merged = {"merged_labels": list(self.merged)} if self.merged else {}
        return indexes, {"labels": names, "positive": positive, **many, **merged}

    @cached_property
    def _sorted(self) -> tuple[Array, Array]:
        known = sorted(self.codes)
        return np.array(known, object), np.array([self.codes[value] for value in known])


class Labels:
    """The labels of one table, named as the user knows them."""

    def __init__(
        self,
        census: Census,
        names: list[Label] | None,
        where: str,
        merged: Collection[Label] = (),
        as_typed: bool = False,
    ) -> None:
        """`names` gives the label for each stored value, where those are indexes.

        `merged` are the labels that a store holds as one, since it sets another against the rest.
        `as_typed` makes every label text, and each spelling a class.
        """
        self.as_typed, self._key = as_typed, class_key(as_typed)
        self._census, self._where, self.merged = census, where, tuple(merged)
        if None in census.counts:
            raise InputError(
                f"{where}[{census.first_rows[None]}] is missing or not finite (NaN, infinity or "
                "empty). Label that row or drop it."
            )
        if len(census.counts) > MAX_DISTINCT:
            raise InputError(
                f"Unknown label type: {where} has more than {MAX_DISTINCT} different values, like "
                f"a continuous target. Give a column of up to {MAX_CLASSES:,} class labels."
            )
        stored: list[Any] = sorted(cast(dict[Label, int], census.counts), key=label_order)
        if names and not set(stored) <= set(range(len(names))):
            raise InputError(f"{where} holds {stored}, not indexes into its labels {names}.")
        self._label_of = {value: names[value] if names else value for value in stored}
        if as_typed:
            self._label_of = {value: label_text(label) for value, label in self._label_of.items()}
        class_of = class_names(self._label_of.values(), self._key)
        self._values_of: dict[Label, list[Any]] = {
            name: [] for name in sorted(class_of.values(), key=label_order)
        }
        for value, label in self._label_of.items():
            self._values_of[class_of[label]].append(value)

    def for_training(self, positive: Label | None) -> Coding:
        """The classes in sorted order, or else all the rest and then `positive`."""
        classes = list(self._values_of)
        if len(classes) == 1:
            raise InputError(
                f"{self._where} has only 1 class: every label is {quoted(classes[0])}. "
                "Training needs rows of two classes."
            )
        if len(set(map(self._key, classes))) == 1:
            warn(
                f"{self._where} has only the labels {self._listing()}, so they are taken for two "
                "classes. If they are spellings of one, add rows of the other class."
            )
        if positive is not None:
            coding = self.against_rest(positive)
            if not coding.counts[1]:
                raise InputError(
                    f"The positive label {positive!r} is not in {self._where}, which has "
                    f"{self._listing()}. Choose one of those."
                )
            return coding
        if len(classes) > 2:
            return self._many_classes()
        if len(self._label_of) > 2:
            warn_of_merged_spellings(self._label_of.values(), self._where)
        return self._coding(tuple(classes), dict.fromkeys(self._values_of[classes[1]], 1))

    def for_storing(self, positive: Label | None) -> Coding:
        """As for training, except that one class is allowed: the rows may be a test set."""
        if len(self._values_of) > 1:
            return self.for_training(positive)
        if positive is not None:
            return self.against_rest(positive)
        return Coding(tuple(self._values_of), tuple(self.counts().values()), {}, (), self.as_typed)

    def against_rest(self, positive: Label) -> Coding:
        """One class against all others. Either side may have no rows."""
        if positive not in self._values_of:
            matches = (name for name in self._values_of if self._key(name) == self._key(positive))
            positive = next(matches, positive)
        rest = [name for name in self._values_of if name != positive]
        is_pair = len(rest) == 1 and positive in self._values_of
        classes = (rest[0], positive) if is_pair else (rest_label(positive), str(positive))
        coding = self._coding(classes, dict.fromkeys(self._values_of.get(positive, []), 1))
        merged = self.merged or (() if is_pair else tuple(rest))
        return replace(coding, merged=merged if len(merged) <= MAX_MERGED else ())

    def for_model(
        self, classes: tuple[Label, ...], positive: Label | None, strangers: bool = False
    ) -> Coding:
        """The labels in a trained model's terms. Any of its classes may be absent."""
        exact = {label: code for code, label in enumerate(classes)}
        alike = {self._key(label): code for code, label in enumerate(classes)}
        fallback = 0 if positive is not None else len(classes) if strangers else None
        codes = {}
        for value, label in self._label_of.items():
            code = exact[label] if label in exact else alike.get(self._key(label), fallback)
            if code is None:
                raise self._unknown_label_error(value, classes)
            codes[value] = code
        return self._coding(classes, codes)

    def warn_of_unseen(self, seen: Collection[Label], rest: Label) -> None:
        """For a model that counts every label but its positive one as `rest`."""
        if unseen := self.unknown(seen):
            warn(
                f"{self._where} has labels that the model never saw, which count as "
                f"{quoted(rest)}: {listing(map(quoted, unseen))}. Check their spelling."
            )

    def stored_values(self) -> dict[Label, Any]:
        return {label: value for value, label in self._label_of.items()}

    @property
    def stored_counts(self) -> dict[Any, int]:
        return self._census.counts

    def counts(self) -> dict[Label, int]:
        return {label: self._count(values) for label, values in self._values_of.items()}

    def _unknown_label_error(self, value: Any, classes: tuple[Label, ...]) -> InputError:
        label = self._label_of[value]
        others = [quoted(other) for other in self.unknown(classes) if other != label]
        also = f" Nor does it know {listing(others)} as {'labels' if others[1:] else 'a label'}."
        known = f"the labels {listing(map(repr, classes))}"
        if len(classes) == 2:
            known = f"{classes[0]!r} and {classes[1]!r} as labels"
        # A bare number would read as a count.
        shown = quoted(label) if isinstance(label, str) else f"the label {label}"
        return InputError(
            f"{self._where}[{self._census.first_rows[value]}] is {shown}, but the model knows only "
            f"{known}.{also if others else ''} Use the model's labels, or fit it to these rows too."
        )

    def unknown(self, known: Collection[Label]) -> list[Label]:
        keys = set(map(self._key, known))
        return [label for label in (*self._values_of, *self.merged) if self._key(label) not in keys]

    def _count(self, values: list[Any]) -> int:
        return sum(self._census.counts[value] for value in values)

    def _many_classes(self) -> Coding:
        """A class for each spelling, since among many labels "a" and "A" may really differ."""
        classes = tuple(sorted(set(self._label_of.values()), key=label_order))
        if any(isinstance(label, float) and label % 1 for label in classes):
            raise InputError(
                f"{self._where} has {len(classes)} labels: {self._listing()}. Unknown label type: "
                "they look continuous. Give classes as whole numbers or text. If they are codes, "
                "pass --label-type text."
            )
        if len(classes) > MAX_CLASSES:
            raise InputError(
                f"{self._where} has more than {MAX_CLASSES:,} labels, which is the limit: "
                f"{self._listing()}. Merge or drop the rarest."
            )
        return self.for_model(classes, None)

    def _coding(self, classes: tuple[Label, ...], codes: dict[Any, int]) -> Coding:
        counts = [0] * (len(classes) + 1)
        for value, count in self._census.counts.items():
            counts[codes.get(value, 0)] += count
        counts[0] += counts.pop()  # Rows of no class are still rows.
        codes = {value: code for value, code in codes.items() if code}
        return Coding(classes, tuple(counts), codes, as_typed=self.as_typed)

    def _listing(self) -> str:
        counts, first_rows = self.counts(), self._census.first_rows
        if not first_rows:
            return listing(map(quoted, counts))
        return listing(
            f"{quoted(label)} ({counts[label]}, first in row {first_rows[values[0]]})"
            for label, values in sorted(self._values_of.items(), key=lambda item: -counts[item[0]])
        )


def plain_list(values: Array) -> list[Label | None]:
    """`_plain` of each value, which is slow enough to be done once for each distinct one."""
    items = values.tolist()
    try:
        plain = {item: _plain(item) for item in set(items)}
    except TypeError:  # What cannot be hashed is no label, and `_plain` says so.
        return list(map(_plain, items))
    return list(map(plain.__getitem__, items))


def _plain(item: Any) -> Label | None:
    """A label as a value that JSON can hold, or None if it is missing."""
    if isinstance(item, list | np.ndarray) and np.shape(item) == (1,):
        item = item[0]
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
