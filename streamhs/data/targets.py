"""The stage that gives each row a probability for each class, to learn in place of its label."""

from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from streamhs.data.block import Block
from streamhs.kernels.draws import uniforms
from streamhs.support.types import Array

# An answer is certain, and most are about rows that are hard, so it counts as this many rows.
ANSWER_WEIGHT = 3.0
# The draws of labels must not line up with the others that are made from a user's seed.
SALT = 0x7A26


class Beliefs(Protocol):
    def probabilities(self, block: Block) -> Array:
        """(K, n) that each class is a row's true one."""

    def with_columns(self, columns: Array) -> Self:
        """The same beliefs, for blocks with only these features."""


@dataclass(frozen=True)
class Targets:
    """A row's code becomes a draw from its target.

    So whatever is measured against codes, to choose a model or calibrate it, is on average what
    the targets would give. The likeliest class would make every model overconfident.
    """

    beliefs: Beliefs
    answered: Array
    """The positions of the reviewed rows."""
    seed: int

    def __call__(self, block: Block, class_costs: Array | None) -> Block:
        targets, positions = self.beliefs.probabilities(block).T, block.position_array
        factors = np.where(np.isin(positions, self.answered), ANSWER_WEIGHT, 1.0)
        if class_costs is not None:  # The cost of the given label gives way to the expected one.
            targets = targets * class_costs.astype(np.float32)
            expected = targets.sum(axis=1)
            targets /= expected[:, None]
            factors *= expected / class_costs[block.codes]
        draws = uniforms(positions, self.seed + SALT).astype(np.float32)
        sums = np.cumsum(targets.T, axis=0)
        codes = (sums < draws * sums[-1]).sum(axis=0, dtype=block.codes.dtype)
        targets = np.ascontiguousarray(targets)
        return block._replace(codes=codes, targets=targets).scaled(factors)

    def with_columns(self, columns: Array) -> Self:
        return replace(self, beliefs=self.beliefs.with_columns(columns))
