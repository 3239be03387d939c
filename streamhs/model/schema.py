"""What the columns and labels of a table mean. Stores and models both carry it."""

from dataclasses import dataclass, field, fields, replace
from typing import Annotated, Any, Literal, Self, TypedDict

from msgspec import Meta, convert, to_builtins

from streamhs.model.classes import Label
from streamhs.model.encoder import Encoder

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
    missing: Literal["mean"]
    """Present if gaps were filled with the means, as they then are in later files."""
    libsvm_base: Annotated[int, Meta(ge=0, le=1)]
    """A LIBSVM file's first index."""
    libsvm_features: Position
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

    def __post_init__(self) -> None:
        if self.encoder:
            object.__setattr__(self, "feature_names", self.encoder.feature_names)

    def before_encoding(self) -> Self:
        """The schema whose features are the table's own columns."""
        if not (encoder := self.encoder):
            return self
        names = encoder.input_names
        return replace(self, n_features=encoder.n_inputs, feature_names=names, encoder=None)

    def check(self, n_features: int) -> None:
        """Raise a ValueError that names the field, if one disagrees with the rest."""
        reading = self.reading
        n_encoded = self.encoder.n_features - self.encoder.n_numbers if self.encoder else 0
        sizes = {
            "n_features": self.n_features,
            "feature_names": len(self.feature_names or range(n_features)),
            "reading.means": len(reading["means"]) + n_encoded
            if "means" in reading
            else n_features,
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
