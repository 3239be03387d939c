"""Folds that every process knows, and models that each left one of them out."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from streamhs.data.block import Block
from streamhs.kernels.draws import uniforms
from streamhs.model.linear import Linear
from streamhs.sampling.held_out import Role
from streamhs.support.types import Array

# Folds must not line up with the other draws that are made from a user's seed.
SALT = 0xF01D


def folds_of(block: Block, n_folds: int, seed: int) -> Array:
    """Each row's fold, from 0."""
    return np.asarray(np.ceil(n_folds * uniforms(block.split_keys, seed + SALT)) - 1, np.uint8)


class Fold(NamedTuple):
    """Holds out the rows of one fold, as a `HeldOut` holds out its own."""

    number: int
    n_folds: int
    seed: int

    def holds(self, block: Block) -> Array:
        return np.asarray(folds_of(block, self.n_folds, self.seed) == self.number)

    def roles(self, block: Block) -> Array:
        return np.where(self.holds(block), Role.REPORTING, Role.TRAINING)


class FoldModels(NamedTuple):
    """Scores each row with the model that left its fold out. It is small enough to send to workers.

    A lone model scores every row, which will do where it has not memorised them.
    """

    linears: tuple[Linear, ...]
    seed: int = 0

    @classmethod
    def of_one(cls, linear: Linear) -> Self:
        return cls((linear,))

    @property
    def n_scores(self) -> int:
        return len(self.linears[0].coef)

    @property
    def key(self) -> tuple[Any, ...]:
        """Its part of a journal's key."""
        return tuple(linear.key for linear in self.linears), self.seed

    def score_tiles(self, block: Block) -> Iterator[tuple[slice, Array]]:
        """The (k, n) scores of a few rows at a time, in order."""
        if len(self.linears) == 1:
            yield from self.linears[0].score_tiles(block.features)
            return
        folds = folds_of(block, len(self.linears), self.seed)
        for rows, tile in block.features.tiles(self.n_scores):
            scores = np.empty((self.n_scores, tile.shape[0]), self.linears[0].centre.dtype)
            for fold, linear in enumerate(self.linears):
                if len(own := np.flatnonzero(folds[rows] == fold)):
                    scores[:, own] = linear.scores(tile.take(own))
            yield rows, scores

    def scores(self, block: Block) -> Array:
        """Of shape (k, n), for rows that are few enough."""
        return np.hstack([scores for _, scores in self.score_tiles(block)])

    def converted(self, convert: Callable[[Array], Array], block: Block) -> Array:
        """`convert` of each tile's scores, which gives an entry or a line for each row."""
        return np.concatenate([convert(scores) for _, scores in self.score_tiles(block)])
