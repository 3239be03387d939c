"""From data and settings to a model. The estimator and the command line both come here."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from streamhs.data.density import is_better_dense, must_be_dense
from streamhs.data.labels import Coding
from streamhs.data.odd_labels import warn_of_odd_labels
from streamhs.data.zarr.zarr_reader import ZarrReader
from streamhs.diagnostics.row_ids import warn_of_row_ids
from streamhs.diagnostics.theory.needs import rows_needed
from streamhs.engine.gather import Checksum
from streamhs.engine.journal import Journal, digest
from streamhs.engine.ledger import Ledger
from streamhs.engine.open_passes import open_passes, read_labels
from streamhs.engine.passes import Passes
from streamhs.inputs.opening import Request
from streamhs.model.classes import label_key
from streamhs.model.fitted import Model
from streamhs.model.probabilities import Calibration
from streamhs.model.softmax import SoftmaxCalibration
from streamhs.sampling.class_pilot import draw_class_pilot
from streamhs.sampling.pilot import draw_pilot
from streamhs.solvers import auto, convex, opgd, steps
from streamhs.solvers.result import Fit
from streamhs.solvers.settings import Settings
from streamhs.solvers.steps import sparse
from streamhs.solvers.used_columns import on_used_columns
from streamhs.solvers.validation import calibration_for, warn_if_poor
from streamhs.storage.targets import check_file_target
from streamhs.support.errors import InputError
from streamhs.support.events import notice, warn
from streamhs.support.paths import PathLike
from streamhs.support.sizes import MIB
from streamhs.support.types import Array
from streamhs.support.version import __version__

SOLVERS = {"auto": auto.solve, "opgd": opgd.solve, "convex": convex.solve}

# Rewriting a store costs about three slow passes, and is not worth a word on small data.
REWRITE_PAYS_FROM = 256 * MIB


def train(
    request: Request,
    settings: Settings,
    n_jobs: int | None = None,
    checkpoint: PathLike | None = None,
) -> Model:
    if checkpoint is not None:
        check_file_target(checkpoint)
    for name in settings.unused():
        warn(f"{name}={getattr(settings, name)!r} has no effect on solver={settings.solver!r}.")
    if settings.positive is None:
        settings = replace(settings, positive=request.options.positive)
    request = replace(request, options=replace(request.options, positive=settings.positive))

    make_dense = must_be_dense if settings.solver == "opgd" else is_better_dense
    with open_passes(request, settings.memory, n_jobs, make_dense=make_dense) as passes:
        schema = passes.dataset.schema
        positive = schema.positive if settings.positive is None else settings.positive
        coding = read_labels(passes).for_training(positive)
        settings.check_classes(len(coding.classes))
        if len(coding.classes) > 2:
            counts = dict(zip(coding.classes, coding.counts, strict=True))
            warn_of_odd_labels(counts, passes.dataset.where("y"))
        passes = passes.coded(coding)
        passes = passes.piped(class_costs=_class_costs(settings, coding, passes))
        options = _options(settings, passes)
        if checkpoint is not None:
            journal = Journal(
                checkpoint, _fingerprint(passes, coding), options, settings.own_pass_limit
            )
            passes = replace(passes, journal=journal)
        _advise_on_layout(passes)
        _advise_on_rows(passes, settings)

        fit, calibration = on_used_columns(_solve, passes, settings)

    training = {
        "streamhs": __version__,
        "options": options,
        "rows": passes.n_rows,
        "class_counts": list(coding.counts),
        "passes": passes.ledger.rows_read / passes.dataset.n_rows,
        **_account(fit),
        **({"weighted": True} if passes.pipeline.weight_sums else {}),
        **({"merged_labels": list(coding.merged)} if coding.merged else {}),
    }
    schema = replace(schema, positive=None if positive is None else coding.classes[1])
    return Model(
        fit.linear.coef, fit.linear.intercept, coding.classes, schema, calibration, training
    )


def _solve(passes: Passes, settings: Settings) -> tuple[Fit, Calibration | SoftmaxCalibration]:
    rows = passes
    if settings.solver == "auto" and passes.n_rows <= passes.plan.working_rows:
        rows = passes.loaded()
    takes_row_steps = settings.solver == "auto" and passes.dataset.is_sparse
    if len(passes.classes) > 2 or takes_row_steps:
        pilot = draw_class_pilot(rows, settings.random_state)
        warn_of_row_ids(passes.dataset, pilot)
        solver = sparse if takes_row_steps else steps if settings.solver == "auto" else convex
        fit = solver.solve(rows, pilot, settings)
        warn_if_poor(fit, pilot, passes.classes)
        return fit, fit.calibration or SoftmaxCalibration()
    pilot = draw_pilot(rows, settings.random_state, thrifty=settings.solver == "auto")
    warn_of_row_ids(passes.dataset, pilot)
    fit = SOLVERS[settings.solver](rows, pilot, settings)
    warn_if_poor(fit, pilot, passes.classes)
    scores = fit.linear.scores(pilot.features)[0]
    return fit, fit.calibration or calibration_for(passes, scores, pilot.codes, pilot.weights)


def _class_costs(settings: Settings, coding: Coding, passes: Passes) -> Array | None:
    if settings.class_weight is None:
        return None
    weights = passes.pipeline.weight_sums
    counts = weights.by_class if weights else np.array(coding.counts)
    costs = counts.sum() / (len(counts) * counts)
    if isinstance(settings.class_weight, Mapping):
        given = {label_key(_plain(label)): cost for label, cost in settings.class_weight.items()}
        keys = [label_key(label) for label in coding.classes]
        if set(given) - set(keys):
            raise InputError(
                f"class_weight names {list(settings.class_weight)}, but the classes are "
                f"{list(coding.classes)}. Use those as its keys."
            )
        costs = np.array([given.get(key, 1.0) for key in keys], float)
    if settings.solver == "auto":  # Its tolerances count in rows, so only the ratio may matter.
        costs *= counts.sum() / (costs @ counts)
    return np.asarray(costs)


def _options(settings: Settings, passes: Passes) -> dict[str, Any]:
    """The settings as JSON values."""
    options = {name: _plain(value) for name, value in asdict(settings).items()}
    if isinstance(weights := settings.class_weight, Mapping):
        options["class_weight"] = {str(label): float(cost) for label, cost in weights.items()}
    return options | {"memory": passes.plan.memory}


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _fingerprint(passes: Passes, coding: Coding) -> str:
    dataset = passes.dataset
    marks = [reader.fingerprint() for reader in dataset.readers]
    if None in marks:
        marks.append(str(replace(passes, ledger=Ledger(dataset)).run(Checksum(), "checksum")))
    if corrections := dataset.corrections:
        marks.append(digest((corrections.positions, repr(corrections.values.tolist()))))
    return digest((dataset.features.shape, dataset.dtype, coding.key, marks))


def _advise_on_layout(passes: Passes) -> None:
    reader, size = passes.dataset.features, passes.n_rows * passes.dataset.row_bytes
    is_slow = isinstance(reader, ZarrReader) and not (reader.is_fast or reader.remote)
    if is_slow and size > REWRITE_PAYS_FROM:
        notice(
            f"{passes.dataset.name or 'X'} must be decoded or rearranged on every pass. To fit it "
            "more than once, rewrite it first: streamhs ingest STORE -o FAST.zarr"
        )


def _advise_on_rows(passes: Passes, settings: Settings) -> None:
    if settings.epsilon is None:
        return
    needed = rows_needed(passes.n_features, settings.epsilon, settings.solver)
    if passes.n_rows < needed:
        warn(
            f"{passes.n_rows} rows are too few for epsilon={settings.epsilon}: on normal features, "
            f"this solver needs about {needed}. Sampling error may outweigh the noise."
        )


def _account(fit: Fit) -> dict[str, Any]:
    history = [
        {"round": number, **{name: _listed(value) for name, value in record._asdict().items()}}
        for number, record in enumerate(fit.history, start=1)
    ]
    validation = fit.validation and {k: _listed(v) for k, v in fit.validation._asdict().items()}
    return {"stop_reason": fit.stop_reason, "validation": validation, "history": history}


def _listed(value: Any) -> Any:
    return [_plain(item) for item in value] if isinstance(value, tuple) else _plain(value)
