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
from streamhs.diagnostics.audit.evidence import KINDS, Examined, Examiner
from streamhs.diagnostics.audit.ranking import LowestMargins, Ranked, joined, selected
from streamhs.diagnostics.audit.survey import Survey, Surveyed, page_rows
from streamhs.diagnostics.memorising import with_fair_scores
from streamhs.diagnostics.records import check_count
from streamhs.diagnostics.study import Study, studying
from streamhs.files.review import has_answers
from streamhs.inputs.opening import Request
from streamhs.model.classes import Label
from streamhs.model.fitted import Model
from streamhs.sampling.folds import FoldModels
from streamhs.support.errors import InputError
from streamhs.support.events import notice, progress, warn
from streamhs.support.paths import PathLike
from streamhs.support.sizes import parse_memory
from streamhs.support.types import Array

if TYPE_CHECKING:
    import pyarrow

RANKS = ("evidence", "margin")
CAUTION = (
    "Near the boundary, overlap of the classes and wrong labels cannot be told apart. Trust the "
    "suspects that lie far from it, and read the rates as estimates."
)
ADVICE = {
    "isolated": "The model and the nearest rows both contradict the label. Review these first.",
    "clustered": "The nearest rows share the label. Look at a few: if they are wrong, a source of "
    "labels is at fault; if right, the true boundary is not flat.",
    "borderline": "The evidence is weak or mixed, as where classes overlap. Review these last.",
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

    @property
    def has_rates(self) -> bool:
        """Whether flips can be told from overlap for any class."""
        return any(rate is not None for rate in self.flip_rates)

    def to_arrow(self) -> "pyarrow.Table":
        """The suspects as a table, with the columns of the audit's file."""
        columns = {column: getattr(self, name) for column, name in COLUMNS.items()}
        return as_arrow(columns | self.kept)


def audit(
    model: Model,
    request: Request,
    memory: str | int,
    n_jobs: int | None,
    top: int | None,
    out: PathLike | None = None,
    overwrite: bool = False,
    rank: str = "evidence",
) -> Audit:
    """The `top` most suspect rows or, with None, every row that the model contradicts."""
    top = None if top is None else check_count("top", top)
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
        return list_suspects(
            study, survey, top, rank, write and partial(_write, write, study, is_for_review)
        )


def list_suspects(
    study: Study,
    survey: Surveyed,
    top: int | None,
    rank: str,
    write: Callable[[Examined], None] | None = None,
) -> Audit:
    if top is None:
        examiner = Examiner(study, survey, survey.contradicted)
        select = partial(_contradicted, study.scorer)
        parts: Iterable[Examined] = map(
            examiner.examine, study.passes.stream(select, "Listing suspects")
        )
    else:
        top = min(top, study.passes.n_rows)
        examiner = Examiner(study, survey, max(top, len(survey.shortlist.margins)))
        parts = _pages(study, examiner, survey.shortlist, top, rank)

    held: list[Examined] = []
    kinds = np.zeros(len(KINDS), int)
    for part in parts:
        kinds += np.bincount(part.kinds, minlength=len(KINDS))
        held.append(part)
        if write is not None:
            write(part)
            held = [_most_suspect(joined(held), rank, PREVIEW_ROWS)]

    suspects = _most_suspect(joined(held), rank)
    columns = with_kept(_columns(study, suspects), study.passes.dataset, suspects.positions)
    return Audit(
        **{name: columns[column] for column, name in COLUMNS.items()},
        kept={name: values for name, values in columns.items() if name not in COLUMNS},
        rows_read=study.passes.n_rows,
        listed=int(kinds.sum()),
        contradicted=survey.contradicted,
        expected_flips=examiner.totals.flips,
        classes=study.model.classes,
        flip_rates=examiner.totals.rates,
        overlap=1 / examiner.flips.sharpness,
        caution=CAUTION,
        listed_kinds=dict(zip(KINDS, kinds.tolist(), strict=True)),
        contradicted_kinds=dict(zip(KINDS, examiner.totals.kinds.tolist(), strict=True)),
    )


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
        job = LowestMargins(study.scorer, min(missing, page_rows(study)), last)
        page = study.passes.run(job, "ranking suspects")


def _examined(study: Study, examiner: Examiner, positions: Array) -> Examined:
    plan, parts = study.passes.plan, []
    size = min(plan.pilot_rows // 2, BATCH_ROWS)  # They are held twice while they are joined.
    for batch in np.array_split(positions, -(-len(positions) // size)):
        rows = study.passes.take(batch)
        with progress("Comparing with neighbours", rows.n_rows * plan.row_bytes) as advance:
            parts.append(examiner.examine(rows, lambda n: advance(n * plan.row_bytes)))
        del rows
        plan.make_room()
    return joined(parts)


def _most_suspect(rows: Examined, rank: str, count: int | None = None) -> Examined:
    keys = [rows.positions, rows.margins] + [rows.belief] * (rank == "evidence")
    return selected(rows, np.lexsort(keys)[:count])


def _contradicted(scorer: FoldModels, block: Block) -> Block:
    return block.take(Ranked.of(block, scorer).is_contradicted)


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


def _write(write: Write, study: Study, is_for_review: bool, suspects: Examined) -> None:
    for start in range(0, max(len(suspects.kinds), 1), WRITTEN_ROWS):
        rows = selected(suspects, slice(start, start + WRITTEN_ROWS))
        columns = _columns(study, rows)
        if is_for_review:
            columns["corrected"] = np.full(len(rows.kinds), None)
        write(with_kept(columns, study.passes.dataset, rows.positions))
