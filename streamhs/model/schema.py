"""What the columns and labels of a table mean. Stores and models both carry it."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import compress
from typing import Annotated, Any, Literal, Self, TypedDict

import numpy as np
from msgspec import Meta, convert, to_builtins

from streamhs.model.alignment import MODEL, match_names
from streamhs.model.classes import Label
from streamhs.model.encoder import EncodedColumn, Encoder, looked_up
from streamhs.model.light.inputs import Inputs
from streamhs.support.errors import InputError
from streamhs.support.types import Array
from streamhs.support.wording import counted, listing, quoted

Finite = Annotated[float, Meta(gt=-1e308, lt=1e308)]

# A block must hold a few whole rows, and a model must stay a readable file.
MAX_FEATURES = 1_000_000
# Sparse rows are bound only by the model, of which one score takes 512 MB at this width.
MAX_SPARSE_FEATURES = 2**26


Position = Annotated[int, Meta(ge=0, le=2 * MAX_SPARSE_FEATURES)]


class ReadingNotes(TypedDict, total=False):
    """Notes on how a file was read."""

    n_columns: Position
    """With `label` and `left_out`, where the features are in a file without a header."""
    label: Position | None
    left_out: list[Position]
    weight: Position
    dtype: str
    means: list[Finite]
    """Of the numeric features, as are the `spreads`, which are standard deviations."""
    spreads: list[Finite]
    matrix: str
    """Which of an AnnData's matrices the features are."""
    missing: Literal["mean"]
    """Present if gaps were filled with the means, as they then are in later files."""
    libsvm_base: Annotated[int, Meta(ge=0, le=1)]
    """A LIBSVM file's first index."""
    libsvm_features: Position
    format: Literal["fasttext"]
    """Present if a later file may be bare lines of text."""
    label_type: Literal["text"]
    """Present if labels stay as they were typed, as they then do in later files."""


@dataclass(frozen=True)
class Schema:
    """How a table was read, so that the next one can be read alike."""

    n_features: int
    feature_names: list[str] | None = None
    label_name: str | None = None
    positive: Label | None = None
    """The label that was set against all others, if one was."""
    reading: ReadingNotes = field(default_factory=lambda: ReadingNotes())
    weight_name: str | None = None
    encoder: Encoder | None = None
    roles: dict[str, str] = field(default_factory=dict)
    """The name of the kept column that does each job, such as "id"."""

    @property
    def has_typed_labels(self) -> bool:
        return self.reading.get("label_type") == "text"

    def with_typed_labels(self) -> Self:
        return replace(self, reading=self.reading | {"label_type": "text"})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"roles": {}} | state)  # Releases 0.1.0 and 0.2.0 pickled none.

    def __post_init__(self) -> None:
        if self.encoder:
            object.__setattr__(self, "feature_names", self.encoder.feature_names)

    def before_encoding(self) -> Self:
        """The schema whose features are the table's own columns."""
        if not (encoder := self.encoder):
            return self
        names = encoder.input_names
        return replace(self, n_features=encoder.n_inputs, feature_names=names, encoder=None)

    @cached_property
    def inputs(self) -> Inputs:
        table, reading = self.before_encoding(), self.reading
        fills = np.array(reading["means"], float) if {"missing", "means"} <= {*reading} else None
        return Inputs(table.n_features, table.feature_names, self.encoder, fills)

    @property
    def n_numbers(self) -> int:
        """The features that are a column's own numbers. They come first."""
        return self.encoder.n_numbers if self.encoder else self.n_features

    @property
    def has_term_weights(self) -> bool:
        return self.encoder is not None and any(c.is_weighted for c in self.encoder.columns)

    @property
    def is_term_weight(self) -> Array:
        """A mask of the TF-IDF features. To standardise them would undo their weights."""
        mask = np.zeros(self.n_features, bool)
        if encoder := self.encoder:
            for column, start in zip(encoder.columns, encoder.starts, strict=False):
                mask[start : start + len(column.terms)] = column.is_weighted
            mask[encoder.starts[-1] :] = any(c.is_weighted and c.is_hashed for c in encoder.columns)
        return mask

    def align(self, other: "Schema", name: str = "The data", owner: str = MODEL) -> Array:
        """For each of these features, its place among the other's, or −1 if that lacks it.

        They are matched by name where both have names, and otherwise by position. In an error,
        `name` stands for the other, and `owner` for this one.
        """
        if (ours := self.encoder) and (theirs := other.encoder):
            inputs, pairs = self.paired_inputs(other, name, owner)
            numeric = inputs[ours.numeric_inputs]
            places = [np.where(numeric < 0, -1, np.searchsorted(theirs.numeric_inputs, numeric))]
            starts = {c.index: at for c, at in zip(theirs.columns, theirs.starts, strict=False)}
            for column, pair in zip(ours.columns, pairs, strict=True):
                found = looked_up(column.keys, pair.numbers if pair else {})
                places.append(
                    np.where(found < 0, -1, found + starts[pair.index]) if pair else found
                )
            is_hashed_alike = ours.n_hashed == theirs.n_hashed
            hashed = theirs.starts[-1] + np.arange(ours.n_hashed)
            return np.concatenate([*places, np.where(is_hashed_alike, hashed, -1)])
        if self.feature_names and other.feature_names:
            return match_names(self.feature_names, other.feature_names, name)
        own = np.arange(self.n_features)
        if self.n_features == other.n_features or self.omits_zeros_as(other):
            return np.where(own < other.n_features, own, -1)
        if owner == MODEL:  # scikit-learn's checks ask for these words.
            raise InputError(
                f"{name} has {other.n_features} features, but HalfspaceClassifier is expecting "
                f"{self.n_features} features as input. Give the columns it was trained on"
                + (", or the LIBSVM file itself." if "libsvm_base" in other.reading else ".")
            )
        raise InputError(
            f"{name} has {counted(other.n_features, 'feature')}, and {owner} has "
            f"{self.n_features:,}. Without names on both sides, features are matched by position: "
            "give the same ones in the same order."
        )

    def lacking_in(self, other: "Schema", name: str = "The data", owner: str = MODEL) -> list[str]:
        """The names of these features that the other lacks."""
        return list(compress(self.feature_names or (), self.align(other, name, owner) < 0))

    def paired_inputs(
        self, other: "Schema", name: str = "The data", owner: str = MODEL
    ) -> tuple[Array, list[EncodedColumn | None]]:
        """Of two encoded tables: each input's place in the other, and each encoded one's twin."""
        assert self.encoder and other.encoder
        inputs = self.before_encoding().align(other.before_encoding(), name, owner)
        ours, theirs = ({c.index: c for c in s.columns} for s in (self.encoder, other.encoder))
        differing = [
            quoted(self.encoder.input_name(own))
            for own, place in enumerate(inputs.tolist())
            if place >= 0 and _kind(ours.get(own)) != _kind(theirs.get(place))
        ]
        if differing:
            raise InputError(
                f"{name} and {owner} do not use these columns alike: {listing(differing)}. "
                "Ingest them with the same options."
            )
        return inputs, [theirs.get(int(inputs[own])) for own in ours]

    def omits_zeros_as(self, other: "Schema") -> bool:
        """Whether both are whole LIBSVM files, numbered alike. Those end at their last non-zero."""
        are_whole = all(s.reading.get("libsvm_features") == s.n_features for s in (self, other))
        return are_whole and self.reading["libsvm_base"] == other.reading["libsvm_base"]

    def grown_by(self, other: "Schema", name: str = "The data", owner: str = MODEL) -> Self:
        """With the other's categories, words or higher LIBSVM indexes too."""
        if (ours := self.encoder) and other.encoder:
            pairs = zip(ours.columns, self.paired_inputs(other, name, owner)[1], strict=True)
            columns = [own.grown(p.terms, p.is_hashed) if p else own for own, p in pairs]
            hashes = any(column.is_hashed for column in columns)
            n_hashed = ours.n_hashed or other.encoder.n_hashed * hashes
            return self.encoded_by(replace(ours, columns=columns, n_hashed=n_hashed))
        return self.widened(other.n_features) if self.omits_zeros_as(other) else self

    def widened(self, n_features: int) -> Self:
        """For LIBSVM files of at least this width. The new features were 0 in all earlier rows."""
        if (n_added := n_features - self.n_features) <= 0:
            return self
        moments = {key: values + [0.0] * n_added for key, values in self._moments.items()}
        reading: Any = {**self.reading, **moments, "libsvm_features": n_features}
        return replace(self, n_features=n_features, reading=reading)

    def encoded_by(self, encoder: Encoder | None) -> Self:
        return replace(self, n_features=encoder.n_features, encoder=encoder) if encoder else self

    def with_moments(self, means: Array, variances: Array) -> Self:
        """With what predictions need where a named column is lacking. A file's own means stay."""
        means, spreads = means[: self.n_numbers], np.sqrt(variances[: self.n_numbers])
        if not np.isfinite([means, spreads]).all():
            return self
        rounded = [float(f"{spread:.4g}") for spread in spreads]  # It keeps a wide model small.
        reading: Any = self.reading | {"spreads": rounded}
        return replace(self, reading=reading | {"means": reading.get("means", means.tolist())})

    @property
    def _moments(self) -> dict[str, list[float]]:
        reading: Any = self.reading
        return {key: reading[key] for key in ("means", "spreads") if key in reading}

    def check(self, n_features: int) -> None:
        """Raise a ValueError that names the field, if one disagrees with the rest."""
        reading = self.reading
        n_encoded = self.encoder.n_features - self.n_numbers if self.encoder else 0
        sizes = {
            "n_features": self.n_features,
            "feature_names": len(self.feature_names or range(n_features)),
            **{f"reading.{key}": len(values) + n_encoded for key, values in self._moments.items()},
        }
        for name, size in sizes.items():
            if size != n_features:
                raise ValueError(f"`schema.{name}` is for {size} features, `coef` for {n_features}")
        for group in ({"n_columns", "label", "left_out"}, {"libsvm_base", "libsvm_features"}):
            if (absent := group - set(reading)) and absent != group:
                raise ValueError(f"`schema.reading` lacks `{min(absent)}`")
        for name, position in (("label", reading.get("label")), ("weight", reading.get("weight"))):
            if position is not None and position >= reading.get("n_columns", 0):
                raise ValueError(f"`schema.reading.{name}` is past `n_columns`")

    def to_json(self) -> dict[str, Any]:
        record = {field.name: getattr(self, field.name) for field in fields(self)}
        if self.weight_name is None:
            del record["weight_name"]
        if not self.roles:
            del record["roles"]
        if encoder := record.pop("encoder"):
            record["encoder"] = to_builtins(encoder)
            record["feature_names"] = encoder.feature_names[: self.n_features - encoder.n_hashed]
        return record

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Self:
        known = {f.name: record[f.name] for f in fields(cls) if f.name in record}
        known["encoder"] = convert(known.get("encoder"), Encoder | None)
        return cls(**known)


def _kind(column: EncodedColumn | None) -> str:
    return column.kind if column else "number"
