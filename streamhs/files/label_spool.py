"""Holds the labels of files on disk until all are known and can be coded."""

from typing import IO, Any

import numpy as np

from streamhs.data.labels import MAX_DISTINCT, Census, Coding, Labels
from streamhs.data.odd_labels import warn_of_codes
from streamhs.files.row_writer import RowWriter
from streamhs.files.table import LabelCells
from streamhs.model.classes import Label, class_key, label_text, label_value
from streamhs.support.errors import InputError
from streamhs.support.events import notice
from streamhs.support.sizes import MIB
from streamhs.support.types import Array
from streamhs.support.wording import quoted

# With this many labels, fractions are refused at once, without reading to the end.
_TOO_MANY_FRACTIONS = 100


class LabelSpool:
    """Numbers each label as it is first seen, and writes every row's number to a temporary file."""

    def __init__(
        self, file: IO[bytes], place: str, positive: Label | None, label_type: str = "auto"
    ) -> None:
        self._as_typed = label_type == "text"
        self._value = label_text if self._as_typed else label_value
        self._spellings: dict[Label, None] = {}
        self._file = file
        self._place = place
        self._positive = positive
        self._numbers: dict[Label, int] = {}
        self._census = Census({}, {})

    def append(self, cells: LabelCells, rows: Any) -> None:
        """Add the labels of these rows of the user's. None of them is missing."""
        counts, first_rows = self._census
        numbers = np.zeros(len(cells.distinct), np.int16)
        found = np.unique(cells.codes, return_index=True, return_counts=True)
        for index, first, count in np.transpose(found).tolist():
            if (label := cells.distinct[index]) is not None:
                if len(self._spellings) < MAX_DISTINCT:
                    self._spellings[label] = None
                numbers[index] = number = self._number(self._value(label))
                counts[number] = counts.get(number, 0) + count
                first_rows.setdefault(number, int(rows[first]))
        self._file.write(numbers[cells.codes].tobytes())
        if self._positive is None and self._cannot_be_classes():
            self._for_training(f"{self._place}, up to row {rows[-1]:,},")  # It raises the error.

    def absorb(self, later: "LabelSpool", first_row: int) -> Array:
        """Count the labels of rows that another process read. Gives our number for each of its."""
        counts, first_rows = self._census
        self._spellings |= later._spellings if len(self._spellings) < MAX_DISTINCT else {}
        numbers = [self._number(label) for label in later._numbers]
        for theirs, ours in enumerate(numbers):
            counts[ours] = counts.get(ours, 0) + later._census[0][theirs]
            first_rows.setdefault(ours, first_row + later._census[1][theirs])
        return np.array(numbers, np.int16)

    @property
    def numbers(self) -> Array:
        return np.arange(len(self._numbers), dtype=np.int16)

    def stored(self, training: bool, is_part: bool) -> tuple[Array, dict[str, Any]]:
        """What `y` holds for each of `numbers`, and the store's attributes that explain it."""
        if training or self._positive is not None:
            coding = self._for_training(self._place, is_part) if training else self._against_rest()
            values, attributes = coding.stored(self._positive is not None)
            return values[coding.encode(self.numbers)], attributes
        # The labels are matched to the model's when the store is read.
        return self.numbers, {"labels": list(self._numbers)}

    def write(self, writer: RowWriter, stored: Array) -> None:
        y = writer.column("y", stored.dtype)
        self._file.seek(0)
        while spooled := self._file.read(MIB // 4):
            y.append(stored[np.frombuffer(spooled, np.int16)])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_file": None}

    def _cannot_be_classes(self) -> bool:
        size, kinds = len(self._numbers), set(map(type, self._numbers))
        is_continuous = size >= _TOO_MANY_FRACTIONS and float in kinds and str not in kinds
        return is_continuous or size >= MAX_DISTINCT - 2

    def _number(self, label: Label) -> int:
        is_full = len(self._numbers) >= MAX_DISTINCT - 2 and label not in self._numbers
        if is_full:  # The others share one number, so that a column of prices is cheap.
            key, positive = class_key(self._as_typed), self._positive
            is_positive = positive is not None and key(label) == key(positive)
            label = (
                self._value(positive) if positive is not None and is_positive else "(other labels)"
            )
        return self._numbers.setdefault(label, len(self._numbers))

    def _labels(self, place: str) -> Labels:
        names = list(self._numbers)
        has_text = any(isinstance(name, str) for name in names)
        names = [str(name) for name in names] if has_text else names
        return Labels(self._census, names, place, as_typed=self._as_typed)

    def _for_training(self, place: str, is_part: bool = False) -> Coding:
        # As text, the positive label finds its class without giving it another type.
        positive = None if self._positive is None else str(self._positive)
        if not self._as_typed:
            warn_of_codes(self._spellings, place)
        try:
            labels = self._labels(place)
            if is_part and len(counts := labels.counts()) == 1:
                notice(f"{place} has only the label {quoted(*counts)}. A fit will need more rows.")
                return labels.for_storing(positive)
            return labels.for_training(positive)
        except InputError as error:
            remedy = "If that is not the label, name it with --label, or its file with --labels."
            raise InputError(f"{error} {remedy}") from None

    def _against_rest(self) -> Coding:
        assert self._positive is not None
        coding = self._labels(self._place).against_rest(self._positive)
        if not coding.counts[1]:
            notice(f"{self._place} has no row with the positive label {self._positive!r}.")
        return coding
