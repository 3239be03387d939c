"""Ranks the rows whose labels are probably wrong."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from streamhs.data.block import Block
from streamhs.data.opening import Request
from streamhs.data.source import Array
from streamhs.data.table_writer import Write, new_table
from streamhs.diagnostics.flips import FitFlips, FlipModel, Flips
from streamhs.diagnostics.records import check_count
from streamhs.diagnostics.study import Study, studying
from streamhs.engine.job import Job, scores_of
from streamhs.events import warn
from streamhs.model import Halfspace, Model
from streamhs.paths import PathLike
from streamhs.schema import Label

CAUTION = (
    "Near the boundary, overlap of the classes and wrong labels cannot be told apart. Trust the "
    "suspects that lie far from it, and read the rates as estimates."
)
# When the suspects go to a file, the result keeps this many.
PREVIEW_ROWS = 20
# Four numbers for a ranked row, and the copies that merging two lists makes.
BYTES_PER_RANKED_ROW = 64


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
    classes: tuple[Label, Label]
    flip_rates: tuple[float | None, float | None]
    """The share of each true class with the other's label. None for one never predicted."""
    overlap: float
    """Within about this margin of the boundary, the true classes mix."""
    caution: str = CAUTION


class Ranked(NamedTuple):
    """Some rows. The first three fields, in turn, put the most suspect first."""

    keys: Array
    """Minus the log odds of a flip, which still differ where the probabilities round to 1."""
    margins: Array
    positions: Array
    codes: Array

    @classmethod
    def joined(cls, parts: Iterable["Ranked"]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, selection: Array) -> Self:
        return type(self)(*(column[selection] for column in self))

    def first(self, count: int | None) -> Self:
        rows = self
        if count is not None and count < len(self.keys):
            rows = self.take(self.keys <= np.partition(self.keys, count - 1)[count - 1])
        return rows.take(np.lexsort((rows.positions, rows.margins, rows.keys))[:count])

    def after(self, key: float, margin: float, position: int) -> Self:
        later = np.where(self.margins == margin, self.positions > position, self.margins > margin)
        return self.take(np.where(self.keys == key, later, self.keys > key))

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
        flips = study.passes.run(FitFlips.of(study), "estimating flip rates")
        return list_suspects(study, flips, top, write)


def list_suspects(study: Study, flips: Flips, top: int | None, write: Write | None = None) -> Audit:
    if top is None:
        job = _Contradicted(study.model.halfspace, flips.model)
        parts = study.passes.stream(job, "Listing suspects")
    else:
        parts = _pages(study, flips.model, top)
    kept: list[Ranked] = []
    listed = 0
    for part in parts:
        listed += len(part.keys)
        kept.append(part)
        if write is not None:
            write(_columns(study, flips.model, part))
            kept = [Ranked.joined(kept).first(PREVIEW_ROWS)]

    columns = _columns(study, flips.model, Ranked.joined(kept).first(None))
    rates = zip(flips.model.rates, flips.confusion.sum(axis=0), strict=True)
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
        flips.expected,
        study.model.classes,
        (first, second),
        flips.model.overlap,
    )


def _pages(study: Study, flips: FlipModel, top: int) -> Iterator[Ranked]:
    """The ranking, in as many passes as memory requires. Where pages end does not change it."""
    passes, last = study.passes, None
    # Each thread holds one list for each level of the tree of spans.
    lists = min(passes.scheduler.slots, passes.plan.max_threads)
    lists *= len(passes.plan.bounds).bit_length()
    page_rows = max(passes.plan.matrix_bytes // (BYTES_PER_RANKED_ROW * lists), 1)
    wanted = min(top, passes.n_rows)
    for start in range(0, wanted, page_rows):
        job = _MostSuspect(study.model.halfspace, flips, min(page_rows, wanted - start), last)
        page = passes.run(job, "ranking suspects")
        last = float(page.keys[-1]), float(page.margins[-1]), int(page.positions[-1])
        yield page


def _columns(study: Study, flips: FlipModel, rows: Ranked) -> dict[str, Array]:
    return {
        "row": study.passes.dataset.row_numbers(rows.positions),
        "given": study.model.labels(rows.codes),
        "predicted": study.model.labels(rows.predictions),
        "margin": rows.margins,
        "flip_probability": flips.probability(rows.margins, rows.codes),
    }


@dataclass(frozen=True)
class _Rank(Job[Ranked]):
    halfspace: Halfspace
    flips: FlipModel

    def map(self, block: Block) -> Ranked:
        margins = block.signs * scores_of(block, self.halfspace)[0]
        keys = -self.flips.log_odds(margins, block.codes)
        return Ranked(keys, margins, block.position_array, block.codes)


@dataclass(frozen=True)
class _Contradicted(_Rank):
    def map(self, block: Block) -> Ranked:
        rows = super().map(block)
        return rows.take(rows.predictions != rows.codes)


@dataclass(frozen=True)
class _MostSuspect(_Rank):
    count: int
    last: tuple[float, float, int] | None
    """The last row of the page before."""

    def map(self, block: Block) -> Ranked:
        rows = super().map(block)
        return (rows if self.last is None else rows.after(*self.last)).first(self.count)

    def combine(self, earlier: Ranked, later: Ranked) -> Ranked:
        return Ranked.joined((earlier, later)).first(self.count)
