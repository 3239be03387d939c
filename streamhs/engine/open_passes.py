"""Opens a user's data for passes: plans memory, picks a scheduler and reads the labels."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from streamhs.data.block import StoredLabels
from streamhs.data.dataset import Dataset
from streamhs.data.delegation import delegating_to
from streamhs.data.density import is_better_dense
from streamhs.data.labels import Census, Labels
from streamhs.data.pipeline import LabelPipeline, Pipeline
from streamhs.engine.blas import one_blas_thread
from streamhs.engine.job import Job
from streamhs.engine.ledger import Ledger
from streamhs.engine.memory_plan import MemoryPlan
from streamhs.engine.passes import Passes
from streamhs.engine.schedulers import Threads, choose_scheduler, on_workers
from streamhs.inputs.opening import opened
from streamhs.inputs.request import Request
from streamhs.kernels.matrix import NotFiniteError
from streamhs.model.classes import Label, class_key, rest_label
from streamhs.model.fitted import Model
from streamhs.model.schema import Schema
from streamhs.support.errors import BudgetError, ClusterError, DamageError, InputError
from streamhs.support.sizes import format_size, parse_memory, spare_memory


@contextmanager
def open_passes(
    request: Request,
    memory: str | int,
    n_jobs: int | None,
    like: Schema | None = None,
    labels: bool | None = True,
    make_dense: Callable[[Dataset], bool] = is_better_dense,
    classes: tuple[Label, ...] = (),
    own_need: Callable[[Passes], int] | None = None,
) -> Iterator[Passes]:
    """Passes over the data. If it changes before the block ends, that is an error.

    `make_dense` says whether the zeros of sparse rows are filled in, a block at a time.
    Corrections may name one of `classes`, even if the data has no row of it.
    If the budget is too small to read with, the error names one that also meets the caller's
    `own_need`, which is given passes that can read only the labels.
    """
    budget = parse_memory(memory)
    if n_jobs is not None and (not hasattr(n_jobs, "__index__") or n_jobs == 0):
        raise InputError(f"n_jobs={n_jobs!r} is not a number of threads. Give 1 or more.")
    with (
        delegating_to(on_workers),
        opened(request, budget, like, labels) as dataset,
        one_blas_thread,
    ):
        if request.options.beside(like).label_type == "text":
            dataset = replace(dataset, schema=dataset.schema.with_typed_labels())
        if request.sheets and request.has_votes and labels is not False:
            dataset = request.sheets.with_votes(dataset, budget)
        if dataset.is_sparse and make_dense(dataset):
            dataset = replace(dataset, is_sparse=False)
        try:
            plan = MemoryPlan.of(dataset, budget)
        except BudgetError as error:
            if own_need is None:
                raise
            plan = MemoryPlan.of(dataset.without_features(), budget)
            need = own_need(Passes(Pipeline(dataset), plan, Threads(1), Ledger(dataset)))
            amounts = format_size(error.need), format_size(max(need, error.need))
            raise BudgetError(str(error).replace(*amounts)) from None
        scheduler = choose_scheduler(dataset, plan, n_jobs, spare_memory(memory))
        ledger = Ledger(dataset)
        try:
            passes = Passes(Pipeline(dataset), plan, scheduler, ledger, n_jobs)
            if request.sheets and dataset.labels is not None and labels is not False:
                positive = like.positive if like else request.options.positive
                passes = passes.piped(dataset=request.sheets.apply(passes, classes, positive))
            yield passes
        except (DamageError, ClusterError, ValueError, NotFiniteError):
            # A change to the store, or damage that reached the pilot, would be the real cause.
            ledger.check_unchanged()
            ledger.check_sample()
            raise
        ledger.check_unchanged()


@contextmanager
def open_passes_for(
    model: Model,
    request: Request,
    memory: str | int,
    n_jobs: int | None,
    labels: bool = True,
    strangers: bool = False,
    make_dense: Callable[[Dataset], bool] = is_better_dense,
    mapped: bool = True,
) -> Iterator[Passes]:
    """Passes over data in a model's terms: its columns in its order, and its classes as codes.

    If `mapped`, the model's feature map is applied, so that blocks suit its coefficients.
    A label that the model does not know is an error, unless `strangers` are allowed.
    """
    with open_passes(
        request, memory, n_jobs, model.schema, labels, make_dense, model.classes
    ) as passes:
        if mapped:
            passes = passes.mapped(model.feature_map, np.float32 if labels else np.float64)
        if labels:
            ours, theirs = model.schema.positive, passes.dataset.schema.positive
            key = class_key(model.schema.has_typed_labels)
            if theirs is not None and key(theirs) not in map(key, model.classes):
                raise InputError(
                    f"{passes.dataset.name} was read with --positive {theirs!r}, and the model's "
                    f"classes are {model.classes}. Ingest it with the model's labels."
                )
            found, merged = read_labels(passes), model.training.get("merged_labels", ())
            # A model of a few labels against one knows which they were, unless it is an old one.
            if ours is not None and (merged or not model.is_one_against_rest):
                seen = *model.classes, *merged, rest_label(ours)
                found.warn_of_unseen(seen, model.classes[0])
            passes = passes.coded(found.for_model(model.classes, ours, strangers))
        yield passes


def read_labels(passes: Passes) -> Labels:
    dataset = passes.dataset
    census = passes.scan_labels(_CountLabels(), LabelPipeline(dataset))
    if census is None:
        raise InputError(
            f"{dataset.where(dataset.weight_name)} is zero for every row. Give some rows a weight."
        )
    names, merged = dataset.attributes.get("labels"), dataset.attributes.get("merged_labels", ())
    return Labels(census, names, dataset.where("y"), merged, dataset.schema.has_typed_labels)


class _CountLabels(Job[Census]):
    def map(self, block: StoredLabels) -> Census:
        return Census.of(block.values, block.positions)

    def combine(self, earlier: Census, later: Census) -> Census:
        return earlier.merged(later)
