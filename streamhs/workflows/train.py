"""From data and settings to a model. The estimator and the command line both come here."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from streamhs.data.density import is_better_dense, must_be_dense
from streamhs.data.labels import Coding
from streamhs.data.odd_labels import warn_of_odd_labels
from streamhs.data.zarr.zarr_reader import ZarrReader
from streamhs.diagnostics.drift.summarise import with_summary
from streamhs.diagnostics.leaks import warn_of_encoded_ids, warn_of_order
from streamhs.diagnostics.row_ids import warn_of_row_ids
from streamhs.diagnostics.theory.needs import rows_needed
from streamhs.engine.gather import Checksum
from streamhs.engine.journal import Journal, digest
from streamhs.engine.ledger import Ledger
from streamhs.engine.open_passes import open_passes, read_labels
from streamhs.engine.passes import Passes
from streamhs.inputs.request import Request
from streamhs.model.fitted import Model
from streamhs.model.probabilities import Calibration
from streamhs.model.schema import Schema
from streamhs.model.softmax import SoftmaxCalibration
from streamhs.sampling.class_pilot import draw_class_pilot
from streamhs.sampling.pilot import draw_pilot
from streamhs.sampling.split_keys import with_copies, with_groups_and_times, with_split_keys
from streamhs.solvers import convex, opgd
from streamhs.solvers.costs import scaled_costs
from streamhs.solvers.default import solver as default
from streamhs.solvers.result import Fit
from streamhs.solvers.room import enough_memory, without_spare_models
from streamhs.solvers.settings import Settings
from streamhs.solvers.used_columns import on_used_columns
from streamhs.solvers.validation import calibration_for, warn_if_poor
from streamhs.storage.targets import check_file_target
from streamhs.support.events import notice, warn
from streamhs.support.paths import PathLike
from streamhs.support.sizes import MIB
from streamhs.support.version import __version__
from streamhs.workflows.boundary import map_for_fit, start_for, unmapped_pilot
from streamhs.workflows.warm_start import matched, reading_like, with_map_for

# Rewriting a store costs about three slow passes, and is not worth a word on small data.
REWRITE_PAYS_FROM = 256 * MIB


def train(
    request: Request,
    settings: Settings,
    n_jobs: int | None = None,
    checkpoint: PathLike | None = None,
    earlier: Model | None = None,
) -> Model:
    """`earlier` is a model to start from."""
    if checkpoint is not None:
        check_file_target(checkpoint)
    for name in settings.unused():
        warn(f"{name}={getattr(settings, name)!r} has no effect on solver={settings.solver!r}.")
    if settings.half_life is not None:
        warn("half_life has no effect on fit, where all rows count alike. It is for partial_fit.")
    if earlier and settings.solver == "opgd":
        warn("A warm start has no effect on solver='opgd'.")
        earlier = None
    earlier = start_for(settings, earlier)
    for positive in (request.options.positive, earlier.schema.positive if earlier else None):
        if settings.positive is None:
            settings = replace(settings, positive=positive)
    request = replace(request, options=replace(request.options, positive=settings.positive))

    make_dense = must_be_dense if settings.solver == "opgd" else is_better_dense
    like = reading_like(earlier)
    request = replace(request, grows=like is not None)

    def own_need(passes: Passes) -> int:
        classes = read_labels(passes).for_training(settings.positive).classes
        return enough_memory(passes.dataset, len(classes))

    opening = request, settings.memory, n_jobs, like
    with open_passes(*opening, make_dense=make_dense, own_need=own_need) as passes:
        schema = passes.dataset.schema
        positive = schema.positive if settings.positive is None else settings.positive
        coding = read_labels(passes).for_training(positive)
        settings.check_classes(len(coding.classes))
        if len(coding.classes) > 2:
            counts = dict(zip(coding.classes, coding.counts, strict=True))
            warn_of_odd_labels(counts, passes.dataset.where("y"), coding.as_typed)
        start = matched(earlier, schema, coding.classes) if earlier else None
        passes = passes.coded(coding)
        passes = passes.piped(class_costs=scaled_costs(settings, passes))
        passes = _with_splits(passes, settings)
        earlier = earlier and with_map_for(earlier, schema)
        feature_map = map_for_fit(passes, settings, earlier)
        if earlier and earlier.feature_map is not feature_map:
            start = None
        _advise_on_layout(passes)
        passes = passes.mapped(feature_map)
        if checkpoint is not None:
            marks = _fingerprint(passes, coding, start), _options(settings, passes)
            passes = replace(passes, journal=Journal(checkpoint, *marks, settings.own_pass_limit))
        _advise_on_rows(passes, settings)

        solve = partial(on_used_columns, partial(_solve, settings), start=start)
        with without_spare_models(passes):
            if passes.dataset.reviewed or passes.dataset.votes:
                from streamhs.truth.fitting import fit_true_labels  # SciPy is slow to import.

                fit = fit_true_labels(passes, solve, settings.random_state)
            else:
                fit = solve(passes)
        if feature_map:
            fit = replace(fit, sample=unmapped_pilot(passes, settings.random_state))
        if fit.sample and _may_leak(passes, fit):
            warn_of_encoded_ids(passes.dataset, fit.sample)
    schema = replace(schema, positive=None if positive is None else coding.classes[1])
    model = described(fit, passes, settings, schema, list(coding.counts))
    return with_summary(model, fit.sample) if fit.sample else model


def described(
    fit: Fit, passes: Passes, settings: Settings, schema: Schema, counts: list[int]
) -> Model:
    """The model of a fit to these counts of rows, with an account of its training."""
    coding = passes.pipeline.coding
    assert coding is not None
    training = {
        "streamhs": __version__,
        "options": _options(settings, passes),
        "rows": sum(counts),
        "class_counts": counts,
        "passes": passes.ledger.rows_read / passes.dataset.n_rows,
        **_account(fit),
        **({"recipe": fit.recipe.to_json()} if fit.recipe else {}),
        **({"weighted": True} if passes.dataset.has_user_weights else {}),
        **({"merged_labels": list(coding.merged)} if coding.merged else {}),
    }
    calibration = fit.calibration or (SoftmaxCalibration if len(counts) > 2 else Calibration)()
    scores, feature_map = (fit.linear.coef, fit.linear.intercept), passes.dataset.feature_map
    return Model(*scores, coding.classes, schema, calibration, training, feature_map)


def _with_splits(passes: Passes, settings: Settings) -> Passes:
    if settings.solver != "auto":
        if passes.dataset.groups or {"group", "time"} & passes.dataset.schema.roles.keys():
            warn(f"Groups and times have no effect on solver={settings.solver!r}.")
        return passes
    if settings.boundary == "flat":  # Its own pilot will show any copies.
        return with_groups_and_times(passes)
    return with_split_keys(passes, settings.random_state)


def _may_leak(passes: Passes, fit: Fit) -> bool:
    """Whether the fit reports an error, and the user has not said how rows belong together."""
    splitting = passes.pipeline.splitting
    return bool(fit.validation) and not (splitting and (splitting.groups or splitting.times))


def _solve(settings: Settings, passes: Passes, start: Fit | None) -> Fit:
    rows, is_auto = passes, settings.solver == "auto"
    if is_auto and passes.n_rows <= passes.plan.working_rows:
        rows = passes.loaded()
    if passes.n_scores > 1 or passes.pipeline.targets:  # Only given labels can be scanned for.
        pilot = draw_class_pilot(rows, settings.random_state)
    else:
        pilot = draw_pilot(rows, settings.random_state, thrifty=is_auto)
    if is_auto:
        rows, pilot = with_copies(rows, pilot, settings.random_state)
    if not passes.dataset.mapper:
        warn_of_row_ids(passes.dataset, pilot)
    if settings.solver == "opgd":
        fit = opgd.solve(rows, pilot, settings)
    else:
        fit = (default if is_auto else convex).solve(rows, pilot, settings, start)
    warn_if_poor(fit, pilot, passes.classes)
    if _may_leak(passes, fit):
        warn_of_order(passes, pilot, fit, settings.random_state)
    if fit.calibration is None and passes.n_scores == 1:
        fit.calibration = calibration_for(passes, [(fit.linear, pilot)])
    return replace(fit, sample=pilot)


def _options(settings: Settings, passes: Passes) -> dict[str, Any]:
    """The settings as JSON values."""
    options = {name: _plain(value) for name, value in asdict(settings).items()}
    if isinstance(weights := settings.class_weight, Mapping):
        options["class_weight"] = {str(label): float(cost) for label, cost in weights.items()}
    return options | {"memory": passes.plan.memory}


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _fingerprint(passes: Passes, coding: Coding, start: Fit | None) -> str:
    dataset = passes.dataset
    marks = [reader.fingerprint() for reader in dataset.readers]
    if None in marks:
        marks.append(str(replace(passes, ledger=Ledger(dataset)).run(Checksum(), "checksum")))
    if corrections := dataset.corrections:
        marks.append(digest((corrections.positions, repr(corrections.values.tolist()))))
    if reviewed := dataset.reviewed:
        marks.append(digest((reviewed.positions,)))
    if votes := dataset.votes:
        marks += [votes.starts.fingerprint(), votes.records.fingerprint()]
    if dataset.feature_map:
        marks.append(digest(dataset.feature_map.key))
    if (splitting := passes.pipeline.splitting) and splitting.checksum:
        marks.append(str(splitting.checksum))
    if start:
        marks.append(digest(start.linear.key))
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
    account = {"stop_reason": fit.stop_reason, "validation": validation, "history": history}
    return account | fit.findings


def _listed(value: Any) -> Any:
    return [_plain(item) for item in value] if isinstance(value, tuple) else _plain(value)
