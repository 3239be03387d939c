"""Which feature each category or word of a table stands for. Stores and models both carry it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, count, repeat
from typing import Annotated, Literal, Self

import numpy as np
from crc32c import crc32c
from msgspec import Meta

from streamhs.model.terms import term_keys
from streamhs.support.types import Array

HASHED_NAME = "(hashed)"
TEXT_KINDS = "text", "subwords"
# A reader of format 2 knows no others.
FORMAT_2_KINDS = "category", "text"

Count = Annotated[int, Meta(ge=0, le=2**24)]


@dataclass(frozen=True)
class EncodedColumn:
    index: Count
    """Its place among the encoder's inputs."""
    kind: Literal["category", "text", "date", "subwords"]
    terms: list[str]
    """The categories, parts of a date, words and so on that have a feature of their own."""
    is_hashed: bool
    """Whether it had more terms than those. If not, other terms count for nothing."""
    idf: list[Annotated[float, Meta(gt=0, lt=1e30)]]
    """For text: each term's inverse document frequency, and then one for all hashed terms."""
    day_first: bool | None = None
    """For dates such as 4/7/2024: their order, if training had some that showed it."""

    @property
    def keys(self) -> list[str]:
        return term_keys(self.terms, self.kind)

    @cached_property
    def numbers(self) -> dict[str, int]:
        """Each term's place, by its key."""
        return dict(zip(self.keys, count()))

    @cached_property
    def idf_array(self) -> Array:
        return np.array(self.idf)

    @property
    def is_weighted(self) -> bool:
        """Whether its features are TF-IDF weights, which make a vector of length 1 in each row."""
        return bool(self.idf)

    def grown(self, terms: list[str], is_hashed: bool) -> Self:
        """With these terms too. Known ones keep their idf, and a new one counts as rare.

        A column that hashes gets no more terms, since one that earlier rows hashed must stay so.
        """
        if self.is_hashed:
            return self
        new = dict(zip(term_keys(terms, self.kind), terms, strict=True))
        terms = sorted([*self.terms, *(new[key] for key in new.keys() - self.numbers.keys())])
        known = dict(zip(self.terms, self.idf, strict=False))
        idf = [known.get(term, self.idf[-1]) for term in terms] if self.is_weighted else []
        return replace(self, terms=terms, is_hashed=is_hashed, idf=idf + self.idf[-1:])


@dataclass(frozen=True)
class Encoder:
    """The features are the numeric inputs, then each column's terms, then the hashed ones."""

    n_inputs: Annotated[int, Meta(ge=1, le=2**21)]
    """The columns that are read, numeric or not."""
    input_names: list[str] | None
    columns: list[EncodedColumn]
    n_hashed: Count

    @property
    def n_numbers(self) -> int:
        return self.n_inputs - len(self.columns)

    @property
    def n_features(self) -> int:
        return self.starts[-1] + self.n_hashed

    @cached_property
    def starts(self) -> list[int]:
        """The first feature of each encoded column, and then the first hashed one."""
        return list(accumulate((len(c.terms) for c in self.columns), initial=self.n_numbers))

    @property
    def numeric_inputs(self) -> Array:
        return np.delete(np.arange(self.n_inputs), [column.index for column in self.columns])

    def hashed_features(self, column: EncodedColumn, keys: Iterable[str]) -> Array:
        """The feature of each term that has none of its own, by the CRC-32C of `column=key`."""
        start = crc32c(f"{self.input_name(column.index)}=".encode())
        hashes = np.fromiter(map(crc32c, map(str.encode, keys), repeat(start)), np.int64)
        return self.starts[-1] + hashes % self.n_hashed

    def input_name(self, index: int) -> str:
        return self.input_names[index] if self.input_names else f"x{index}"

    @cached_property
    def feature_names(self) -> list[str]:
        names = [self.input_name(index) for index in self.numeric_inputs.tolist()]
        for column in self.columns:
            names += map(f"{self.input_name(column.index)}=".__add__, column.terms)
        names += repeat(HASHED_NAME, self.n_hashed)
        return names

    def __post_init__(self) -> None:
        indexes = [column.index for column in self.columns]
        faults = {
            "input_names": len(self.input_names or range(self.n_inputs)) != self.n_inputs,
            "columns.index": indexes != sorted({i for i in indexes if i < self.n_inputs}),
            "columns.idf": any(
                len(column.idf) != (len(column.terms) + 1 if column.kind in TEXT_KINDS else 0)
                for column in self.columns
            ),
            "columns": not self.columns,
            "n_hashed": any(column.is_hashed for column in self.columns) != (self.n_hashed > 0),
        }
        for name in filter(faults.__getitem__, faults):
            raise ValueError(f"`schema.encoder.{name}` disagrees with the rest of the encoder")


def looked_up(keys: Iterable[str], numbers: dict[str, int]) -> Array:
    """Each key's number, or −1."""
    return np.fromiter(map(numbers.get, keys, repeat(-1)), np.int32)
