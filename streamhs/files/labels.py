"""Counts labels as they pass, and codes them once all are known."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from streamhs.files.table import LabelCells, listing, quoted
from streamhs.model.schema import Label, label_key, rest_label
from streamhs.support.errors import InputError
from streamhs.support.events import notice
from streamhs.support.sizes import MIB

# Labels beyond these share one code, so that a column of prices costs no memory.
_MAX_COUNTED = 100
_UNCOUNTED = _MAX_COUNTED + 1


@dataclass
class _Class:
    code: int
    spelling: Label
    """As first seen."""
    count: int = 0

    @property
    def value(self) -> Label:
        key = _key(self.spelling)
        if isinstance(key, str):
            return self.spelling
        return int(key) if isinstance(key, float) and key.is_integer() else key


@dataclass(frozen=True)
class Coding:
    """What `y` holds."""

    y_of_code: NDArray[np.int8]
    labels: list[Label] | None
    """What `y` indexes, or None where it holds the labels themselves."""
    positive: Label | None = None


class LabelSpool:
    """The labels of all rows so far, a byte each in a temporary file."""

    def __init__(self, file: IO[bytes], place: str, positive: Label | None, training: bool) -> None:
        self._file = file
        self._place = place
        self._positive = positive
        self._positive_key = None if positive is None else _key(positive)
        self._training = training
        self._classes: dict[Label, _Class] = {}
        self._n_rows = 0

    def append(self, cells: LabelCells) -> None:
        """Add rows, none of whose labels is missing."""
        codes = np.full(len(cells.distinct), _UNCOUNTED, np.int8)
        counts = np.bincount(cells.codes, minlength=len(codes))
        for index, (label, count) in enumerate(zip(cells.distinct, counts.tolist(), strict=True)):
            if label is not None and count and (known := self._class_of(label)):
                known.count += count
                codes[index] = known.code
        self._file.write(codes[cells.codes].tobytes())
        self._n_rows += len(cells.codes)
        if self._positive is None and len(self._classes) >= _MAX_COUNTED:
            raise InputError(
                f"{self._place} has {_MAX_COUNTED} or more labels in its first {self._n_rows:,} "
                f"rows: {self._census(most=5, complete=False)}. If it is not the label, name the "
                "right column with --label. To set one against the rest, use --positive VALUE."
            )

    def coding(self) -> Coding:
        """Check that the labels make two classes, and number them."""
        if self._training and len(self._classes) == 1:
            raise InputError(
                f"{self._place} has only one label: {self._census()}. Training needs two. "
                "Add rows of the other class, or name the right column with --label."
            )
        return self._plain() if self._positive is None else self._against_the_rest(self._positive)

    def read(self, coding: Coding) -> Iterator[NDArray[np.int8]]:
        self._file.seek(0)
        while codes := self._file.read(MIB // 4):
            yield coding.y_of_code[np.frombuffer(codes, np.int8)]

    def _class_of(self, label: Label) -> _Class | None:
        key = _key(label)
        has_room = len(self._classes) < _MAX_COUNTED or key == self._positive_key
        if key not in self._classes and has_room:
            self._classes[key] = _Class(len(self._classes), _composed(label))
        return self._classes.get(key)

    def _plain(self) -> Coding:
        if len(self._classes) > 2:
            remedy = "Choose one to set against the rest with --positive VALUE"
            raise InputError(
                f"{self._place} has {len(self._classes)} labels: {self._census()}. "
                f"{remedy if self._training else 'The model knows only two: fix the others'}, "
                "or name another column with --label."
            )
        values = _of_one_type([known.value for known in self._classes.values()])
        if all(type(value) is int and abs(value) <= 127 for value in values):
            return Coding(np.array(values, np.int8), None)
        labels = sorted(values)
        return Coding(np.array([labels.index(value) for value in values], np.int8), labels)

    def _against_the_rest(self, positive: Label) -> Coding:
        y_of_code = np.zeros(_UNCOUNTED + 1, np.int8)
        found = self._classes.get(_key(positive))
        if found:
            y_of_code[found.code] = 1
        elif self._training:
            raise InputError(
                f"{self._place} never has the label {quoted(positive)} given as --positive. "
                f"It has {self._census(complete=len(self._classes) < _MAX_COUNTED)}. "
                "Choose one of them, or name another column with --label."
            )
        else:
            notice(f"{self._place} has no row with the positive label {quoted(positive)}.")
        positive = found.value if found else positive
        others = [known.value for known in self._classes.values() if known is not found]
        negative = others[0] if len(others) == 1 else rest_label(positive)
        return Coding(y_of_code, _of_one_type([negative, positive]), positive)

    def _census(self, most: int = 20, complete: bool = True) -> str:
        ranked = sorted(self._classes.values(), key=lambda known: -known.count)
        entries = [f"{quoted(known.value)} ({known.count:,})" for known in ranked]
        return listing(entries, most) if complete else ", ".join([*entries[:most], "..."])


def _composed(label: Label) -> Label:
    """macOS stores an accent as a character of its own."""
    return unicodedata.normalize("NFC", label) if isinstance(label, str) else label


def _key(label: Label) -> Label:
    return label_key(_composed(label))


def _of_one_type(values: list[Label]) -> list[Any]:
    has_text = any(isinstance(value, str) for value in values)
    return [str(value) for value in values] if has_text else values
