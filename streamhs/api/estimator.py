"""The scikit-learn face of streamhs."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import fields, replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_array, check_random_state, column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from streamhs.data.sparse_reader import is_sparse
from streamhs.diagnostics.evaluation import accuracy
from streamhs.inputs.in_memory import is_arrow_table, library_of
from streamhs.inputs.records import holds_records
from streamhs.inputs.request import Request, locations
from streamhs.model.classes import Label
from streamhs.model.file import load_model, save_model
from streamhs.model.fitted import Model
from streamhs.model.linear import predicted_codes
from streamhs.solvers.default.stream import Stream
from streamhs.solvers.settings import Settings
from streamhs.support.errors import InputError
from streamhs.support.paths import PathLike
from streamhs.support.types import Array
from streamhs.workflows.predict import predict_array
from streamhs.workflows.train import train
from streamhs.workflows.update import update


class HalfspaceClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A linear classifier that stays right when some labels are wrong.

    X may be a NumPy array or memory map, a pandas or polars frame, a sparse matrix, a zarr array
    or a dask collection. The path or URL of a store or file stands for both X and y.

    Parameters
    ----------
    solver : {"auto", "opgd", "convex"}
        "auto" is the most accurate and needs no tuning. "opgd" is online projected gradient
        descent, with a guarantee for normal features. "convex" minimises a convex surrogate.
    epsilon : float or None
        The share of wrong labels, if known. "opgd" narrows its band down to it.
    loss : {"logistic", "hinge", "exponential"}
        The surrogate, for "convex".
    class_weight : "balanced", dict or None
        The cost of each class's errors, for "auto" and "convex".
    max_passes : int or None
        A cap on full passes. None is 30 for "auto", and each other solver's own stopping rule.
    memory : str or int
        What a process may use above its idle size. "auto" is 1GB, or more for many threads.
    n_jobs : int or None
        Threads; all usable cores by default. An active dask Client is used when there is one.
    checkpoint : path or None
        Where to save progress after every pass, and to resume from.
    random_state : int, RandomState or None
        Seeds the pilot sample and the held-out rows.
    verbose : bool
        Whether to show progress and notices on stderr.
    positive : label or None
        Trains this label against all the others.
    whiten : bool
        Whether "opgd" and "convex" work in whitened coordinates.
    schedule : {"practical", "paper"}
        The angles and step of "opgd". The paper's needs `epsilon` and thousands of passes.
    optimizer : {"lbfgs", "gd"}
        For "convex": L-BFGS from a pilot fit, or plain gradient descent from 0.
    alpha : float
        For "convex": adds alpha/2·‖coef‖² to the mean loss. scikit-learn's C is 1/(alpha·N).
    norm_bound : float or None
        For "convex": keeps ‖coef‖ within this.
    encode : "auto", dict or None
        Uses the categories and text of a frame or file, as in {"review": "text"}.
    warm_start : bool
        Whether `fit` starts from the fitted model, and keeps the loss and ridge that it chose.
    boundary : {"flat", "additive", "curved"}
        "additive" gives each numeric column a curve, and "curved" adds interactions. `coef_` is
        then on the mapped features, of which the first d stand for the columns.
    half_life : float or None
        For `partial_fit`: the number of later rows after which a row counts half.
    lanes : int or None
        Where "auto" takes steps: how many parts of a wave are stepped through side by side. None
        is as many as cost no accuracy.

    Attributes
    ----------
    coef_, intercept_, classes_
        Of shapes (K, d), (K,) and (K,), in the user's own units and labels. Two classes share
        one score, so that the first two are then (1, d) and (1,).
    history_ : list of dict
        A record for each round. `n_iter_` is their number.
    n_passes_ : float
        The feature bytes that the fit read, over their total.
    stop_reason_ : str
        Why the fit stopped.
    validation_ : dict or None
        For "auto": the held-out error and its interval, beside two baselines. `against` says on
        which labels. Spot checks add `true_error` and `wrong_labels`, with intervals.
    annotators_ : list of dict or None
        After a fit to votes: each one's `votes`, `accuracy`, `interval` and `commonest_mistake`.
    """

    # Pickles of release 0.1.0 have none of their own.
    encode: str | Mapping[str | int, str] | None = None
    warm_start: bool = False
    boundary: str = "flat"
    half_life: float | None = None
    lanes: int | None = None
    _stream: Stream | None = None

    def __init__(
        self,
        solver: str = "auto",
        *,
        epsilon: float | None = None,
        loss: str = "logistic",
        class_weight: str | Mapping[Label, float] | None = None,
        max_passes: int | None = None,
        memory: str | int = "auto",
        n_jobs: int | None = None,
        checkpoint: PathLike | None = None,
        random_state: int | np.random.RandomState | None = 0,
        verbose: bool = False,
        positive: Label | None = None,
        whiten: bool = True,
        schedule: str = "practical",
        optimizer: str = "lbfgs",
        alpha: float = 0.0,
        norm_bound: float | None = None,
        encode: str | Mapping[str | int, str] | None = None,
        warm_start: bool = False,
        boundary: str = "flat",
        half_life: float | None = None,
        lanes: int | None = None,
    ) -> None:
        self.solver = solver
        self.epsilon = epsilon
        self.loss = loss
        self.class_weight = class_weight
        self.max_passes = max_passes
        self.memory = memory
        self.n_jobs = n_jobs
        self.checkpoint = checkpoint
        self.random_state = random_state
        self.verbose = verbose
        self.positive = positive
        self.whiten = whiten
        self.schedule = schedule
        self.optimizer = optimizer
        self.alpha = alpha
        self.norm_bound = norm_bound
        self.encode = encode
        self.warm_start = warm_start
        self.boundary = boundary
        self.half_life = half_life
        self.lanes = lanes

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Train. A weight of 2 means the row twice, and a row of weight 0 counts nowhere.

        Rows with one value of `groups` are held out together, so the error is that on new groups.
        """
        request = replace(self._request(X, y, sample_weight), groups=groups)
        settings = self._settings()
        earlier = model_of(self) if self.warm_start and hasattr(self, "_model") else None
        with self._display():
            return self._adopt(train(request, settings, self.n_jobs, self.checkpoint, earlier))

    @available_if(lambda self: self.solver == "auto")  # type: ignore[untyped-decorator]
    def partial_fit(
        self, X: Any, y: Any = None, classes: Any = None, sample_weight: Any = None
    ) -> Self:
        """Learn from one more batch. The first call needs `classes`, and later ones may add some.

        It carries on from `fit` or `load` too. Very small batches wait to be learned together.
        """
        request, settings = self._request(X, y, sample_weight), self._settings()
        model, stream = model_of(self) if hasattr(self, "_model") else None, self._stream
        if model and not all(map(np.array_equal, model.linear, self._model.linear)):
            stream = None  # The user has edited the coefficients, so they are the start.
        with self._display():
            return self._adopt(*update(request, settings, self.n_jobs, classes, model, stream))

    def decision_function(self, X: Any) -> Any:
        """coef·x + intercept, by class. Two classes share a score, positive for `classes_[1]`."""
        return self._apply(X, _decisions)

    def predict(self, X: Any) -> Any:
        return self._apply(X, _labels)

    def predict_proba(self, X: Any) -> Any:
        """The probability of each observed label, allowing for flips far from the boundary.

        After a fit with reviewed rows or votes, it is that of the true label.
        """
        return self._apply(X, _probabilities)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The share of the labels that the model agrees with, by weight if rows have weights."""
        model, request = model_of(self), as_request(X, y, sample_weight)
        with self._display():
            return accuracy(model, request, self.memory, self.n_jobs)

    def save(self, path: PathLike) -> None:
        """Write the model as one JSON file, atomically. `streamhs.load` reads it."""
        save_model(model_of(self), path)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        is_for_two = self.solver == "opgd" or (self.solver == "convex" and self.loss != "logistic")
        tags.classifier_tags.multi_class = not is_for_two
        tags.input_tags.sparse = True
        return tags

    def _request(self, X: Any, y: Any, sample_weight: Any) -> Request:
        request = as_request(X, y, sample_weight)
        if self.encode is None:
            return request
        return replace(request, options=replace(request.options, encode=self.encode))

    def _settings(self) -> Settings:
        options = {field.name: getattr(self, field.name) for field in fields(Settings)}
        if self.random_state is None or isinstance(self.random_state, np.random.RandomState):
            options["random_state"] = check_random_state(self.random_state).randint(2**31 - 1)
        return Settings(**options)

    def _adopt(self, model: Model, stream: Stream | None = None) -> Self:
        self._model, self._stream, sign = model, stream, model.sign
        self.coef_, self.intercept_ = sign * model.coef, sign * model.intercept
        self.classes_ = model.labels(np.arange(len(model.classes)))[::sign]
        self.n_features_in_ = model.schema.n_features
        if model.schema.feature_names:
            self.feature_names_in_ = np.array(model.schema.feature_names, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        self.history_ = model.training.get("history", [])
        self.n_iter_ = len(self.history_)
        self.n_passes_ = model.training.get("passes")
        self.stop_reason_ = model.training.get("stop_reason")
        self.validation_ = model.training.get("validation")
        self.annotators_ = model.training.get("annotators")
        return self

    def _apply(self, X: Any, convert: Callable[[Model, Array], Array]) -> Any:
        """`convert` of the scores that `coef_` and `intercept_` give."""
        model, converter = _with_attributes(self), partial(convert, self._model)
        with self._display():
            return predict_array(model, as_request(X), converter, self.memory, self.n_jobs)

    def _display(self) -> AbstractContextManager[None]:
        if not self.verbose:
            return nullcontext()
        from streamhs.support.terminal import shown

        return shown()


def load(path: PathLike) -> HalfspaceClassifier:
    """The fitted classifier in a model file."""
    model = load_model(path)
    classifier = HalfspaceClassifier()
    saved, known = model.training.get("options", {}), classifier.get_params()
    classifier.set_params(**{name: value for name, value in saved.items() if name in known})
    if encoder := model.schema.encoder:
        columns = encoder.columns if encoder.input_names else []
        classifier.encode = {encoder.input_name(c.index): c.kind for c in columns} or "auto"
    return classifier._adopt(model)


def model_of(classifier: HalfspaceClassifier) -> Model:
    """A fitted classifier's model, with any change that its user made to the coefficients."""
    if not isinstance(classifier, HalfspaceClassifier):
        raise InputError(f"Give a fitted HalfspaceClassifier, not a {type(classifier).__name__}.")
    model = _with_attributes(classifier)
    return replace(model, coef=model.sign * model.coef, intercept=model.sign * model.intercept)


def _with_attributes(classifier: HalfspaceClassifier) -> Model:
    """With `coef_` and `intercept_` as they stand: not copied, and not turned by its `sign`."""
    if not hasattr(classifier, "_model"):
        check_is_fitted(classifier, "_model")
    coef, intercept = np.atleast_2d(classifier.coef_), np.ravel(classifier.intercept_)
    model = classifier._model
    for name, given in (("coef", coef), ("intercept", intercept)):
        if given.shape != (fitted := getattr(model, name).shape):
            raise InputError(
                f"{name}_ has shape {given.shape}, but the model was fitted with {fitted}. "
                "Assign an array of that shape."
            )
    return replace(model, coef=np.asarray(coef, float), intercept=np.asarray(intercept, float))


def as_request(X: Any, y: Any = None, sample_weight: Any = None) -> Request:
    """The data, with whatever we do not stream checked as scikit-learn would check it."""
    if library_of(X) == "xarray":  # It may wrap a dask array, which must not be loaded.
        X = X.data
    is_array = isinstance(X, np.ndarray) and X.dtype.kind in "biuf" and X.ndim == 2 and X.size
    try:
        if not (is_array or _is_streamed(X) or locations(X) or holds_records(X)):
            X = check_array(X, ensure_all_finite=False, input_name="X")
        if isinstance(y, np.ndarray) and not np.ma.is_masked(y):
            y = column_or_1d(y, warn=True)
    except ValueError as error:
        raise InputError(str(error)) from None
    return Request.of(X, y, sample_weight)


def _is_streamed(X: Any) -> bool:
    libraries = "pandas", "polars", "dask", "zarr", "scipy", "streamhs"
    return library_of(X) in libraries or is_arrow_table(X) or is_sparse(X)


def _turned(model: Model, scores: Array) -> Array:
    """The model's own scores, from those of `coef_`."""
    return scores if model.sign > 0 else -scores


def _decisions(_: Model, scores: Array) -> Array:
    return np.asarray(scores[0] if len(scores) == 1 else scores.T)


def _labels(model: Model, scores: Array) -> Array:
    return model.labels(predicted_codes(_turned(model, scores)))


def _probabilities(model: Model, scores: Array) -> Array:
    return model.probabilities(_turned(model, scores))[:: model.sign].T
