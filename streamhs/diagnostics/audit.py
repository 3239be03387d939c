"""Ranks the rows whose labels are probably wrong.

The order is by margin, which within a label is also the order of the probability of a flip.
Ordering by that probability would bury a whole class whenever its rate is fitted as 0, which
happens just where the flips have moved the boundary.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from streamhs.data.block import Block
from streamhs.data.table_writer import Write, new_table
from streamhs.diagnostics.flips import FitFlips, Flips
from streamhs.diagnostics.records import check_count
from streamhs.diagnostics.study import Study, studying
from streamhs.engine.job import Job, Together
from streamhs.inputs.opening import Request
from streamhs.model.classes import Label
from streamhs.model.fitted import Model
from streamhs.model.linear import Linear
from streamhs.model.probabilities import Calibration
from streamhs.support.events import notice, warn
from streamhs.support.paths import PathLike
from streamhs.support.types import Array

CAUTION = (
    "Near the boundary, overlap of the classes and wrong labels cannot be told apart. Trust the "
    "suspects that lie far from it, and read the rates as estimates."
)
# When the suspects go to a file, the result keeps this many.
PREVIEW_ROWS = 20
# Three numbers for a ranked row, and the copies that merging two lists makes.
BYTES_PER_RANKED_ROW, BYTES_PER_MERGED_ROW = 17, 128
# No working set is held here, which leaves this share of the budget for the ranking.
RANKING = 0.4


@dataclass(frozen=True, eq=False)
class Audit:
    """The suspects, most suspect first, and what all the rows say about flips."""

    rows: Array = field(repr=False)
    """The user's own row numbers."""
    given: Array = field(repr=False)
    predicted: Array = field(repr=False)
    margins: Array = field(repr=False)
    """The score, signed so that it is negative where the model contradicts the label."""
    probabilities: Array = field(repr=False)
    """That the label is a flip."""
    rows_read: int
    listed: int
    """How many rows were returned or written."""
    contradicted: int
    """How many rows have a label other than the model's prediction."""
    expected_flips: float
    classes: tuple[Label, ...]
    flip_rates: tuple[float | None, float | None]
    """The share of each true class with the other's label. None for one never predicted."""
    overlap: float
    """Within about this margin of the boundary, the true classes mix."""
    caution: str = CAUTION


class Ranked(NamedTuple):
    """Some rows. The lowest margin is the most suspect, and the earlier row breaks a tie."""

    margins: Array
    positions: Array
    codes: Array

    @classmethod
    def of(cls, block: Block, linear: Linear) -> Self:
        return cls(
            block.signs * linear.scores(block.features)[0], block.position_array, block.codes
        )

    @classmethod
    def joined(cls, parts: Iterable["Ranked"]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, selection: Array) -> Self:
        return type(self)(*(column[selection] for column in self))

    def first(self, count: int | None) -> Self:
        rows = self
        if count is not None and count < len(self.margins):
            rows = self.take(self.margins <= np.partition(self.margins, count - 1)[count - 1])
        return rows.take(np.lexsort((rows.positions, rows.margins))[:count])

    def after(self, margin: float, position: int) -> Self:
        later = np.where(self.margins == margin, self.positions > position, self.margins > margin)
        return self.take(later)

    @property
    def predictions(self) -> Array:
        return np.asarray(np.where(self.codes, self.margins > 0, self.margins < 0))


def audit(
    model: Model,
    request: Request,
    memory: str | int,
    n_jobs: int | None,
    top: int | None,
    out: PathLike | None = None,
    overwrite: bool = False,
) -> Audit:
    """The `top` most suspect rows or, with None, every row that the model contradicts."""
    top = None if top is None else check_count("top", top)
    with ExitStack() as stack:
        write = None if out is None else stack.enter_context(new_table(out, overwrite))
        study = stack.enter_context(studying(model, request, memory, n_jobs))
        if not study.spread:
            warn("The model gives every row one score, so it cannot tell which labels are wrong.")
        passes = study.passes
        if top is None:
            flips = passes.run(FitFlips.of(study), "estimating flip rates")
            parts = passes.stream(partial(_contradicted, model.linear), "Listing suspects")
        else:
            jobs = Together((FitFlips.of(study), MostSuspect.of(study, top)))
            flips, first_page = passes.run(jobs, "ranking suspects")
            parts = pages(study, first_page, top)
        return list_suspects(study, flips, parts, write)


def list_suspects(
    study: Study, flips: Flips, parts: Iterable[Ranked], write: Write | None = None
) -> Audit:
    kept: list[Ranked] = []
    listed = 0
    for part in parts:
        listed += len(part.margins)
        kept.append(part)
        if write is not None:
            write(_columns(study, flips.calibration, part))
            kept = [Ranked.joined(kept).first(PREVIEW_ROWS)]

    columns = _columns(study, flips.calibration, Ranked.joined(kept).first(None))
    rates = zip(flips.rates.tolist(), flips.confusion.sum(axis=0), strict=True)
    first, second = (rate if predicted else None for rate, predicted in rates)
    return Audit(
        columns["row"],
        columns["given"],
        columns["predicted"],
        columns["margin"],
        columns["flip_probability"],
        study.passes.n_rows,
        listed,
        int(flips.confusion[0, 1] + flips.confusion[1, 0]),
        float(flips.expected.sum()),
        study.model.classes,
        (first, second),
        flips.calibration.scale,
    )


def pages(study: Study, page: Ranked, top: int) -> Iterator[Ranked]:
    """The ranking from its first page on, with a further pass for each page that memory needs."""
    missing = min(top, study.passes.n_rows)
    if (needed := -(-missing // len(page.margins))) > 2:
        notice(f"Ranking {missing} rows takes {needed} passes. More memory would take fewer.")
    while True:
        yield page
        if not (missing := missing - len(page.margins)):
            return
        last = float(page.margins[-1]), int(page.positions[-1])
        page = study.passes.run(MostSuspect.of(study, missing, last), "ranking suspects")


def _columns(study: Study, calibration: Calibration, rows: Ranked) -> dict[str, Array]:
    return {
        "row": study.passes.dataset.row_numbers(rows.positions),
        "given": study.model.labels(rows.codes),
        "predicted": study.model.labels(rows.predictions),
        "margin": rows.margins,
        "flip_probability": calibration.flip_probability(rows.margins, rows.codes),
    }


def _contradicted(linear: Linear, block: Block) -> Ranked:
    rows = Ranked.of(block, linear)
    return rows.take(rows.predictions != rows.codes)


@dataclass(frozen=True)
class MostSuspect(Job[Ranked]):
    """One page of the ranking. Where pages end does not change it, so threads may size them."""

    linear: Linear
    count: int
    last: tuple[float, int] | None
    """The margin and position at which the page before ended."""

    @classmethod
    def of(cls, study: Study, top: int, last: tuple[float, int] | None = None) -> Self:
        plan = study.passes.plan
        # Each thread holds one list for each level of the tree of spans.
        per_thread = BYTES_PER_RANKED_ROW * len(plan.bounds).bit_length() + BYTES_PER_MERGED_ROW
        threads = min(study.passes.scheduler.slots, plan.max_threads)
        fitting = max(int(RANKING * plan.memory) // (per_thread * threads), 1)
        return cls(study.model.linear, min(top, fitting), last)

    def map(self, block: Block) -> Ranked:
        rows = Ranked.of(block, self.linear)
        return (rows if self.last is None else rows.after(*self.last)).first(self.count)

    def combine(self, earlier: Ranked, later: Ranked) -> Ranked:
        return Ranked.joined((earlier, later)).first(self.count)
