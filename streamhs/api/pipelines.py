"""Takes a fitted scikit-learn Pipeline apart, so that its last step can be judged."""

from dataclasses import replace
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
from sklearn.pipeline import Pipeline

from streamhs.api.estimator import HalfspaceClassifier, as_request
from streamhs.inputs.in_memory import is_frame
from streamhs.inputs.request import Request, locations
from streamhs.support.errors import InputError
from streamhs.support.types import TEXT
from streamhs.support.wording import listing, quoted


class LastStep(NamedTuple):
    classifier: HalfspaceClassifier
    request: Request
    """The rows as they reach it."""
    feature_names: list[str] | None = None


def last_step(clf: Any, X: Any, y: Any, sample_weight: Any) -> LastStep:
    """A classifier on its own is its own last step."""
    request, names = Request.of(X, y, sample_weight), None
    while isinstance(clf, Pipeline):
        steps, clf = clf[:-1], clf[-1]
        if all(step in (None, "passthrough") for _, step in steps.steps):
            continue
        # To a vectoriser, a list of strings is a list of documents and not of paths.
        if locations(request.X) and not isinstance(request.X, list | tuple):
            raise InputError(
                f"{request.X} is a path, which a Pipeline's steps cannot read. Give X and y in "
                "memory, as they were given to fit."
            )
        if is_frame(request.X):
            request = _with_columns_set_aside(
                request, list(getattr(steps, "feature_names_in_", ()))
            )
        X = request = replace(request, X=as_request(steps.transform(request.X)).X)
        try:
            names = list(map(str, steps.get_feature_names_out(names)))
        except (AttributeError, ValueError):  # Not every step can name its columns.
            names = None
    return LastStep(clf, as_request(X, request.y, sample_weight), names)


def _with_columns_set_aside(request: Request, inputs: list[str]) -> Request:
    """The label and the kept columns go round the steps, which get the `inputs` that they know."""
    options = request.options
    keep = [name for _, name in options.kept]
    named = [name for name in (*keep, options.label) if name is not None]
    if not named:
        return request
    from streamhs.files.columns.arrow_types import as_text, decoded  # Arrow is slow to import.
    from streamhs.files.formats.frames import as_arrow

    frame = nw.from_native(request.X, eager_only=True)
    if absent := [name for name in named if name not in frame.columns]:
        raise InputError(
            f"X has no column {listing(map(quoted, absent))}. Its columns are "
            f"{listing(map(quoted, frame.columns))}."
        )
    columns = {name: frame.get_column(name) for name in named}
    texts = {str(name): as_text(decoded(as_arrow(columns[name]))) for name in keep}
    no_roles: Any = dict.fromkeys(options.roles)
    return replace(
        request,
        X=frame[
            :, [name for name in frame.columns if name in inputs or name not in named]
        ].to_native(),
        y=request.y if options.label is None else columns[options.label].to_native(),
        options=replace(options, keep=(), label=None, **no_roles),
        kept={name: np.array(text.fill_null("").tolist(), TEXT) for name, text in texts.items()},
        kept_roles=options.roles,
    )
