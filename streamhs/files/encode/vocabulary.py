"""Learns the terms of a column as its rows go by, in bounded memory."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamhs.files.encode.terms import count_terms
from streamhs.model.dates import all_date_parts, shown_day_first
from streamhs.model.encoder import EncodedColumn, looked_up
from streamhs.model.terms import category, term_keys
from streamhs.support.types import Array
from streamhs.support.wording import counted

# "auto" judges a column from this many values.
_SAMPLE_VALUES = 200
# Fewer values than this may all differ by chance.
_FEW_VALUES = 20
# These scripts put no spaces between words, and nor do emoji.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{So}]"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE_OR_TIME = re.compile(
    rf"""( ( \d{{4}} [-/.] \d\d? [-/.] \d\d? | \d\d? [-/.] \d\d? [-/.] \d{{4}}
           | \d\d? / \d\d? / \d\d
           | (\d\d? [-\s] {_MONTH} | {_MONTH} \s \d\d?) ,? [-\s] \d{{2,4}} ) (,?[T\s] | $) )?
         (\d\d? : \d\d [-+:.\d\s]* (am|pm|z|utc)?)?""",
    re.VERBOSE | re.IGNORECASE,
)


class Vocabulary:
    """The first `limit` terms get a feature each. Common ones come early, and so get one."""

    def __init__(self, kind: str, limit: int, known: Sequence[str] = ()) -> None:
        self._is_stated, self._kind, self._limit = kind != "auto", kind, limit
        self._waiting: list[tuple[pa.Array, Array]] = []
        self._terms = list(known)
        self._numbers = {key: number for number, key in enumerate(term_keys(self._terms, kind))}
        self._weight_by_term = np.zeros(limit)
        self._weight = 0.0
        self._n_known = self.n_hashed = 0
        """How often a row had a term of the vocabulary, and how often another."""

    def observe(self, cells: pa.Array, weights: Array) -> None:
        if self._kind != "auto":
            self._count(cells, weights)
            return
        is_filled = np.array([bool(cell and category(cell)) for cell in cells.tolist()], bool)
        if is_filled.any():
            self._waiting.append((cells.filter(is_filled), weights[is_filled]))
        if sum(len(cells) for cells, _ in self._waiting) >= _SAMPLE_VALUES:
            self._decide()

    def why_left_out(self) -> str | None:
        """Called once every row has been observed."""
        if self._waiting:
            self._decide()
        if self._kind == "dates":
            return "dates or times"
        if not self._numbers:
            return "no values"
        is_rare = _FEW_VALUES < self._n_known < 2 * len(self._numbers)
        if self._kind == "category" and is_rare and not self._is_stated:
            return "values that seldom repeat, as ids do"
        return None

    def column(self, index: int) -> EncodedColumn:
        order = sorted(range(len(self._terms)), key=self._terms.__getitem__)
        terms, is_hashed = [self._terms[number] for number in order], self.n_hashed > 0
        if self._kind == "category":
            return EncodedColumn(index, "category", terms, is_hashed, [])
        kind: Any = self._kind
        weights = self._weight_by_term[order]
        idf = 1 + np.log((1 + self._weight) / (1 + weights))
        # Most terms of the vocabulary are there by chance, and are as rare as the hashed ones.
        idf = np.append(idf, np.median(idf)).round(3)
        return EncodedColumn(index, kind, terms, is_hashed, idf.tolist())

    def added_to(self, known: EncodedColumn) -> EncodedColumn:
        return known.grown(self._terms, self.n_hashed > 0)

    def __str__(self) -> str:
        size = len(self._numbers)
        what = f"text, with {counted(size, 'word or pair', 'words and pairs')}"
        if self._kind == "category":
            what = counted(size, "category", "categories")
        elif self._kind == "subwords":
            what = f"text, with {size:,} words, pairs and subwords"
        return what + (" and more that are hashed" if self.n_hashed else "")

    def _decide(self) -> None:
        waiting, self._waiting = self._waiting, []
        sample = pa.concat_arrays([cells for cells, _ in waiting])[:_SAMPLE_VALUES]
        self._kind = _kind_of(sample)
        for cells, weights in waiting:
            self._count(cells, weights)

    def _count(self, cells: pa.Array, weights: Array) -> None:
        for rows, terms, counts in count_terms(cells, self._kind) if self._kind != "dates" else ():
            numbers = self._numbers_of(terms)[counts.indices]
            n_terms, is_known = np.diff(counts.indptr), numbers >= 0
            entry_weights = np.repeat(weights[rows], n_terms)
            np.add.at(self._weight_by_term, numbers[is_known], entry_weights[is_known])
            self._weight += weights[rows][n_terms > 0].sum()
            self._n_known += int(is_known.sum())
            self.n_hashed += int((~is_known).sum())

    def _numbers_of(self, terms: list[str]) -> Array:
        keys = term_keys(terms, self._kind)
        for term, key in zip(terms, keys, strict=True):
            if len(self._terms) == self._limit:
                break
            if key not in self._numbers:
                self._numbers[key] = len(self._terms)
                self._terms.append(term)
        return looked_up(keys, self._numbers)


class Calendar:
    """The vocabulary of dates is fixed. All that they must show is whether the day comes first."""

    n_hashed = 0

    def __init__(self, day_first: bool | None = None) -> None:
        self._day_first, self._has_values = day_first, False

    def observe(self, cells: pa.Array, weights: Array) -> None:
        self._has_values = self._has_values or any(map(category, cells.drop_null().tolist()))
        if self._day_first is None:
            # Only those that start with a short number could show it, or with a weekday's name.
            short = cells.filter(pc.match_substring_regex(cells, r"^\D*\d\d?[-/]")).unique()
            shown = (shown_day_first(cell) for cell in short.tolist())
            self._day_first = next((order for order in shown if order is not None), None)

    def why_left_out(self) -> str | None:
        return None if self._has_values else "no values"

    def column(self, index: int) -> EncodedColumn:
        return EncodedColumn(index, "date", all_date_parts(), False, [], self._day_first)

    def added_to(self, known: EncodedColumn) -> EncodedColumn:
        return replace(known, day_first=self._day_first)

    def __str__(self) -> str:
        order = {None: "", True: ", with the day first", False: ", with the month first"}
        return f"the month, day, weekday and hour of a date{order[self._day_first]}"


def vocabulary_for(kind: str, limit: int, known: EncodedColumn | None) -> Vocabulary | Calendar:
    """For a column, which may carry on from one that is `known`."""
    if known is None:
        return Calendar() if kind == "date" else Vocabulary(kind, limit)
    if known.kind == "date":
        return Calendar(known.day_first)
    # A term that earlier rows hashed must stay hashed.
    room = len(known.terms) if known.is_hashed else max(limit, len(known.terms))
    return Vocabulary(known.kind, room, known.terms)


def _kind_of(sample: pa.Array) -> str:
    values = [value.strip() for value in sample.tolist()]
    if 2 * sum(_DATE_OR_TIME.fullmatch(value) is not None for value in values) > len(values):
        return "dates"
    # Two characters of an unspaced script make about one word.
    n_words = np.mean([len(value.split()) for value in values])
    n_words += pc.mean(pc.count_substring_regex(sample, _UNSPACED)).as_py() / 2
    varies = len(values) > _FEW_VALUES and 2 * len(set(values)) > len(values)
    return "text" if n_words >= (2 if varies else 5) else "category"
