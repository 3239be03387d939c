"""From a model and one more batch of rows to the next model."""

from dataclasses import replace
from typing import Any

import numpy as np

from streamhs.data.block import Block
from streamhs.data.dataset import Dataset
from streamhs.data.density import is_narrow
from streamhs.data.labels import Census, Labels
from streamhs.diagnostics.drift.summarise import with_updated_summary
from streamhs.engine.gather import Gather
from streamhs.engine.open_passes import open_passes, read_labels
from streamhs.engine.passes import Passes
from streamhs.inputs.request import Request
from streamhs.kernels.csr import CsrMatrix
from streamhs.kernels.dense import DenseMatrix
from streamhs.model.classes import Label
from streamhs.model.fitted import Model
from streamhs.solvers.costs import class_costs
from streamhs.solvers.default.stream import Stream
from streamhs.solvers.room import enough_memory
from streamhs.solvers.settings import Settings
from streamhs.support.errors import InputError
from streamhs.support.events import warn
from streamhs.support.types import Array
from streamhs.support.wording import listing, quoted
from streamhs.workflows.boundary import map_for_stream, unmapped_pilot
from streamhs.workflows.train import described
from streamhs.workflows.warm_start import as_fit, class_places, feature_places, with_map_for


def update(
    request: Request,
    settings: Settings,
    n_jobs: int | None,
    classes: Any,
    model: Model | None,
    stream: Stream | None,
) -> tuple[Model, Stream]:
    """`model` is None at the first batch. `stream` is None where the model came from a fit."""
    request.refuse_evidence("partial_fit")
    if settings.class_weight == "balanced":
        raise InputError(
            "class_weight='balanced' needs the share of each class, which a batch does not show. "
            "Give partial_fit a dict of costs, such as compute_class_weight's."
        )
    positive = request.options.positive if settings.positive is None else settings.positive
    positive = model.schema.positive if model else positive
    known = _classes(classes, positive, model, request.options.label_type == "text")
    # A model of one class so far has no coefficients to carry on from.
    earlier = as_fit(model) if model and not stream and model.coef.any() else None

    def make_dense(dataset: Dataset) -> bool:
        if stream:
            return stream.dtype is not None
        if earlier and earlier.recipe:
            return not earlier.recipe.is_sparse
        return is_narrow(dataset) and not dataset.schema.has_term_weights

    like = model.schema if model else None
    request = replace(request, grows=model is not None)

    def own_need(passes: Passes) -> int:
        return enough_memory(passes.dataset, len(known))

    opening = request, settings.memory, n_jobs, like, True, make_dense, known, own_need
    with open_passes(*opening) as passes:
        labels = read_labels(passes)
        if classes is None and positive is None:
            known = _with_new(known, labels.unknown(known), request.options.label_type == "text")
        passes = passes.coded(labels.for_model(known, positive))
        # A weight means the same in every batch, so it is not taken over the batch's mean.
        passes = passes.piped(weight_sums=None, class_costs=class_costs(settings, known))
        mapping = model and with_map_for(model, passes.dataset.schema)
        passes = passes.mapped(map_for_stream(passes, settings, mapping))
        if stream is None:
            n_classes = len(model.classes if model else known)
            counts = _class_counts(model) if model and earlier else np.zeros(n_classes, int)
            stream = Stream.of(passes, settings, earlier, counts)
        sample = unmapped_pilot(passes, settings.random_state) if passes.dataset.mapper else None
        stream = replace(stream, settings=replace(stream.settings, half_life=settings.half_life))
        if model:
            stream = _grown(stream, passes, model)
        for blocks in passes.stream(Gather().map, "Learning"):
            sample = sample or blocks[0]
            stream = stream.with_rows(_in_layout(blocks[0], stream), passes)
        stream = stream.updated(passes)
    latest = stream.shown or stream.fit
    assert latest is not None and sample is not None
    schema = replace(passes.dataset.schema, positive=None if positive is None else known[1])
    fit = replace(latest, validation=None)
    updated = described(fit, passes, settings, schema, stream.counts.tolist())
    return with_updated_summary(updated, sample, model), stream


def _classes(
    given: Any, positive: Label | None, model: Model | None, as_typed: bool
) -> tuple[Label, ...]:
    if given is None:
        if model is None:
            raise InputError(
                "classes must be passed on the first call to partial_fit, since a batch may lack "
                "some. Give every label that will come, as in classes=np.unique(y)."
            )
        return model.classes
    values = np.ravel(given if hasattr(given, "dtype") else np.array(list(given), object))
    census = Census.of(values, range(len(values))) if len(values) else Census({}, {})
    if len(census.counts) < 2:
        raise InputError(f"classes={given!r} must list every label that will come, 2 or more.")
    if model and tuple(values) == model.classes:
        return model.classes
    classes = Labels(census, None, "classes", as_typed=as_typed).for_training(positive).classes
    if model and class_places(model.classes, classes).min() >= 0:
        return model.classes
    return classes


def _with_new(known: tuple[Label, ...], new: list[Label], as_typed: bool) -> tuple[Label, ...]:
    if not new:
        return known
    values = np.array([*known, *new], object)
    labels = Labels(Census.of(values, range(len(values))), None, "y", as_typed=as_typed)
    return labels.for_training(None).classes


def _grown(stream: Stream, passes: Passes, model: Model) -> Stream:
    """The stream with any categories, words and classes that this batch adds to its model."""
    columns = feature_places(model, passes.dataset.schema)
    classes = class_places(model.classes, passes.classes)
    if new := [quoted(passes.classes[k]) for k in np.flatnonzero(classes < 0)]:
        warn(f"The model takes on labels that it did not know as new classes: {listing(new)}.")
    if not new and np.array_equal(columns, np.arange(model.coef.shape[1])):
        return stream
    return stream.grown(passes, columns, classes)


def _class_counts(model: Model) -> Array:
    """The rows that a model stands for. Its file need not say, and then they are taken as few."""
    counts, n_classes = model.training.get("class_counts", []), len(model.classes)
    is_known = len(counts) == n_classes and sum(counts) >= 1
    return np.array(counts if is_known else [model.coef.shape[1]] * n_classes, int)


def _in_layout(rows: Block, stream: Stream) -> Block:
    """Batches may come in any layout and type, and a stream keeps to its first."""
    if stream.dtype is not None:
        values = rows.features.to_array().astype(stream.dtype, copy=False)
        return rows._replace(features=DenseMatrix(values))
    if isinstance(rows.features, CsrMatrix):
        return rows
    from scipy.sparse import csr_array

    values = rows.features.to_array()
    return rows._replace(features=CsrMatrix.of(csr_array(values.astype(rows.features.precision))))
