"""Earlier rows, which stand in for the classes that a batch lacks."""

import numpy as np

from streamhs.data.block import Block
from streamhs.support.types import Array

# A wave is short of a class if it lacks this part of its rows, and this many standard deviations.
LARGE_SHORTAGE, CHANCE_SHORTAGE = 0.5, 2.0


def thinned_by_class(rows: Block, size: int, random: np.random.Generator) -> tuple[Block, Array]:
    """About `size` rows, weighted to stand for all, and their mask. Rare classes keep theirs."""
    if rows.n_rows <= size:
        return rows, np.ones(rows.n_rows, bool)
    counts, weights = np.bincount(rows.codes), rows.weights.astype(float)
    rising = np.sort(counts)
    # The most that each class may keep, if those with fewer keep all of theirs.
    quota = ((size - np.cumsum(rising) + rising) / np.arange(len(rising), 0, -1)).max()
    chances = np.minimum(weights * quota / np.bincount(rows.codes, weights)[rows.codes], 1)
    chances[counts[rows.codes] <= quota] = 1
    is_kept = random.random(rows.n_rows) < chances
    return rows.take(is_kept).scaled(1 / chances[is_kept]), is_kept


def reweighted(rows: Block, factors: Array | float) -> Block:
    """A stream's rows, with their own weights multiplied and those of sampling as they are."""
    assert rows.user_weights is not None
    return rows._replace(user_weights=rows.user_weights * factors)


def shortages(wave: Block, counts: Array) -> Array:
    """The rows of each class that the wave lacks, to have the shares of these counts."""
    expected = counts * wave.n_rows / counts.sum()
    short = expected - np.bincount(wave.codes, minlength=len(counts))
    allowed = np.maximum(LARGE_SHORTAGE * expected, CHANCE_SHORTAGE * np.sqrt(expected))
    return np.where(short > allowed, short, 0)


def topped_up(wave: Block, stand_ins: Block, counts: Array, random: np.random.Generator) -> Block:
    """The wave, with up to as many rows again from the classes that it is short of."""
    codes, weights = stand_ins.codes, stand_ins.weights.astype(float)
    at_hand = np.bincount(codes, weights, len(counts))
    short = shortages(wave, counts) * (at_hand > 0)
    if short.sum() < 1:
        return wave
    chances = weights * short[codes] / at_hand[codes]
    extra = stand_ins.take(random.choice(len(codes), round(short.sum()), p=chances / chances.sum()))
    usual_weights = at_hand[extra.codes] / counts[extra.codes]
    ones = np.ones(extra.n_rows, np.float32)
    return Block.joined([wave, extra._replace(factors=ones, user_weights=usual_weights)])
