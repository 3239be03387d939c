"""Finds the rows whose labels are probably wrong.

One pass ranks the rows by margin and draws a sample. The shortlist is then read again, and each
of its rows is compared with the sample for a second opinion.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from streamhs.data.block import Block
from streamhs.data.kept_columns import with_kept
from streamhs.data.table_writer import Write, as_arrow, new_table
from streamhs.diagnostics.audit.evidence import (
    EXAMINED_ROW_BYTES,
    KINDS,
    Examined,
    Examiner,
    Totals,
)
from streamhs.diagnostics.audit.judge import Judge
from streamhs.diagnostics.audit.ranking import LowestMargins, Ranked, joined, selected
from streamhs.diagnostics.audit.review import Review, SpotChecks, review_of
from streamhs.diagnostics.audit.survey import Survey, Surveyed, page_rows
from streamhs.diagnostics.fair_scores import with_fair_scores
from streamhs.diagnostics.records import check_count
from streamhs.diagnostics.study import Study, studying
from streamhs.files.sheet import has_answers
from streamhs.inputs.request import Request
from streamhs.model.classes import Label
from streamhs.model.fitted import Model
from streamhs.support.errors import InputError
from streamhs.support.events import notice, progress, warn
from streamhs.support.paths import PathLike
from streamhs.support.sizes import parse_memory
from streamhs.support.types import Array

if TYPE_CHECKING:
    import pyarrow

RANKS = ("evidence", "margin")
CAUTION = (
    "Near the boundary, overlap of the classes and wrong labels cannot be told apart. Systematic "
    "mistakes, which a model learns and repeats, are invisible without a review."
)
ADVICE = {
    "isolated": "The label is more likely wrong than right, and lies in no cluster of its kind.",
    "clustered": "The nearest rows share the label. Look at a few: if they are wrong, a source of "
    "labels is at fault; if right, the true boundary is not flat.",
    "borderline": "Overlap of the classes could explain the label. It may well be wrong too, the "
    "more so the higher it ranks.",
}
# The fields of an Audit that have an entry for each suspect, by their columns' names in a table.
COLUMNS = {
    "row": "rows",
    "given": "given",
    "predicted": "predicted",
    "margin": "margins",
    "flip_probability": "probabilities",
    "kind": "kinds",
    "neighbour_support": "neighbour_support",
    "suggested": "suggested",
}
SPOT_CHECK = "spot_check"
# When the suspects go to a file, the result keeps this many.
PREVIEW_ROWS = 20
# Labels are far larger as text than as codes, so they are written this many rows at a time.
WRITTEN_ROWS = 2**13
# The shortlist is read again at most this many rows at a time.
BATCH_ROWS = 2**16


@dataclass(frozen=True, eq=False)
class Audit:
    """The suspects, most suspect first, and what all the rows say about flips."""

    rows: Array = field(repr=False)
    """The user's own row numbers."""
    given: Array = field(repr=False)
    predicted: Array = field(repr=False)
    margins: Array = field(repr=False)
    """The label's score less the best other's: negative where the model contradicts the label."""
    probabilities: Array = field(repr=False)
    """That the label is a flip: a slip that its neighbours do not share. 0 for a clustered row."""
    rows_read: int
    listed: int
    """How many rows were returned or written."""
    contradicted: int
    """How many rows have a label other than the model's prediction."""
    expected_flips: float
    classes: tuple[Label, ...]
    flip_rates: tuple[float | None, ...]
    """The share of each true class with another's label. None where the rows cannot tell."""
    overlap: float
    """Within about this margin of a boundary, the true classes mix."""
    caution: str
    kinds: Array = field(repr=False)
    """"isolated", "clustered" or "borderline"."""
    neighbour_support: Array = field(repr=False)
    """The share of the nearest rows that have the same label."""
    suggested: Array = field(repr=False)
    """The likeliest label other than the given one."""
    listed_kinds: dict[str, int]
    """How many of the listed rows are of each kind."""
    contradicted_kinds: dict[str, int]
    """The same for all the contradicted rows, estimated from a sample where they are many."""
    kept: dict[str, Array] = field(repr=False)
    """The suspects' values in the columns that were read with `keep`."""
    wrong_label_range: tuple[int, int | None]
    """From the plain slips to all that is contradicted. Systematic mistakes come on top.

    There is no upper end where the model may hide wrong labels that it has memorised. With spot
    checks, it is their 95% interval for the wrong labels of every sort that are left.
    """
    held_out_folds: int
    """How many models gave the scores in place of one that had memorised the rows, or 0."""
    review: Review | None
    """For data that was read with `reviewed`."""
    spot_checks: Array | None = field(repr=False)
    """Whether each row was drawn at random, if any were asked for. They follow the suspects."""

    @property
    def has_rates(self) -> bool:
        """Whether flips can be told from overlap for any class."""
        return any(rate is not None for rate in self.flip_rates)

    @property
    def is_spot_checked(self) -> bool:
        return self.review is not None and self.review.wrong_labels is not None

    @property
    def wrong_labels_in_words(self) -> str:
        low, high = self.wrong_label_range
        if high is None:
            return f"at least {low:,}" if low else "unknown"
        return (
            f"{low:,} to {high:,}" if 0 < low < high else f"up to {high:,}" if high else "none seen"
        )

    def to_arrow(self) -> "pyarrow.Table":
        """The suspects as a table, with the columns of the audit's file."""
        columns = {column: getattr(self, name) for column, name in COLUMNS.items()}
        marks = {} if self.spot_checks is None else {SPOT_CHECK: self.spot_checks}
        return as_arrow(columns | self.kept | marks)


def audit(
    model: Model,
    request: Request,
    memory: str | int,
    n_jobs: int | None,
    top: int | None,
    out: PathLike | None = None,
    overwrite: bool = False,
    rank: str = "evidence",
    spot_checks: int = 0,
) -> Audit:
    """The `top` most suspect rows or, with None, every row that the model contradicts."""
    top = None if top is None else check_count("top", top)
    spot_checks = check_count("spot_checks", spot_checks, least=0)
    if rank not in RANKS:
        raise InputError(f"rank={rank!r} is unknown. Choose {' or '.join(RANKS)}.")
    is_for_review = str(out).lower().endswith(".csv")
    if is_for_review and not overwrite and has_answers(str(out), parse_memory(memory)):
        raise InputError(
            f"{out} holds a reviewer's corrections, which would be lost. Choose another name, or "
            "pass --overwrite."
        )
    with ExitStack() as stack:
        write = None if out is None else stack.enter_context(new_table(out, overwrite))
        study = with_fair_scores(stack.enter_context(studying(model, request, memory, n_jobs)))
        study.forget_pilot()
        survey = study.passes.run(Survey.of(study, top, rank), "ranking suspects")
        if not survey.has_spread:
            warn("The model gives every row one score, so it cannot tell which labels are wrong.")
        sheet = write and partial(_write, write, study, is_for_review)
        return list_suspects(study, survey, top, rank, sheet, spot_checks)


def list_suspects(
    study: Study,
    survey: Surveyed,
    top: int | None,
    rank: str,
    write: Callable[[Examined, bool | None], None] | None = None,
    spot_checks: int = 0,
) -> Audit:
    """`write` is also told whether rows are spot checks, or None if the sheet has none."""
    judge = Judge.of(study)
    parts: Iterable[Examined]
    if top is None:
        count, examiner = survey.contradicted, Examiner(study, survey, survey.contradicted)
        listing = partial(_contradicted, judge, examiner)
        sizes = EXAMINED_ROW_BYTES, examiner.thread_bytes
        parts = study.passes.stream(listing, "Listing suspects", *sizes)
    elif count := min(top, study.passes.n_rows - len(judge.answered)):
        examiner = Examiner(study, survey, max(count, len(survey.shortlist.margins)))
        parts = _pages(study, examiner, survey.shortlist, count, rank)
    else:
        examiner = Examiner(study, survey, 0)
        parts = [examiner.examine(survey.sample.cut(slice(0)))]

    checks = SpotChecks(study.passes, spot_checks, count + len(judge.answered))
    checks.exclude(judge.answered)
    held: list[Examined] = []
    kinds = np.zeros(len(KINDS), int)
    for part in parts:
        kinds += np.bincount(part.kinds, minlength=len(KINDS))
        checks.exclude(part.positions)
        held.append(part)
        if write is not None:
            write(part, False if spot_checks else None)
            held = [_most_suspect(joined(held), rank, PREVIEW_ROWS)]

    suspects = _most_suspect(joined(held), rank)
    drawn = list(map(examiner.examine, checks.blocks(_batch_rows(study))))
    for part in drawn if write else ():
        write(part, True)  # type: ignore[misc]
    rows = suspects if write else joined([suspects, *drawn])
    columns = _with_kept(study, _columns(study, rows), rows, False if spot_checks else None)
    marks = np.arange(len(rows.kinds)) >= len(suspects.kinds) if spot_checks else None
    if spot_checks:
        del columns[SPOT_CHECK]
    totals, review = examiner.totals, review_of(study)
    return Audit(
        **{name: columns[column] for column, name in COLUMNS.items()},
        kept={name: values for name, values in columns.items() if name not in COLUMNS},
        rows_read=study.passes.n_rows,
        listed=int(kinds.sum()) + sum(len(part.kinds) for part in drawn),
        contradicted=survey.contradicted,
        expected_flips=totals.flips,
        classes=study.model.classes,
        flip_rates=totals.rates,
        overlap=1 / examiner.flips.sharpness,
        caution=CAUTION,
        listed_kinds=dict(zip(KINDS, kinds.tolist(), strict=True)),
        contradicted_kinds=dict(zip(KINDS, totals.kinds.tolist(), strict=True)),
        wrong_label_range=_wrong_label_range(study, totals, review),
        held_out_folds=len(study.fold_models.linears) if study.fold_models else 0,
        review=review,
        spot_checks=marks,
    )


def _wrong_label_range(
    study: Study, totals: Totals, review: Review | None
) -> tuple[int, int | None]:
    if review and (shares := review.wrong_labels_interval):
        low, high = (max(round(s * study.passes.n_rows) - review.changed, 0) for s in shares)
        return low, high
    most = max(int(totals.kinds.sum()), round(totals.flips))
    return int(totals.plain_flips), None if study.may_hide_mistakes else most


def _pages(
    study: Study, examiner: Examiner, page: Ranked, missing: int, rank: str
) -> Iterator[Examined]:
    """The ranking, with further passes for each further page that memory needs."""
    if (needed := -(-missing // len(page.margins))) > 1:
        notice(f"Ranking {missing} rows takes {2 * needed} passes. More memory would take fewer.")
    while True:
        yield _most_suspect(_examined(study, examiner, np.sort(page.positions)), rank, missing)
        if (missing := missing - len(page.margins)) <= 0:
            return
        last = float(page.margins[-1]), int(page.positions[-1])
        job = LowestMargins(Judge.of(study), min(missing, page_rows(study)), last)
        page = study.passes.run(job, "ranking suspects")


def _examined(study: Study, examiner: Examiner, positions: Array) -> Examined:
    plan, parts = study.passes.plan, []
    for batch in np.array_split(positions, -(-len(positions) // _batch_rows(study))):
        rows = study.passes.take(batch)
        with progress("Comparing with neighbours", rows.n_rows * plan.row_bytes) as advance:
            parts.append(examiner.examine(rows, lambda n: advance(n * plan.row_bytes)))
        del rows
        plan.make_room()
    return joined(parts)


def _batch_rows(study: Study) -> int:
    return min(study.passes.plan.pilot_rows // 2, BATCH_ROWS)  # They are held twice when joined.


def _most_suspect(rows: Examined, rank: str, count: int | None = None) -> Examined:
    keys = [rows.positions, rows.margins] + [rows.belief] * (rank == "evidence")
    return selected(rows, np.lexsort(keys)[:count])


def _contradicted(judge: Judge, examiner: Examiner, block: Block) -> Examined:
    """They are examined where they are read, so that no row leaves a worker."""
    block = judge.unanswered(block)
    return examiner.examine(block.take(Ranked.of(block, judge).is_contradicted), threads=1)


def _columns(study: Study, rows: Examined) -> dict[str, Array]:
    return {
        "row": study.passes.dataset.row_numbers(rows.positions),
        "given": study.model.labels(rows.codes),
        "predicted": study.model.labels(rows.predictions),
        "margin": rows.margins,
        "flip_probability": rows.flip_probabilities,
        "kind": np.array(KINDS)[rows.kinds],
        "neighbour_support": rows.support,
        "suggested": study.model.labels(rows.suggestions),
    }


def _write(
    write: Write, study: Study, is_for_review: bool, suspects: Examined, mark: bool | None
) -> None:
    for start in range(0, max(len(suspects.kinds), 1), WRITTEN_ROWS):
        rows = selected(suspects, slice(start, start + WRITTEN_ROWS))
        columns = _columns(study, rows)
        if is_for_review:
            columns["corrected"] = np.full(len(rows.kinds), None)
        write(_with_kept(study, columns, rows, mark))


def _with_kept(
    study: Study, columns: dict[str, Array], rows: Examined, mark: bool | None
) -> dict[str, Array]:
    """The column of spot checks goes last, yet a kept column of its name is the one to give way."""
    marks = {} if mark is None else {SPOT_CHECK: np.full(len(rows.kinds), mark)}
    columns = with_kept(columns | marks, study.passes.dataset, rows.positions)
    return {name: values for name, values in columns.items() if name not in marks} | marks
