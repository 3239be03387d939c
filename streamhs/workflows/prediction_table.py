"""Each row's prediction, score, probability and reasons, as a table."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from streamhs.data.table_writer import as_arrow, beside_kept, check_table_target, new_table
from streamhs.diagnostics.reasons import Explainer
from streamhs.diagnostics.records import check_count, check_threshold
from streamhs.inputs.request import Request
from streamhs.model.fitted import Model
from streamhs.model.light.scores import Rows
from streamhs.model.linear import predicted_codes
from streamhs.model.probabilities import Calibration
from streamhs.model.softmax import SoftmaxCalibration
from streamhs.support.errors import InputError
from streamhs.support.forks import active_client
from streamhs.support.paths import PathLike
from streamhs.support.types import Array
from streamhs.workflows.serve import Lines, is_file_of_few_rows, lines_of_file

# Labels are far larger as text than as codes, so a block is written in parts of this size.
WRITTEN_VALUES = 2**17


def predict_to_file(
    model: Model,
    request: Request,
    target: PathLike,
    memory: str | int,
    n_jobs: int | None,
    overwrite: bool = False,
    top: int = 1,
    threshold: float | None = None,
    explain: int | None = None,
) -> int:
    """Write each row's number, prediction, score and probability. Returns the number of rows.

    For many classes these are the winner's, and `top` adds those of the runners-up.
    `explain` adds that many reasons.
    """
    answers, n_rows = Answers.of(model, top, threshold, explain), 0
    if active_client() and check_table_target(target, overwrite) == "zarr":
        from streamhs.workflows.cluster.predict import predict_on_workers

        if written := predict_on_workers(model, request, answers, target, memory, overwrite):
            return written
    with new_table(target, overwrite) as write:
        if is_file_of_few_rows(model, request, memory):
            parts = lines_of_file(model, request, answers, memory)
        else:
            parts = _lines(model, request, answers, memory, n_jobs)
        with closing(parts):
            for lines in parts:
                write(answers.columns(model, lines))
                n_rows += len(lines.values)
    return n_rows


def explain_to_table(
    model: Model, request: Request, memory: str | int, n_jobs: int | None, top: int
) -> Any:
    """The same columns as an Arrow table, with the scores that the estimator gives."""
    import pyarrow

    model = model.in_label_order()
    answers = Answers.of(model, explain=check_count("top", top))
    parts = _lines(model, request, answers, memory, n_jobs)
    return pyarrow.concat_tables([as_arrow(answers.columns(model, lines)) for lines in parts])


@dataclass(frozen=True)
class Answers:
    """Makes a line of numbers for each row, on any worker, and then columns of those."""

    calibration: Calibration | SoftmaxCalibration
    top: int
    threshold: float | None
    explainer: Explainer | None

    @classmethod
    def of(
        cls, model: Model, top: int = 1, threshold: float | None = None, explain: int | None = None
    ) -> Self:
        n_classes, top = len(model.classes), check_count("top", top)
        threshold = check_threshold(threshold, n_classes)
        if n_classes == 2 and top > 1:
            raise InputError(
                f"top={top} is for many classes, and this model has two. Leave it out."
            )
        explainer = (
            None if explain is None else Explainer.of(model, check_count("explain", explain))
        )
        return cls(model.calibration, min(top, n_classes), threshold, explainer)

    @property
    def row_bytes(self) -> int:
        return 24 * self.top + (16 * self.explainer.top if self.explainer else 0)

    def __call__(self, rows: Rows, scores: Array) -> Array:
        """The code, score and probability of each of the best classes, and then any reasons."""
        reasons = (
            [self.explainer(rows, scores).reshape(scores.shape[1], -1)] if self.explainer else []
        )
        chances = self.calibration.probabilities(scores)
        if len(scores) == 1:  # The score and the probability are always the second class's.
            codes = (
                predicted_codes(scores) if self.threshold is None else chances[1] >= self.threshold
            )
            return np.column_stack([codes, scores[0], chances[1], *reasons])
        best, each = [], np.arange(scores.shape[1])
        for _ in range(self.top):
            codes = predicted_codes(scores)
            best += [codes, scores[codes, each], chances[codes, each]]
            scores[codes, each] = -np.inf
        return np.column_stack([*best, *reasons])

    def columns(self, model: Model, lines: Lines) -> dict[str, Array]:
        columns, (best, reasons) = {"row": lines.numbers}, np.hsplit(lines.values, [3 * self.top])
        for place, (codes, scores, chances) in enumerate(best.T.reshape(self.top, 3, -1), start=1):
            ending = f"_{place}" if place > 1 else ""
            columns[f"prediction{ending}"] = model.labels(codes)
            columns |= {f"score{ending}": scores, f"probability{ending}": chances}
        if self.explainer:
            found = reasons.reshape(len(reasons), -1, 2)
            columns |= self.explainer.columns(found, model.schema.inputs)
        return beside_kept(columns, lines.kept)


def _lines(
    model: Model, request: Request, answers: Answers, memory: str | int, n_jobs: int | None
) -> Generator[Lines]:
    from streamhs.workflows.scoring import on_light_rows, scored  # A few rows need no engine.

    convert = partial(on_light_rows, answers)
    with closing(scored(model, request, convert, answers.row_bytes, memory, n_jobs)) as parts:
        for values, dataset, first, _ in parts:
            for rows in np.array_split(values, min(-(-values.size // WRITTEN_VALUES), len(values))):
                positions = np.arange(first, first := first + len(rows))
                yield Lines(rows, dataset.row_numbers(positions), dataset.kept_at(positions))
