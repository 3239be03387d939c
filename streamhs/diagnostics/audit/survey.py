"""The audit's pass over all the rows: a shortlist, a count of the margins, and a sample."""

import operator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from streamhs.data.block import Block
from streamhs.diagnostics.audit.flips import MOST_RIVALS, TopScores
from streamhs.diagnostics.audit.judge import Judge
from streamhs.diagnostics.audit.ranking import LowestMargins, Ranked
from streamhs.diagnostics.study import SEED, Study
from streamhs.engine.job import Footprint, Job
from streamhs.engine.memory_plan import PILOT
from streamhs.kernels.draws import uniforms
from streamhs.support.types import Array

# Data with up to this many rows has them all as neighbours.
SAMPLE_ROWS = 20_000
# What is held for a row of the sample beside its features: scores of rival classes, and labels.
EXTRA_PER_SAMPLED_ROW, EXTRA_PER_RIVAL = 64, 32
# Beyond what was asked for, the shortlist grows until looking it up takes this many products.
SPARE_PRODUCTS = 2**34
# Picking the nearest rows costs as much as this many more features.
SELECTION_FEATURES = 32
SHORTLIST_PER_SUSPECT = 4
# A page of the ranking has one row for this many bytes of the budget.
BYTES_PER_PAGED_ROW = 2048
# The first 13 bits of a float32 are its bin. That needs no unit, and bins are 3% to 6% wide.
DROPPED_BITS, BINS = 19, 2**13


class Surveyed(NamedTuple):
    shortlist: Ranked
    contradicted: int
    margin_counts: Array
    """For two classes: (2, BINS) counts, by label and by the margin's bin."""
    sample: Block
    top_scores: TopScores
    """The sample's."""

    @property
    def has_spread(self) -> bool:
        """Whether the model gives any two rows different scores."""
        codes, scores = self.top_scores
        return bool(np.ptp(scores[0] * (2 * codes[0] - 1) if len(scores) == 2 else scores.max(0)))


def bin_middles() -> Array:
    bits = (np.arange(BINS, dtype=np.uint32) << DROPPED_BITS) | (1 << DROPPED_BITS - 1)
    with np.errstate(invalid="ignore"):  # The last bins of each sign are NaN, and stay empty.
        return bits.view(np.float32).astype(np.float64)


def page_rows(study: Study) -> int:
    return study.passes.plan.memory // BYTES_PER_PAGED_ROW


def products_per_pair(study: Study) -> int:
    """The work of comparing two rows. Sparse ones have fewer bytes than features."""
    return min(study.passes.n_features, study.passes.plan.row_bytes) + SELECTION_FEATURES


@dataclass(frozen=True)
class Survey(Job[Surveyed]):
    lowest: LowestMargins
    sampled_share: float

    @classmethod
    def of(cls, study: Study, top: int | None, rank: str) -> Self:
        plan, n = study.passes.plan, study.passes.n_rows
        # The search for neighbours holds narrower features as float32.
        row_bytes = plan.row_bytes * max(4 // study.passes.dataset.dtype.itemsize, 1)
        extra = EXTRA_PER_RIVAL * min(len(study.model.classes) - 1, MOST_RIVALS)
        fitting = int(PILOT * plan.memory) // (row_bytes + EXTRA_PER_SAMPLED_ROW + extra)
        sampled = min(SAMPLE_ROWS, max(fitting, 32))

        count = top or 1
        if top is not None and rank == "evidence":
            spare = SPARE_PRODUCTS // (sampled * products_per_pair(study))
            count = n if n <= sampled else max(SHORTLIST_PER_SUSPECT * top, spare)
        return cls(LowestMargins(Judge.of(study), min(count, n, page_rows(study))), sampled / n)

    def map(self, block: Block) -> tuple[Ranked, int, Array, list[Block]]:
        sample = block.take(uniforms(block.position_array, SEED) <= self.sampled_share)
        block = self.lowest.judge.unanswered(block)
        rows, counts = Ranked.of(block, self.lowest.judge), np.zeros(0, int)
        if self.lowest.judge.models.n_scores == 1:
            bits = rows.margins.clip(-1e38, 1e38).astype(np.float32).view(np.uint32)
            counts = np.bincount(2 * (bits >> DROPPED_BITS) + block.codes, minlength=2 * BINS)
        contradicted = int(np.count_nonzero(rows.is_contradicted))
        return rows.first(self.lowest.count), contradicted, counts, [sample] * (sample.n_rows > 0)

    def combine(self, earlier: tuple[Any, ...], later: tuple[Any, ...]) -> tuple[Any, ...]:
        shortlist = self.lowest.combine(earlier[0], later[0])
        return shortlist, *map(operator.add, earlier[1:], later[1:])

    def finish(self, combined: tuple[Any, ...]) -> Surveyed:
        shortlist, contradicted, counts, samples = combined
        sample = Block.joined(samples)
        samples.clear()
        # In random order, any start of the sample is a fair one, and repeated rows tie fairly.
        sample = sample.take(np.argsort(uniforms(sample.position_array, SEED + 1), kind="stable"))
        top_scores = TopScores.of_block(sample, self.lowest.judge)
        return Surveyed(shortlist, contradicted, counts.reshape(-1, 2).T, sample, top_scores)

    def footprint(self, block_rows: int) -> Footprint:
        result, scratch, _ = self.lowest.footprint(block_rows)
        return Footprint(result + 16 * BINS, scratch)
