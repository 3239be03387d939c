"""Joins the vocabularies of Datasets whose categories and text were encoded apart."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamhs.data.dataset import Dataset
from streamhs.model.encoder import EncodedColumn, Encoder, term_key
from streamhs.support.errors import InputError
from streamhs.support.types import Array
from streamhs.support.wording import listing, quoted


def joined_encoder(parts: Sequence[Dataset]) -> Encoder:
    """One that has every part's terms, and gives each part's rows the features that they have."""
    guide = next(part for part in parts if part.schema.encoder)
    encoder = guide.schema.encoder
    assert encoder is not None
    for part in parts:
        own, other = _inputs(part), _inputs(guide)
        if differing := sorted({name for name, _ in own.items() ^ other.items()}):
            raise InputError(
                f"{part.name} and {guide.name} do not use these columns alike: "
                f"{listing(map(quoted, differing))}. Ingest them with the same options."
            )
        try:
            encoder = _union(encoder, part.schema.encoder or encoder)
        except ValueError as cause:
            raise InputError(
                f"{part.name} and {guide.name} were encoded from different rows, and {cause}. "
                "Ingest their files into one store, with --append if they come one by one."
            ) from None
    return encoder


def order_of_terms(own: Encoder, shared: Encoder) -> Array | None:
    """Which of its own features each shared one is, or −1. None if they are the same."""
    if own.feature_names == shared.feature_names:
        return None
    index = {key: j for j, key in enumerate(_keys(own))}
    return np.array([index.get(key, -1) for key in _keys(shared)])


def _keys(encoder: Encoder) -> list[object]:
    """What each feature stands for, however its category is spelled."""
    keys: list[object] = [*encoder.feature_names[: encoder.n_numbers]]
    for column in encoder.columns:
        keys += ((encoder.input_name(column.index), key) for key in _spellings(column))
    return [*keys, *range(encoder.n_hashed)]


def _spellings(column: EncodedColumn) -> dict[str, str]:
    return {term_key(term, column.kind): term for term in column.terms}


def _inputs(part: Dataset) -> dict[str, str]:
    """How each column of the table is used."""
    if (encoder := part.schema.encoder) is None:
        return dict.fromkeys(part.schema.feature_names or (), "number")
    kinds = {column.index: column.kind for column in encoder.columns}
    return {encoder.input_name(i): kinds.get(i, "number") for i in range(encoder.n_inputs)}


def _union(first: Encoder, second: Encoder) -> Encoder:
    if len({first.n_hashed, second.n_hashed} - {0}) > 1:
        raise ValueError("they hash terms to different features")
    theirs = {second.input_name(column.index): column for column in second.columns}
    names = (first.input_name(column.index) for column in first.columns)
    columns = [
        _union_of_terms(name, column, theirs[name])
        for name, column in zip(names, first.columns, strict=True)
    ]
    return replace(first, columns=columns, n_hashed=first.n_hashed or second.n_hashed)


def _union_of_terms(name: str, first: EncodedColumn, second: EncodedColumn) -> EncodedColumn:
    terms = sorted((_spellings(second) | _spellings(first)).values())
    if any(column.is_hashed and len(column.terms) < len(terms) for column in (first, second)):
        raise ValueError(f"one hashes terms of {quoted(name)} that the other names")
    ours, theirs = (dict(zip(c.terms, c.idf, strict=False)) for c in (first, second))
    differs = any(theirs.get(term, idf) != idf for term, idf in ours.items())
    if differs or first.idf[-1:] != second.idf[-1:]:
        raise ValueError(f"they weigh the words of {quoted(name)} differently")
    shared = ours | theirs
    idf = [shared[term] for term in terms] + first.idf[-1:] if first.kind == "text" else []
    return replace(first, terms=terms, is_hashed=first.is_hashed or second.is_hashed, idf=idf)
