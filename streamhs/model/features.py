"""Applies an encoder: a category becomes a 1, and a text a TF-IDF vector of length 1."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, compress

import numpy as np

from streamhs.model.encoder import Encoder, looked_up
from streamhs.model.light.scores import SparseRows
from streamhs.model.terms import term_keys, terms_of
from streamhs.support.errors import InputError
from streamhs.support.wording import quoted


def cell_features(
    encoder: Encoder, which: int, cells: Sequence[str | None]
) -> tuple[SparseRows, list[str]]:
    """The features of some cells of `encoder.columns[which]`, and the terms that have none."""
    column = encoder.columns[which]
    try:
        counts = [Counter(terms_of(cell, column.kind, column.day_first)) for cell in cells]
    except InputError as error:
        raise InputError(f"Column {quoted(encoder.input_name(column.index))}: {error}") from None
    rows = np.repeat(np.arange(len(cells)), np.fromiter(map(len, counts), np.intp))
    terms = list(chain.from_iterable(counts))
    keys = term_keys(terms, column.kind)
    numbers = looked_up(keys, column.numbers)
    indices, is_other = numbers + encoder.starts[which], numbers < 0
    values, unseen = np.fromiter(chain.from_iterable(map(Counter.values, counts)), float), []
    if column.is_hashed:
        indices[is_other] = encoder.hashed_features(column, compress(keys, is_other.tolist()))
    elif is_other.any():
        unseen = list(compress(terms, is_other.tolist()))
        rows, numbers, indices, values = (a[~is_other] for a in (rows, numbers, indices, values))
    if column.is_weighted:  # The number −1 of a hashed term picks the last idf, which is theirs.
        values = (1 + np.log(values)) * column.idf_array[numbers]
        values /= np.sqrt(np.bincount(rows, values**2))[rows]
    return SparseRows(np.searchsorted(rows, np.arange(len(cells) + 1)), indices, values), unseen
