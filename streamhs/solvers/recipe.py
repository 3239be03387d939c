"""What a search chose. A model keeps it, so that a later fit can skip the search."""

from typing import Any, NamedTuple, Self


class Tuning(NamedTuple):
    """The objective of one fit, and its result's part in the model."""

    ridge: float
    share: float = 1.0
    loss: str = "logistic"
    width: float = 0.0
    length: float = 1.0
    """The standard deviation of the scores, in the loss's units."""
    q: float = 0.0
    floor: float = 0.0
    epochs: int = 0
    """These two are 0, except in models of release 0.2.0, which needs them in every file."""


class Recipe(NamedTuple):
    tunings: tuple[Tuning, ...]
    rows: int = 0
    """How many it was chosen on."""
    error: float = 1.0
    """The upper end of the interval of the model's held-out error."""
    is_sparse: bool = False

    @property
    def main(self) -> Tuning:
        return max(self.tunings, key=lambda tuning: tuning.share)

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"tunings": [tuning._asdict() for tuning in self.tunings]}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Self:
        tunings = tuple(Tuning(*map(own.get, Tuning._fields)) for own in record["tunings"])
        return cls(tunings, record["rows"], record["error"], record["is_sparse"])
