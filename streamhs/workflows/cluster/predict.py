"""`predict` to a store: each task scores the rows of some output chunks, and writes them."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from streamhs.data.block import light_rows
from streamhs.data.table_writer import store_arrays, without_nulls
from streamhs.data.zarr.store_writer import Appender, new_store
from streamhs.diagnostics.drift.tally import spread_positions
from streamhs.diagnostics.drift.watch import Watch
from streamhs.engine.cluster.scheduler import Cluster
from streamhs.engine.job import EachBlock
from streamhs.engine.open_passes import open_passes_for
from streamhs.engine.task_graph import Span, Work
from streamhs.inputs.request import Request, locations
from streamhs.inputs.stores import stores_among
from streamhs.model.fitted import Model
from streamhs.model.light.scores import Rows
from streamhs.support.paths import PathLike
from streamhs.support.types import Array
from streamhs.workflows.cluster.sharing import is_shared
from streamhs.workflows.lacking import LackingColumns
from streamhs.workflows.scoring import Scorer, on_light_rows
from streamhs.workflows.serve import Lines

if TYPE_CHECKING:
    from streamhs.workflows.prediction_table import Answers

# These first rows show each column's type, and how long its text is.
TRIAL_ROWS = 1000


def predict_on_workers(
    model: Model,
    request: Request,
    answers: "Answers",
    target: PathLike,
    memory: str | int,
    overwrite: bool,
) -> int | None:
    """The number of rows, or None if workers cannot do it and nothing was written."""
    if not ((paths := locations(request.X)) and stores_among(paths)):
        return None
    if request.options.missing == "mean":
        request = replace(request, on_lacking=LackingColumns(model))
    try:
        with (
            new_store(target, overwrite) as store,
            open_passes_for(model, request, memory, None, labels=False, mapped=False) as passes,
        ):
            cluster, plan, n_rows = passes.scheduler, passes.plan, passes.dataset.n_rows
            if not (isinstance(cluster, Cluster) and is_shared(cluster, store.location)):
                raise _NotShared
            scorer = Scorer.of(model, partial(on_light_rows, answers))
            job = EachBlock(partial(scorer.with_sample, spread_positions(n_rows, scorer.n_sampled)))
            work = Work(job, passes.pipeline, plan.block_rows, verify=True)
            task = _Predictor(model, answers, work, plan.bounds)
            (columns,) = cluster.map(task.first_columns, [None], [0], "Predicting")

            # A small output gets small chunks, since one task must write the whole of a chunk.
            step = cluster.task_size(n_rows, plan.row_bytes)
            arrays = store_arrays(store, columns, max(step, int(np.diff(plan.bounds).max())))
            chunk_rows = max(array.chunk_rows for array in arrays)
            step = max(step // chunk_rows, 1) * chunk_rows
            parts = [range(top, min(top + step, n_rows)) for top in range(0, n_rows, step)]
            write = partial(task.write, [array.reserve(n_rows) for array in arrays])
            sizes = [len(rows) * plan.row_bytes for rows in parts]
            samples = cluster.map(write, parts, sizes, "Predicting", plan.max_threads)
    except _NotShared:
        return None
    watch = Watch(model)
    for sample, size in (pair for part in samples for pair in part):
        watch.see(sample, size)
    watch.warn()
    return n_rows


class _NotShared(Exception):
    """Gives up the draft."""


@dataclass(frozen=True)
class _Predictor:
    model: Model
    answers: "Answers"
    work: Work
    bounds: Array

    def first_columns(self, _: None) -> dict[str, Array]:
        (values, _sample), *_others = self.work.fold([Span(0, min(TRIAL_ROWS, self.bounds[1]))])
        return self._columns(values, 0)

    def write(self, locations: list[str], rows: range) -> list[tuple[Rows, int]]:
        """Gives a few rows of each block and its size, to compare with the training rows."""
        arrays = [Appender.within(location, rows.start) for location in locations]
        inner = self.bounds[(self.bounds > rows.start) & (self.bounds < rows.stop)].tolist()
        samples = []
        for start, stop in pairwise([rows.start, *inner, rows.stop]):
            for values, sample in self.work.fold([Span(start, stop)]):
                for array, column in zip(
                    arrays, self._columns(values, start).values(), strict=True
                ):
                    array.append(without_nulls(column))
                samples.append((light_rows(sample), len(values)))
                start += len(values)
        for array in arrays:
            array.flush()
        return samples

    def _columns(self, values: Array, first: int) -> dict[str, Array]:
        dataset, positions = self.work.pipeline.dataset, np.arange(first, first + len(values))
        lines = Lines(values, dataset.row_numbers(positions), dataset.kept_at(positions))
        return self.answers.columns(self.model, lines)
