"""The terms of a column of text, a slice at a time."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamhs.model.terms import terms_of
from streamhs.support.types import Array

# Terms take about 50 times the bytes of their text while they are counted.
_SLICE_BYTES = 2**16


class Slice(NamedTuple):
    rows: slice
    distinct: list[str | None]
    """Their cells, in the order that they first appear."""
    places: Array
    """Each row's place among those."""


class TermCounts(NamedTuple):
    rows: slice
    terms: list[str]
    """In the order that they first appear."""
    counts: Any
    """A CSR matrix of those rows by those terms."""


def slices(cells: pa.Array) -> Iterator[Slice]:
    ends = np.cumsum(pc.binary_length(cells).fill_null(0).to_numpy())
    start = 0
    while start < len(cells):
        stop = int(np.searchsorted(ends, ends[start] + _SLICE_BYTES, side="right"))
        coded = cells[start:stop].dictionary_encode(null_encoding="encode")
        yield Slice(slice(start, stop), coded.dictionary.tolist(), coded.indices.to_numpy())
        start = stop


def count_terms(cells: pa.Array, kind: str) -> Iterator[TermCounts]:
    from scipy.sparse import csr_array  # Slow to import, and most tables never need it.

    for rows, distinct, places in slices(cells):
        terms = [terms_of(cell, kind) for cell in distinct]
        coded = pa.array(list(chain.from_iterable(terms)), pa.string()).dictionary_encode()
        owners = np.repeat(np.arange(len(terms), dtype=np.int32), list(map(len, terms)))
        entries = np.ones(len(owners)), (owners, coded.indices.to_numpy())
        counts = csr_array(entries, (len(terms), len(coded.dictionary)))
        yield TermCounts(rows, coded.dictionary.tolist(), counts[places])
