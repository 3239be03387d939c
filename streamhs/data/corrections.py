"""Labels that a reviewer changed, laid over the stored ones as they are read."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from streamhs.data.block import Positions, as_array
from streamhs.model.classes import Label
from streamhs.support.paths import PathLike
from streamhs.support.types import Array


class SheetFiles(Protocol):
    """Corrections, answers and votes as the engine sees them, knowing nothing of their format."""

    @property
    def paths(self) -> Sequence[PathLike]: ...

    @property
    def reviewed(self) -> Sequence[PathLike]: ...

    @property
    def votes(self) -> Sequence[PathLike]: ...

    def with_votes(self, dataset: Any, memory: int) -> Any:
        """A `Dataset` with the votes, whose majority is its labels."""

    def apply(self, passes: Any, classes: Sequence[Label], positive: Label | None) -> Any:
        """The dataset of these `Passes`, corrected. Answers may also name any of `classes`."""


class Corrections(NamedTuple):
    positions: Array
    """Rising."""
    values: Array
    """In the terms in which the labels are stored."""

    def laid_over(self, stored: Array, positions: Positions) -> Array:
        are_numbers = stored.dtype.kind in "biuf" and self.values.dtype.kind in "biuf"
        labels = stored.astype(np.result_type(stored, self.values) if are_numbers else object)
        rows, found = find_among(self.positions, as_array(positions))
        labels[rows] = self.values[found]
        return labels


def find_among(wanted: Array, rising: Array) -> tuple[Array, Array]:
    """For the values that two rising arrays share: their indexes in `rising`, and in `wanted`."""
    first, last = np.searchsorted(wanted, [rising[0], rising[-1] + 1]) if len(rising) else (0, 0)
    places = np.searchsorted(rising, wanted[first:last])
    is_found = rising[places] == wanted[first:last]
    return places[is_found], first + np.flatnonzero(is_found)
