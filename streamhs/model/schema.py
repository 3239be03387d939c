"""What the columns and labels of a table mean. Stores and models both carry it."""

import math
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Self

Label = bool | int | float | str

# A block must hold a few whole rows, and a model must stay a readable file.
MAX_FEATURES = 1_000_000


@dataclass(frozen=True)
class Schema:
    """How a table was read, so that the next one can be read alike."""

    n_features: int
    feature_names: list[str] | None = None
    label_name: str | None = None
    positive: Label | None = None
    """The label that was set against all others, if one was."""
    reading: dict[str, Any] = field(default_factory=dict)
    """The file reader's own notes, as JSON values."""

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Self:
        return cls(**{f.name: record[f.name] for f in fields(cls) if f.name in record})


def rest_label(positive: Label) -> str:
    """The name of the class that holds every label but this one."""
    return f"not {positive}"


def label_order(label: Label) -> tuple[bool, Any]:
    """Sorts labels of any types, with numbers before text."""
    return isinstance(label, str), label


def label_key(label: Label) -> int | float | str:
    """What two spellings of one label share: `Spam` and `spam `, or `1`, `1.0` and `True`."""
    if not isinstance(label, str):
        return label
    text = label.strip().casefold()
    if text in ("true", "false"):
        return text == "true"
    for parse in (int, float):
        try:
            number = parse(text)
        except ValueError:
            continue
        if "_" not in text and math.isfinite(number):
            return number
    return text
