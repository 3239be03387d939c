"""A column that names each row's group, such as its customer or its patient."""

from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

import numpy as np

from streamhs.data.dataset import Dataset
from streamhs.data.reader import Reader
from streamhs.data.row_finding import id_key
from streamhs.support.errors import InputError
from streamhs.support.types import Array


@dataclass(frozen=True)
class RoleColumn:
    """The values that `--group` or `--time` names."""

    reader: Reader
    title: str
    """As the start of a message."""

    def refusal(self, dataset: Dataset, position: int, fault: str) -> InputError:
        row = dataset.row_numbers(np.array([position]))[0]
        return InputError(
            f"{self.title} {fault} in row {row}.{dataset.store_with(row)} Give every row a "
            "value, or leave such rows out."
        )


class BadValueError(Exception):
    """Its arguments are an index among some values, and the fault, such as "is empty"."""


def distinct(values: Array) -> tuple[list[Any], Array]:
    """Each value once, and each row's index among those. Text is slow to sort."""
    places: dict[Any, int] = {}
    index = [places.setdefault(value, len(places)) for value in values.tolist()]
    return list(places), np.array(index, np.intp)


def group_keys(values: Array) -> Array:
    """An int64 for each value. The groups 12, 12.0 and "12" are one."""
    names, index = distinct(values)
    texts = ["" if _is_missing(name) else id_key(str(name)) for name in names]
    if "" in texts:
        raise BadValueError(int(np.argmax(index == texts.index(""))), "is empty")
    digests = (blake2b(text.encode(errors="replace"), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<i8")[index]


def _is_missing(value: Any) -> bool:
    # NaN and NaT differ from themselves, and pandas' NA gives no answer at all.
    return value is None or str(value == value) != "True"
