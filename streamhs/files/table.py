"""What every file format offers: its columns, and the chosen ones in batches of rows."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from streamhs.model.classes import Label
from streamhs.model.schema import MAX_FEATURES
from streamhs.support.errors import BudgetError, InputError
from streamhs.support.events import Advance
from streamhs.support.sizes import MIB, format_size
from streamhs.support.wording import name_key, quoted

# In order of preference: beside a column named "label", one named "y" is a coordinate.
LABEL_NAMES = ("label", "target", "class", "y")

Locate = Callable[[int], str]
"""Gives the place of a batch's row as a user would look for it: "train.csv, line 12"."""


class Kind(Enum):
    """What a column holds. The values complete the sentence "left out because it holds ..."."""

    NUMBERS = "numbers"
    TEXT = "text or dates"
    DATES = "dates"
    NESTED = "nested values"
    EMPTY = "no numbers"
    ROW_NAMES = "row names"
    SHORTENED = "shortened vectors"


@dataclass(frozen=True)
class Columns:
    """The columns of one file, as its first rows show them."""

    file: str
    kinds: Sequence[Kind]
    header: Sequence[str] | None = None
    """An empty string stands for a column that the header does not name."""
    label: int | None = None
    """Where the label is, in a format that says so."""
    declared: bool = False
    """Whether the file states the kinds, so that later rows cannot change them."""
    vectors: Mapping[int, int] = field(default_factory=dict)
    """The length of each column of vectors, until those are expanded."""
    places: Sequence[int] | None = None
    """Each column's position as a user counts them, where the items of a vector share one."""
    categorical: Collection[int] = ()
    """Columns of numbers that look like categories, such as codes of which some have letters."""
    is_frame: bool = False
    """A frame that comes with its y holds features only, whatever their names."""

    def __post_init__(self) -> None:
        check_width(self.file, len(self.kinds))

    def __len__(self) -> int:
        return len(self.kinds)

    @cached_property
    def names(self) -> list[str] | None:
        """A distinct name for each column, with gaps and repeats named as pandas names them."""
        if self.header is None:
            return None
        repeats: Counter[str] = Counter()
        names: dict[str, None] = {}
        written = set(self.header)
        for position, cell in enumerate(self.header):
            name = stem = cell or f"Unnamed: {position}"
            while name in names or (name != cell and name in written):
                repeats[stem] += 1
                name = f"{stem}.{repeats[stem]}"
            names[name] = None
        return list(names)

    def find(self, name: str) -> int | None:
        """The column with this name, or else the only one that differs in case or spacing."""
        exact, loose = self._positions
        return exact.get(name, loose.get(name_key(name)))

    def place(self, position: int) -> int:
        return self.places[position] if self.places else position

    def at(self, place: int) -> range:
        """The columns at a position that a user gave, which is negative from the end."""
        places = self.places or range(len(self))
        place += places[-1] + 1 if place < 0 else 0
        return range(bisect_left(places, place), bisect_right(places, place))

    def identity(self, position: int) -> str:
        """What the same column is called in another file of the same table."""
        return name_key(self.names[position]) if self.names else str(self.place(position))

    def title(self, position: int) -> str:
        if self.names and self.header and self.header[position]:
            return f"column {quoted(self.names[position])}"
        return f"column {self.place(position)} (counting from 0)"

    @cached_property
    def _positions(self) -> tuple[dict[str, int], dict[str, int | None]]:
        exact = {name: position for position, name in enumerate(self.names or ())}
        loose: dict[str, int | None] = {}
        for name, position in exact.items():
            key = name_key(name)
            loose[key] = None if key in loose else position
        return exact, loose


@dataclass(frozen=True)
class Selection:
    """The columns to read, by position."""

    features: Sequence[int]
    label: int | None
    watched: Sequence[int] = ()
    """Columns left out because the first rows hold no numbers, though later rows may."""
    label_is_guess: bool = False
    """Whether the label was guessed from its position alone, and so might be a feature."""
    weight: int | None = None
    cells: Sequence[int] = ()
    """Columns that are wanted as they are, and not as numbers."""
    encoded: Mapping[int, str] = field(default_factory=dict)
    """The features that are not numbers, each with its kind of encoding, or "auto"."""
    kept: Sequence[int] = ()


@dataclass(frozen=True)
class LabelCells:
    """The labels of a batch: row `i` has `distinct[codes[i]]`, which is None where missing."""

    distinct: Sequence[Label | None]
    codes: NDArray[Any]

    @property
    def present(self) -> NDArray[np.bool_]:
        return np.array([label is not None for label in self.distinct]).take(self.codes)


@dataclass(frozen=True)
class Batch:
    """Consecutive rows, on their way from a file to a store or a model."""

    features: Any
    """Rows by features, with NaN where a value is missing: an array, or a sound SciPy CSR."""
    labels: LabelCells | None
    locate: Locate = str
    weights: NDArray[np.float64] | None = None
    cells: Mapping[int, Any] = field(default_factory=dict)
    """An Arrow array for each position in `Selection.cells`."""
    kept: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """The text of each kept column, by its name."""
    numbers: NDArray[Any] = field(default_factory=lambda: np.empty(0, int))
    """Once it is screened: the user's own row numbers."""
    missing: NDArray[np.bool_] | None = None
    """Once it is screened: the values that are still to be filled, if any are."""

    @property
    def n_rows(self) -> int:
        return int(self.features.shape[0])


def values_of(features: Any) -> NDArray[Any]:
    """All the values of dense rows, or the stored ones of sparse rows."""
    return features if isinstance(features, np.ndarray) else np.asarray(features.data)


class Table(Protocol):
    """One file, opened."""

    @property
    def columns(self) -> Columns: ...

    def batches(self, selection: Selection, advance: Advance) -> Generator[Batch]:
        """Read the file from its start, reporting the stored bytes that are done."""


class StartAgainError(Exception):
    """The files must be read again, with the dtype, the means or the columns just found."""


class LateNumbersError(StartAgainError):
    """A watched column holds numbers after all, so the files must be read again."""

    def __init__(self, identity: str) -> None:
        self.identity = identity


def name_of(files: Sequence[Any]) -> str:
    return str(files[0].name) + (f" and {len(files) - 1:,} more" if files[1:] else "")


def is_saved_index(name: str) -> bool:
    """Whether pandas gave this name to row numbers that were saved and read back."""
    return re.fullmatch(r"Unnamed: 0(\.[0-9]+)*", name) is not None


def batch_rows(n_columns: int, memory: int) -> int:
    """Rows in a batch of float64, leaving room for the copies made on the way to the store."""
    # A row's label, number and masks cost as much as a few features.
    return max(1, min(8 * MIB, memory // 64) // (8 * (n_columns + 4)))


def check_budget(file: str, n_columns: int, column_bytes: int, memory: int) -> None:
    """Refuse a table whose width alone, at `column_bytes` a column, would exceed `memory`."""
    if n_columns * column_bytes > memory:
        raise BudgetError(
            f"{file} has {n_columns:,} columns, which take {format_size(n_columns * column_bytes)} "
            f"to read, and memory is {format_size(memory)}. Raise --memory."
        )


def locate_row(file: str, start: int, row: int) -> str:
    """The place of a row in a format that has no lines."""
    return f"{file}, row {start + row}"


def check_width(file: str, n_columns: int) -> None:
    if n_columns > MAX_FEATURES + 1:
        raise InputError(
            f"{file} has {n_columns:,} columns, and the limit is {MAX_FEATURES:,} features. "
            "Select or hash the features first."
        )
