"""Turns the features of one schema into those of another, as if the table were encoded again."""

from dataclasses import dataclass
from itertools import compress
from typing import Self

import numpy as np

from streamhs.kernels.csr import CsrMatrix, places_of
from streamhs.model.alignment import LACKING_REMEDY, MODEL, OnLacking
from streamhs.model.encoder import EncodedColumn, Encoder, looked_up
from streamhs.model.schema import Schema
from streamhs.support.errors import InputError
from streamhs.support.types import Array
from streamhs.support.wording import counted, listing, quoted


@dataclass(frozen=True)
class Translation:
    sources: Array
    """For each wanted feature: the stored one, or −1 for a term that no row has."""
    targets: Array
    """For each stored feature: the wanted one, or −1. Hashed terms may share one."""
    factors: Array
    """For each stored feature: the wanted idf over the stored one. Empty if no weight changes."""
    texts: Array
    """For each stored feature: its text, from 1, if that must be brought to length 1 again."""
    filled: Array
    """The wanted features that are not stored, and take their mean in every row."""
    means: Array

    @classmethod
    def between(
        cls,
        stored: Schema,
        wanted: Schema,
        name: str,
        owner: str,
        on_lacking: OnLacking | None = None,
    ) -> Self | None:
        """None if the features are the same. `name` has the stored ones, and `owner` the wanted."""
        is_same = (stored.feature_names, stored.encoder) == (wanted.feature_names, wanted.encoder)
        if is_same and stored.n_features == wanted.n_features:
            return None
        tables = wanted.before_encoding(), stored.before_encoding()
        if on_lacking and stored.feature_names and (lacking := Schema.lacking_in(*tables, name)):
            on_lacking(name, lacking)
        else:
            require_columns(stored, wanted, name, owner)
        sources = wanted.align(stored, name, owner)
        # Without names, what is not stored is the zeros at the end of a LIBSVM file.
        means = np.array(wanted.reading.get("means", []) if wanted.feature_names else [])
        filled = np.flatnonzero((sources[: len(means)] < 0) & (means != 0))
        targets = places_of(sources, stored.n_features + 1)[:-1]  # One place more takes the −1.
        factors = texts = np.empty(0)
        if stored.encoder and wanted.encoder:
            twins = stored.paired_inputs(wanted, owner, name)[1]
            if fault := _hashing_fault(stored.encoder, wanted.encoder, twins):
                raise _encoded_apart(name, owner, fault)
            factors, texts = _reweighted(stored.encoder, wanted.encoder, twins, targets)
        is_same = len(sources) == len(targets) and (targets == np.arange(len(targets))).all()
        if is_same and not len(factors):
            return None
        return cls(sources, targets, factors, texts, filled, means[filled])

    @property
    def only_picks(self) -> bool:
        """Whether each wanted feature is a stored one as it is, or else a constant."""
        return not len(self.factors) and (self.targets >= 0).sum() == (self.sources >= 0).sum()

    @property
    def only_moves(self) -> bool:
        """Whether every stored value is kept as it is."""
        return not len(self.factors) and bool((self.targets >= 0).all())

    def of_dense(self, rows: Array) -> Array:
        """For a translation that `only_picks`."""
        picked = rows.take(self.sources, axis=1)
        picked[:, self.sources < 0] = 0
        if len(self.filled):
            picked = picked.astype(np.result_type(picked, np.float32), copy=False)
            picked[:, self.filled] = self.means
        return picked

    def of_sparse(self, rows: CsrMatrix) -> CsrMatrix:
        if len(self.factors):
            values, texts = rows.values * self.factors[rows.indices], self.texts[rows.indices]
            for text in np.flatnonzero(np.bincount(texts)[1:]) + 1:
                entries = np.flatnonzero((texts == text) & (values != 0))
                row_of = np.searchsorted(rows.starts, entries, side="right")
                values[entries] /= np.sqrt(np.bincount(row_of, values[entries] ** 2))[row_of]
            rows = CsrMatrix(rows.starts, rows.indices, values.astype(rows.dtype), rows.shape[1])
        rows = rows.renumbered(self.targets, len(self.sources))
        if not len(self.filled):
            return rows
        n_rows, ends = rows.shape[0], rows.starts[1:].repeat(len(self.filled))
        indices = np.insert(rows.indices, ends, np.tile(self.filled, n_rows))
        values = np.insert(rows.values, ends, np.tile(self.means, n_rows))
        starts = rows.starts + len(self.filled) * np.arange(n_rows + 1)
        return CsrMatrix(starts, indices, values, rows.shape[1])


def lacking_columns(schema: Schema, wanted: Schema, name: str, owner: str) -> list[str]:
    """The wanted columns that `schema` lacks. A category or word that it lacks is just zeros."""
    if schema.encoder and wanted.encoder:
        schema, wanted = schema.before_encoding(), wanted.before_encoding()
    return wanted.lacking_in(schema, name, owner)


def require_columns(schema: Schema, wanted: Schema, name: str, owner: str) -> None:
    terms = wanted.encoder.columns if wanted.encoder and not schema.encoder else []
    absent = lacking_columns(schema, wanted, name, owner)
    if terms and schema.feature_names and (absent or any(c.idf or c.is_hashed for c in terms)):
        raise _encoded_apart(name, owner, "only one of them has categories or text")
    if absent and owner == MODEL:
        raise InputError(
            f"{name} lacks {len(absent):,} of the model's columns: "
            f"{listing(map(quoted, absent))}. Add them, or check their spelling. " + LACKING_REMEDY
        )
    if absent:
        extra = lacking_columns(wanted, schema, owner, name)
        raise InputError(
            f"{name} lacks {counted(len(absent), 'feature')} of {owner}: "
            + listing(map(quoted, absent))
            + (f"; and has {len(extra):,} others: {listing(map(quoted, extra))}" if extra else "")
            + ". Rename the columns, or ingest again with --drop."
        )


def _hashing_fault(stored: Encoder, wanted: Encoder, twins: list[EncodedColumn | None]) -> str:
    """Why the stored hashed features cannot be translated, since their terms are not known."""
    pairs = [(own, twin) for own, twin in zip(stored.columns, twins, strict=True) if own.is_hashed]
    for own, twin in pairs:
        name = stored.input_name(own.index)
        if twin and not twin.numbers.keys() <= own.numbers.keys():
            return f"one hashes terms of {quoted(name)} that the other names"
        is_moved = twin and (wanted.n_hashed, wanted.input_name(twin.index)) != (
            stored.n_hashed,
            name,
        )
        if twin and twin.is_hashed and is_moved:
            return "they hash terms to different features"
    are_kept = [bool(twin and twin.is_hashed) for _, twin in pairs]
    are_alike = all(twin and (twin.terms, twin.idf) == (own.terms, own.idf) for own, twin in pairs)
    if len(pairs) > 1 and any(are_kept) and not (all(are_kept) and are_alike):
        return "they treat columns differently that share the hashed features"
    return ""


def _reweighted(
    stored: Encoder, wanted: Encoder, twins: list[EncodedColumn | None], targets: Array
) -> tuple[Array, Array]:
    """The factors and the texts of a Translation. It also completes the `targets` of hashed terms.

    A text's features are tf·idf over their length, so new idf and a new length give new features.
    """
    factors, texts = np.ones(len(targets)), np.zeros(len(targets), np.int32)
    hashed = slice(stored.starts[-1], None)
    for text, (own, twin, start) in enumerate(
        zip(stored.columns, twins, stored.starts, strict=False), 1
    ):
        if own.is_hashed and not (twin and twin.is_hashed):
            targets[hashed], factors[hashed] = -1, 0
        if twin is None:
            continue
        terms, numbers = slice(start, start + len(own.terms)), looked_up(own.keys, twin.numbers)
        if twin.is_hashed:
            unnamed = compress(own.keys, (numbers < 0).tolist())
            targets[terms][numbers < 0] = wanted.hashed_features(twin, unnamed)
        if not own.is_weighted:
            continue
        factors[terms] = twin.idf_array[numbers] / own.idf_array[:-1] * (targets[terms] >= 0)
        ratio = twin.idf[-1] / own.idf[-1] * twin.is_hashed if own.is_hashed else 1
        if (factors[terms] != 1).any() or ratio != 1:
            texts[terms] = text
            if own.is_hashed:
                factors[hashed], texts[hashed] = ratio, text
    return (factors, texts) if texts.any() else (factors[:0], texts[:0])


def _encoded_apart(name: str, owner: str, cause: str) -> InputError:
    remedy = "Ingest their files into one store, with --append if they come one by one."
    if owner == MODEL:
        remedy = "Give the file itself, which is encoded to match."
    return InputError(f"{name} and {owner} were encoded from different rows, and {cause}. {remedy}")
