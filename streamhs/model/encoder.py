"""Which feature each category or word of a table stands for. Stores and models both carry it."""

from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from streamhs.model.classes import code_text
from streamhs.support.types import Array
from streamhs.support.wording import name_key

HASHED_NAME = "(hashed)"

Count = Annotated[int, Meta(ge=0, le=2**24)]


@dataclass(frozen=True)
class EncodedColumn:
    index: Count
    """Its place among the encoder's inputs."""
    kind: Literal["category", "text"]
    terms: list[str]
    """The categories, or the words and word pairs, that have a feature of their own."""
    is_hashed: bool
    """Whether it had more terms than those. If not, other terms count for nothing."""
    idf: list[Annotated[float, Meta(gt=0, lt=1e30)]]
    """For text: each term's inverse document frequency, and then one for all hashed terms."""

    @cached_property
    def numbers(self) -> dict[str, int]:
        """Each term's place, by its `term_key`."""
        return {term_key(term, self.kind): number for number, term in enumerate(self.terms)}

    @cached_property
    def idf_array(self) -> Array:
        return np.array(self.idf)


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
        return self.n_numbers + sum(len(column.terms) for column in self.columns) + self.n_hashed

    def input_name(self, index: int) -> str:
        return self.input_names[index] if self.input_names else f"x{index}"

    @cached_property
    def feature_names(self) -> list[str]:
        encoded = {column.index for column in self.columns}
        names = [self.input_name(i) for i in range(self.n_inputs) if i not in encoded]
        for column in self.columns:
            names += [f"{self.input_name(column.index)}={term}" for term in column.terms]
        names += repeat(HASHED_NAME, self.n_hashed)
        return names

    def __post_init__(self) -> None:
        indexes = [column.index for column in self.columns]
        faults = {
            "input_names": len(self.input_names or range(self.n_inputs)) != self.n_inputs,
            "columns.index": indexes != sorted({i for i in indexes if i < self.n_inputs}),
            "columns.idf": any(
                len(column.idf) != (len(column.terms) + 1 if column.kind == "text" else 0)
                for column in self.columns
            ),
            "columns": not self.columns,
            "n_hashed": any(column.is_hashed for column in self.columns) != (self.n_hashed > 0),
        }
        for name in filter(faults.__getitem__, faults):
            raise ValueError(f"`schema.encoder.{name}` disagrees with the rest of the encoder")


def term_key(term: str, kind: str) -> str:
    """Categories that differ only in case or spacing are one, as labels are."""
    return name_key(code_text(term)) if kind == "category" else term
