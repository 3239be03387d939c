"""The model file: one JSON document, checked field by field when it is loaded.

Format 1 holds two classes, with `coef` as a list. Format 2 holds any number, and packs `coef`.
Format 3 adds what a reader of format 2 would misread, such as `feature_map`.
The types here name the keys that streamhs reads. Other keys are accepted.
"""

import json
from numbers import Integral, Real
from typing import Annotated, Any, Literal, NotRequired, TypedDict

import msgspec
import numpy as np
from msgspec import Meta, Struct

from streamhs.model.classes import MAX_CLASSES, must_stay_typed
from streamhs.model.encoder import FORMAT_2_KINDS
from streamhs.model.fitted import Model
from streamhs.model.map_record import map_from_json, map_to_json
from streamhs.model.packed import PackedMatrix, write_packed
from streamhs.model.probabilities import Calibration
from streamhs.model.schema import MAX_FEATURES, Finite, Schema
from streamhs.model.softmax import SoftmaxCalibration
from streamhs.model.summary import Summary
from streamhs.storage.drafts import new_file
from streamhs.storage.drivers import filesystem, is_local, look_up
from streamhs.storage.reading import open_file
from streamhs.support.errors import InputError, MissingError
from streamhs.support.paths import PathLike

MODEL_FORMAT_VERSION = 3

_Label = bool | int | Finite | str
_Positive = Annotated[float, Meta(gt=0, lt=1e308)]
_NotNegative = Annotated[float, Meta(ge=0, lt=1e308)]


class _Options(TypedDict, total=False):
    solver: str
    epsilon: _NotNegative | None
    loss: str
    class_weight: str | dict[str, Finite] | None
    max_passes: int | None
    memory: int | str
    random_state: int | None
    positive: _Label | None
    whiten: bool | int
    """Releases up to 0.2.0 saved 0 or 1 as given."""
    schedule: str
    optimizer: str
    alpha: Finite
    norm_bound: Finite | None
    half_life: _Positive | None
    lanes: Annotated[int, Meta(gt=0)] | None


class _Validation(TypedDict):
    method: str
    rows: _NotNegative
    error: _NotNegative
    interval: tuple[Finite, Finite]
    logistic_error: _NotNegative | None
    majority_error: _NotNegative
    logistic_sample: NotRequired[int | None]
    logistic_error_reason: NotRequired[str | None]
    against: NotRequired[str]
    true_error: NotRequired[_NotNegative | None]
    true_interval: NotRequired[tuple[Finite, Finite] | None]
    wrong_labels: NotRequired[_NotNegative | None]
    wrong_labels_interval: NotRequired[tuple[Finite, Finite] | None]


class _Mistake(Struct):
    true: _Label
    given: _Label
    share: _NotNegative | None


class _Annotator(Struct):
    annotator: _Label
    votes: int
    accuracy: _NotNegative
    interval: tuple[Finite, Finite]
    commonest_mistake: _Mistake | None
    is_no_better_than_chance: bool


class _Round(Struct):
    rows: _Positive
    errors: Finite
    round: int = 0
    stage: str = ""
    step: Finite = 0.0
    band: tuple[Finite, Finite] | None = None
    band_count: Finite | None = None
    normal_mass: Finite | None = None
    dkw_width: Finite | None = None
    loss: Finite | None = None


class _Tuning(Struct):
    ridge: _NotNegative
    share: Annotated[float, Meta(gt=0, le=1000)]
    loss: Literal["logistic", "tempered", "ramp"]
    width: _NotNegative
    length: _NotNegative
    q: Annotated[float, Meta(ge=0, le=1)]
    floor: Annotated[float, Meta(ge=0, lt=1)]
    epochs: Annotated[int, Meta(ge=0)]


class _Recipe(Struct):
    tunings: Annotated[list[_Tuning], Meta(min_length=1)]
    rows: Annotated[int, Meta(gt=0)]
    error: Annotated[float, Meta(ge=0, le=1)]
    is_sparse: bool


class _Training(TypedDict, total=False):
    streamhs: str
    options: _Options
    rows: _Positive
    class_counts: list[_NotNegative]
    passes: _NotNegative
    stop_reason: str
    validation: _Validation | None
    validation_without_baseline: _Validation
    history: list[_Round]
    recipe: _Recipe
    merged_labels: list[_Label]
    mistakes: list[_Mistake]
    annotators: list[_Annotator]


class _Calibration(Struct, frozen=True):
    scale: _Positive = 1.0
    negative_floor: Annotated[float, Meta(ge=0, le=0.5)] = 0.0
    positive_floor: Annotated[float, Meta(ge=0, le=0.5)] = 0.0


class _SoftmaxCalibration(Struct, frozen=True):
    scale: _Positive
    floor: Annotated[float, Meta(ge=0, le=1)]


class _Version(Struct):
    format_version: int


class _Classes(Struct, kw_only=True):
    classes: Annotated[tuple[_Label, ...], Meta(min_length=2, max_length=MAX_CLASSES)]


class _Record(_Classes, kw_only=True):
    schema: Schema | None = None
    training: _Training = {}


class _Format1(_Record):
    intercept: Finite
    coef: Annotated[list[Finite], Meta(min_length=1)]
    calibration: _Calibration = _Calibration()


class _Format2OfTwo(_Record):
    intercept: list[Finite]
    coef: PackedMatrix
    calibration: _Calibration


class _Format2OfMany(_Record):
    intercept: list[Finite]
    coef: PackedMatrix
    calibration: _SoftmaxCalibration


def format_version(model: Model) -> int:
    """The oldest format that can hold this model. Format 1 had no more features than dense rows."""
    labels = {*model.classes, *model.training.get("merged_labels", ())}
    columns = model.schema.encoder.columns if model.schema.encoder else []
    if model.feature_map or any(column.kind not in FORMAT_2_KINDS for column in columns):
        return 3
    if model.schema.has_typed_labels and must_stay_typed(labels):
        return 3
    is_plain = len(model.classes) == 2 and not model.schema.encoder
    return 1 if is_plain and model.coef.shape[1] <= MAX_FEATURES else 2


def save_model(model: Model, path: PathLike) -> None:
    version = format_version(model)
    scores = {"intercept": model.intercept.tolist()}
    if version == 1:
        scores = {"intercept": float(model.intercept[0]), "coef": model.coef[0].tolist()}
    record = {
        "format_version": version,
        "classes": model.classes,
        **scores,
        "calibration": model.calibration._asdict(),
        "schema": model.schema.to_json(),
        "training": _training_to_json(model.training),
        **({"feature_map": map_to_json(model.feature_map)} if model.feature_map else {}),
    }
    # json is several times slower when it does the indenting itself.
    text = msgspec.json.format(json.dumps(record, allow_nan=False), indent=1).removesuffix("\n}")
    with new_file(path) as file:
        file.write(text.encode())
        if version > 1:  # It goes last, so that the start of the file can be read by eye.
            file.write(b',\n "coef": ')
            write_packed(model.coef, file)
        file.write(b"\n}\n")


def load_model(path: PathLike) -> Model:
    text = _read(path)
    try:
        document: dict[str, Any] = _parsed(text)
        del text
        version = msgspec.convert(document, _Version).format_version
        if 1 <= version <= MODEL_FORMAT_VERSION:
            return _checked(document, version)
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        cause = str(error).replace(" - at `$.", " at `")
        raise InputError(
            f"{path} is damaged or is not a streamhs model ({cause}). Restore it, or fit again."
        ) from None
    raise InputError(
        f"{path} has format version {version}, and this streamhs reads up to "
        f"version {MODEL_FORMAT_VERSION}. Upgrade streamhs."
    )


def _parsed(text: bytes) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:  # json is slower, but reads NaN, whose field can then be named.
        return json.loads(text)


def _checked(document: dict[str, Any], version: int) -> Model:
    """The model in a document. A field that is wrong is a ValueError that names it."""
    n_classes = len(msgspec.convert(document, _Classes).classes)
    is_many = n_classes > 2
    layout = _Format1 if version == 1 else _Format2OfMany if is_many else _Format2OfTwo
    record: Any = msgspec.convert(document, layout)
    coef = np.array([record.coef]) if version == 1 else record.coef.unpacked("coef")
    intercept = np.atleast_1d(record.intercept)
    if len(set(record.classes)) < n_classes:
        raise ValueError("`classes` must be different labels")
    for name, size in {"coef": len(coef), "intercept": len(intercept)}.items():
        if size != (n_classes if is_many else 1):
            raise ValueError(f"`{name}` is for {size} scores, and `classes` has {n_classes} labels")
    schema = record.schema or Schema(coef.shape[1])
    feature_map = None
    if document.get("feature_map") is not None:
        feature_map = map_from_json(document["feature_map"], schema.n_features)
        if (size := feature_map.n_features) != coef.shape[1]:
            raise ValueError(f"`feature_map` makes {size} features, `coef` is for {coef.shape[1]}")
    schema.check(schema.n_features if feature_map else coef.shape[1])
    fields = msgspec.structs.asdict(record.calibration)
    calibration = SoftmaxCalibration(**fields) if is_many else Calibration(**fields)
    training = _training_from_json(document.get("training", {}))
    if training.get("summary") is not None:
        Summary.from_json(training["summary"], schema, n_classes)
    return Model(coef, intercept, record.classes, schema, calibration, training, feature_map)


def _training_to_json(training: dict[str, Any]) -> dict[str, Any]:
    """In the types that release 0.2.0 insists on, so that it can open the file."""
    record = dict(training)
    if options := training.get("options"):
        record["options"] = {name: _typed_option(name, value) for name, value in options.items()}
    if (validation := training.get("validation")) and validation["logistic_error"] is None:
        record |= {"validation": None, "validation_without_baseline": validation}
    return record


def _typed_option(name: str, value: Any) -> Any:
    """Python takes 0 for False, and True or a Fraction for a number. JSON readers do not."""
    if name == "whiten":
        return bool(value)
    if name == "positive" or not isinstance(value, Real):
        return value
    return int(value) if isinstance(value, Integral) else float(value)


def _training_from_json(record: dict[str, Any]) -> dict[str, Any]:
    """As written, with any keys that are not checked."""
    if "validation_without_baseline" in record:
        record["validation"] = record.pop("validation_without_baseline")
    return record


def _read(path: PathLike) -> bytes:
    system, name = filesystem(path)
    if (look_up(system, name) or {}).get("type") != "file":
        raise MissingError(f"{path}: no such model file. `streamhs fit` writes one.")
    with open_file(system, name, path) as file:
        start = file.read(64)  # Data given in the model's place may be huge.
        if b"{" not in start:
            return start
        # Joining the two parts would copy a large model once more.
        return file.read() if is_local(system) and file.seek(0) == 0 else start + file.read()
