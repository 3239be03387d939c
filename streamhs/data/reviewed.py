"""The rows whose true labels a reviewer gave, and how each came to be reviewed."""

from typing import NamedTuple

from streamhs.support.types import Array


class Reviewed(NamedTuple):
    """Their answers are laid over the labels, so a block's codes are the true ones there."""

    positions: Array
    """Rising."""
    given: Array
    """The labels that the data stores for them."""
    rounds: Array
    """The first sheet that answered each, from 0."""
    is_spot_check: Array
    """Whether it was drawn at random, from the rows that no sheet had listed up to its own."""
    skipped: tuple[int, ...]
    """For each sheet, how many of its suspects have no answer."""
