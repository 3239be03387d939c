"""Reads LIBSVM: `label index:value ...`, where an absent index means 0."""

import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamhs.files.table import (
    Batch,
    Columns,
    Kind,
    Selection,
    batch_rows,
    check_width,
)
from streamhs.files.text.cells import encode_labels, parse_column
from streamhs.files.text.lines import TextFile, TextPiece
from streamhs.model.schema import MAX_SPARSE_FEATURES
from streamhs.support.errors import InputError
from streamhs.support.events import Advance
from streamhs.support.wording import counted, quoted

_LABEL = re.compile(r"[^:,;|]+|\d+(,\d+)+")
_PAIR = re.compile(r"(-?\d+|qid):[^:,;|]+")
_TRIAL_LINES = 50


@dataclass(frozen=True)
class IndexRange:
    """The indexes that stand for features."""

    base: int
    n_features: int
    size: tuple[int, int] = (0, 0)
    """The rows and the values, where they were counted."""

    @classmethod
    def covering(cls, ranges: Sequence["IndexRange"]) -> "IndexRange":
        base, end = min(r.base for r in ranges), max(r.base + r.n_features for r in ranges)
        n_rows, n_values = map(sum, zip(*(r.size for r in ranges), strict=True))
        return cls(base, end - base, (n_rows, n_values))


def is_libsvm(sample: Sequence[str]) -> bool:
    """Whether most of what follows the labels in these lines is `index:value`."""
    lines = (line.partition("#")[0].split(maxsplit=_TRIAL_LINES)[:_TRIAL_LINES] for line in sample)
    n_pairs = n_others = 0
    for first, *rest in islice(filter(None, lines), _TRIAL_LINES):
        tokens = rest if _LABEL.fullmatch(first) else [first, *rest]
        n_good = sum(_PAIR.fullmatch(token) is not None for token in tokens)
        n_pairs, n_others = n_pairs + n_good, n_others + len(tokens) - n_good
    return n_pairs > 2 * n_others


def scan_indexes(files: Sequence[TextFile], advance: Advance) -> IndexRange:
    """Indexes start at 1 unless some line uses 0."""
    lowest, highest, n_rows, n_values = 1, 0, 0, 0
    for file in files:
        for rows in _parsed_pieces(file, advance):
            lowest = int(rows.indexes.min(initial=lowest))
            highest = int(rows.indexes.max(initial=highest))
            n_rows, n_values = n_rows + len(rows.labels), n_values + len(rows.indexes)
    return IndexRange(lowest, highest - lowest + 1, (n_rows, n_values))


class LibsvmTable:
    """The features in order, and then the label."""

    has_labels = True

    def __init__(self, file: TextFile, indexes: IndexRange) -> None:
        self._file, self._indexes, self.n_columns = file, indexes, indexes.n_features

    @cached_property
    def columns(self) -> Columns:
        check_width(self._file.name, self.n_columns + 1)
        kinds = [Kind.NUMBERS] * (self.n_columns + 1)
        return Columns(self._file.name, kinds, label=self.n_columns)

    def sparse_batches(self, labels: bool, advance: Advance) -> Generator[Batch]:
        for rows in _parsed_pieces(self._file, advance):
            matrix = rows.matrix(self._indexes)
            if labels:
                rows.check_single_labels()
            if len(rows.labels):
                yield Batch(matrix, encode_labels(rows.labels) if labels else None, rows.locate)

    def batches(self, selection: Selection, advance: Advance) -> Generator[Batch]:
        is_whole = len(selection.features) == self.n_columns
        chosen = slice(None) if is_whole else selection.features
        step = batch_rows(self.n_columns, self._file.memory)
        for rows in _parsed_pieces(self._file, advance):
            matrix = rows.matrix(self._indexes)
            if selection.label is not None:
                rows.check_single_labels()
            for start in range(0, len(rows.labels), step):
                labels = rows.labels.slice(start, step)
                yield Batch(
                    matrix[start : start + step].toarray()[:, chosen],
                    None if selection.label is None else encode_labels(labels),
                    partial(rows.locate, start=start),
                )


class _SparseRows:
    """The lines of a piece, split into labels and pairs."""

    def __init__(self, file: str, piece: TextPiece) -> None:
        self._file = file
        lines = pa.array(piece.lines(), pa.string())
        if b"#" in piece.text or b"qid:" in piece.text:
            lines = pc.replace_substring_regex(lines, r"#.*|\sqid:\d+", "")
        lines = pc.ascii_trim_whitespace(lines)
        filled = pc.not_equal(lines, "")
        self._line_of_row = piece.first_line + np.flatnonzero(filled.to_numpy(False))
        words = pc.ascii_split_whitespace(lines.filter(filled))
        # Lines to be predicted may start with their first pair.
        first_words = pc.list_element(words, 0)
        unlabelled = pc.match_substring(first_words, ":")
        self.labels: pa.Array = pc.if_else(unlabelled, None, first_words)
        is_pair = np.ones(len(words.flatten()), bool)
        is_pair[words.offsets.to_numpy()[:-1]] = unlabelled.to_numpy(False)
        self._pairs = words.flatten().filter(is_pair)
        self.row_of_pair: NDArray[Any] = pc.list_parent_indices(words).to_numpy()[is_pair]
        self._halves = pc.split_pattern(self._pairs, ":", max_splits=1)
        self.indexes = self._parse_indexes()

    def locate(self, row: int, start: int = 0) -> str:
        return f"{self._file}, line {self._line_of_row[start + row]}"

    def check_single_labels(self) -> None:
        row = pc.index(pc.match_substring(self.labels, ","), True).as_py()
        if row >= 0:
            raise InputError(
                f"{self.locate(row)}: {quoted(self.labels[row].as_py())} is a list of labels, and "
                "rows with several labels are not supported. Give each row one label, such as 1 "
                "or 0 for whether it has the class of interest."
            )

    def matrix(self, known: IndexRange) -> Any:
        """As SciPy's CSR, in which the values of a repeated index add up."""
        from scipy.sparse import csr_array

        starts = np.searchsorted(self.row_of_pair, np.arange(len(self.labels) + 1))
        positions, shape = self._positions(known), (len(self.labels), known.n_features)
        return csr_array((self._values(), positions, starts), shape)

    def _values(self) -> NDArray[np.float64]:
        texts = pc.list_element(self._halves, 1)
        return parse_column(texts, lambda i: f"{self._locate_pair(i)}, index {self.indexes[i]}")

    def _positions(self, known: IndexRange) -> NDArray[np.int64]:
        """The feature that each pair sets, from 0."""
        positions = self.indexes - known.base
        last = known.base + known.n_features - 1
        self._refuse(
            (positions < 0) | (positions >= known.n_features),
            f"is outside the model's {counted(known.n_features, 'feature')}, which have the "
            f"indexes {known.base} to {last}. Number the features as they were in training.",
        )
        return positions

    def _parse_indexes(self) -> NDArray[np.int64]:
        texts = pc.list_element(self._halves, 0)
        has_value = pc.equal(pc.list_value_length(self._halves), 2)
        well_formed = pc.and_(has_value, pc.ascii_is_decimal(texts))
        self._refuse(~well_formed.to_numpy(False), "is not index:value. Fix the line.")
        # Parsed as floats, so that an index of any length cannot overflow.
        indexes = texts.cast(pa.float64()).to_numpy()
        self._refuse(
            indexes > MAX_SPARSE_FEATURES,
            f"is beyond the limit of {MAX_SPARSE_FEATURES:,} features. "
            "Select or hash the features first.",
        )
        return np.asarray(indexes, np.int64)

    def _refuse(self, faults: NDArray[np.bool_], complaint: str) -> None:
        if faults.any():
            pair = int(faults.argmax())
            text = quoted(self._pairs[pair].as_py())
            raise InputError(f"{self._locate_pair(pair)}: {text} {complaint}")

    def _locate_pair(self, pair: int) -> str:
        return self.locate(int(self.row_of_pair[pair]))


def _parsed_pieces(file: TextFile, advance: Advance) -> Iterator[_SparseRows]:
    with closing(file.pieces(advance)) as pieces:
        for piece in pieces:
            yield _SparseRows(file.name, piece)
