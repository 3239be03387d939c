"""Opens a user's data for passes: plans memory, picks a scheduler and reads the labels."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from streamhs.data.dataset import CodeCache
from streamhs.data.labels import Coding, Labels
from streamhs.engine.blas import one_blas_thread
from streamhs.engine.gather import CountLabels
from streamhs.engine.job import NotFiniteError
from streamhs.engine.memory_plan import MemoryPlan
from streamhs.engine.passes import Passes
from streamhs.engine.schedulers import choose_scheduler
from streamhs.inputs.opening import Request, opened
from streamhs.model.classes import label_key
from streamhs.model.fitted import Model
from streamhs.model.schema import Schema
from streamhs.support.errors import ClusterError, DamageError, InputError
from streamhs.support.sizes import parse_memory


@contextmanager
def open_passes(
    request: Request,
    memory: str | int,
    n_jobs: int | None,
    like: Schema | None = None,
    labels: bool | None = True,
) -> Iterator[Passes]:
    """Passes over the data. If it changes before the block ends, that is an error."""
    budget = parse_memory(memory)
    if n_jobs is not None and (not hasattr(n_jobs, "__index__") or n_jobs == 0):
        raise InputError(f"n_jobs={n_jobs!r} is not a number of threads. Give 1 or more.")
    with opened(request, budget, like, labels) as dataset, one_blas_thread:
        plan = MemoryPlan.of(dataset, budget)
        passes = Passes(dataset, plan, choose_scheduler(dataset, plan, n_jobs), n_jobs)
        try:
            yield passes
        except (DamageError, ClusterError, ValueError, NotFiniteError):
            # A change to the store, or damage that reached the pilot, would be the real cause.
            passes.check_unchanged()
            passes.check_sample()
            raise
        passes.check_unchanged()


@contextmanager
def open_passes_for(
    model: Model, request: Request, memory: str | int, n_jobs: int | None, labels: bool = True
) -> Iterator[Passes]:
    """Passes over data in a model's terms: its columns in its order, and its classes as codes."""
    with open_passes(request, memory, n_jobs, model.schema, labels) as passes:
        if labels:
            ours, theirs = model.schema.positive, passes.dataset.schema.positive
            if theirs is not None and label_key(theirs) not in map(label_key, model.classes):
                raise InputError(
                    f"{passes.dataset.name} was read with --positive {theirs!r}, and the model's "
                    f"classes are {model.classes}. Ingest it with the model's labels."
                )
            use_coding(passes, read_labels(passes).for_model(model.classes, ours))
        yield passes


def read_labels(passes: Passes) -> Labels:
    dataset = passes.dataset
    census = passes.scan_labels(CountLabels())
    return Labels(census, dataset.attributes.get("labels"), dataset.where("y"))


def use_coding(passes: Passes, coding: Coding, costs: tuple[float, float] | None = None) -> None:
    """From here on, blocks carry class codes, and weights if there are costs."""
    cached = CodeCache() if passes.plan.caches_labels else None
    passes.dataset = replace(passes.dataset, coding=coding, costs=costs, cache=cached)
