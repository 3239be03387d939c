"""Reads the answers in sheets, and refuses a sheet that was made for other rows."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np

from streamhs.data.row_finding import ABSENT
from streamhs.engine.passes import Passes
from streamhs.files.locations import InputFile, find_files
from streamhs.files.sheet import Sheet
from streamhs.model.classes import label_key
from streamhs.support.errors import InputError
from streamhs.support.paths import PathLike
from streamhs.support.wording import listing, quoted
from streamhs.workflows.sheets.labels import KnownLabels, labels_at
from streamhs.workflows.sheets.matching import Matcher, could_be_copy

# This many rows without an answer are checked against the data too.
_UNANSWERED_ROWS = 1000
# Labels show that a sheet's rows are right if other rows would fit them less often than this.
_CHANCE = 0.05
# What the column spot_check holds for a suspect.
_UNMARKED = ("", 0, "no")


class _Row(NamedTuple):
    record: int
    cells: dict[int, str]
    answers: list[str]


def read_answers(
    sheets: Sequence["AnsweredSheet"], passes: Passes
) -> tuple[dict[int, Any], dict[int, Any]]:
    """By position, and as the data stores labels: the last answers, and the data's own labels."""
    positions = sorted({position for sheet in sheets for position, _ in sheet.rows})
    stored = labels_at(passes, np.array(positions, np.int64))
    answered: dict[int, set[Any]] = defaultdict(set)
    for sheet in sheets:
        for position, value in sheet.answers.items():
            answered[position].add(value)
    latest: dict[int, Any] = {}
    for sheet in sheets:
        sheet.check_given(stored, latest, answered)
        latest |= sheet.answers
    return latest, stored


class AnsweredSheet:
    def __init__(
        self, file: InputFile, encoding: str | None, passes: Passes, known: KnownLabels
    ) -> None:
        self._dataset, self._known, memory = passes.dataset, known, passes.plan.memory
        names = ["row", "given", "corrected", *self._dataset.schema.roles.values()]
        self._sheet = sheet = Sheet(file, names, memory, encoding)
        self._matcher = matcher = Matcher(sheet, self._dataset, memory)
        # A consensus changes as votes come in, so it proves nothing about a sheet's rows.
        self._given = [] if self._dataset.votes else sheet.find("given")[:1]
        self._marks = (sheet.find("spot_check") or sheet.find("spot check"))[:1]
        self.name, self.n_skipped = sheet.name, 0
        rows = self._read()
        positions = matcher.positions([row.cells[matcher.key] for row in rows]).tolist()
        pairs = list(zip(positions, rows, strict=True))
        if absent := [row for position, row in pairs if position == ABSENT and row.answers]:
            keys = [row.cells[matcher.key] for row in absent]
            raise sheet.error(absent[0].record, matcher.why_absent(keys))
        self.rows = [(position, row) for position, row in pairs if position != ABSENT]
        self._is_anchored = self._check_kept() or matcher.is_by_id
        self.answers = self._answers()
        self.spot_checks = {position for position, row in self.rows if self._is_marked(row.cells)}

    @classmethod
    def all_in(
        cls, paths: Sequence[PathLike], encoding: str | None, passes: Passes, known: KnownLabels
    ) -> list[Self]:
        return [cls(file, encoding, passes, known) for file in find_files(paths)] if paths else []

    def check_given(
        self,
        stored: Mapping[int, Any],
        earlier: Mapping[int, Any],
        answered: Mapping[int, set[Any]],
    ) -> None:
        """`given` must be the row's label or an earlier answer, unless an answer replaced it."""
        known, meanings = self._known, cache(self._known.meanings)

        def is_applied(position: int) -> bool:
            return not all(known.differ(stored[position], a) for a in answered.get(position, ()))

        def refusal(position: int, row: _Row) -> InputError:
            return self._contradiction(row, self._given[0], known.text(stored[position]))

        fitting, misfits = [], []
        for position, row in self.rows if self._given else ():
            if position in stored and (given := row.cells[self._given[0]]).strip():
                values = meanings(given)
                if stored[position] in values or earlier.get(position) in values:
                    fitting += [(position, row, values)] * (position not in earlier)
                elif row.answers and not is_applied(position):
                    raise refusal(position, row)
                else:
                    misfits.append((position, row))
        if not misfits or self._is_anchored or all(map(is_applied, self.answers.keys() & stored)):
            return
        # Some answers may have been applied already, or another reviewer's. Rows in another order
        # can look the same, above all with two classes, so the labels that fit must rule that out.
        any_replaced = any(row.answers for _, row in misfits)
        only_replaced = all(is_applied(position) for position, _ in misfits)
        chance = math.prod(
            known.share(values | answered.get(position, set()) if any_replaced else values)
            for position, row, values in fitting
            if row.answers or only_replaced
        )
        if chance > _CHANCE:
            raise refusal(*misfits[0])

    def _read(self) -> list[_Row]:
        if not (corrected := self._sheet.find("corrected")):
            raise InputError(
                f"{self._sheet.name}: there is no column 'corrected'. Corrections need a header "
                "with row and corrected, as in the audit's file."
            )
        columns = [self._matcher.key, *self._given, *self._matcher.kept.values(), *corrected]
        columns += self._marks
        rows: list[_Row] = []
        record = n_unanswered = 0
        for arrays, _ in self._sheet.batches(columns):
            for texts in zip(*(array.tolist() for array in arrays.values()), strict=True):
                cells = dict(zip(arrays, texts, strict=True))
                answers = [cells[column] for column in corrected if cells[column].strip()]
                n_unanswered += not answers
                self.n_skipped += not (answers or self._is_marked(cells))
                if answers or n_unanswered <= _UNANSWERED_ROWS:
                    rows.append(_Row(record, cells, answers))
                record += 1
        return rows

    def _is_marked(self, cells: Mapping[int, str]) -> bool:
        return any(label_key(cells[column]) not in _UNMARKED for column in self._marks)

    def _answers(self) -> dict[int, Any]:
        chosen: dict[int, tuple[Any, str, int]] = {}
        for position, row in self.rows:
            for cell in row.answers:
                if (value := self._known.stored_value(cell)) is None:
                    raise self._sheet.error(
                        row.record,
                        f"{quoted(cell)} is not one of the labels, which are "
                        f"{listing(map(quoted, self._known.by_text))}. Fix its spelling, or leave "
                        "the cell blank.",
                    )
                first, text, record = chosen.setdefault(position, (value, cell, row.record))
                if first != value:
                    raise self._sheet.error(
                        row.record,
                        f"{self._matcher.title(row.cells[self._matcher.key])} is corrected to "
                        f"{quoted(cell)}, but to {quoted(text)} at {self._sheet.place(record)}. "
                        "Keep one of the two.",
                    )
        return {position: value for position, (value, _, _) in chosen.items()}

    def _check_kept(self) -> bool:
        """Whether a kept column shows that the rows are right, by values that differ among them."""
        positions, is_anchored = np.array([position for position, _ in self.rows], np.int64), False
        kept = {name: self._dataset.kept[name] for name in self._matcher.kept}
        for name, values in replace(self._dataset, kept=kept).kept_at(positions).items():
            column = self._matcher.kept[name]
            for (_, row), value in zip(self.rows, values.tolist(), strict=True):
                if not could_be_copy(row.cells[column], value):
                    raise self._contradiction(row, column, value)
            is_anchored |= len({row.cells[column] for _, row in self.rows} - {""}) > 1
        return is_anchored

    def _contradiction(self, row: _Row, column: int, found: str) -> InputError:
        key, title = row.cells[self._matcher.key], quoted(self._sheet.header[column])
        return self._matcher.contradiction(row.record, key, title, row.cells[column], found)
