"""The model file: one JSON document, checked field by field when it is loaded.

The types here name the keys that streamhs reads. Other keys are accepted.
"""

import json
from typing import Annotated, Any, NotRequired, TypedDict

import msgspec
import numpy as np
from msgspec import Meta, Struct

from streamhs.model.fitted import Model
from streamhs.model.probabilities import Calibration
from streamhs.model.schema import Finite, Schema
from streamhs.storage.drafts import new_file
from streamhs.storage.drivers import filesystem, look_up
from streamhs.storage.reading import open_file
from streamhs.support.errors import InputError, MissingError
from streamhs.support.paths import PathLike

MODEL_FORMAT_VERSION = 1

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
    whiten: bool
    schedule: str
    optimizer: str
    alpha: Finite
    norm_bound: Finite | None


class _Validation(TypedDict):
    method: str
    rows: _NotNegative
    error: _NotNegative
    interval: tuple[Finite, Finite]
    logistic_error: _NotNegative
    majority_error: _NotNegative
    logistic_sample: NotRequired[int | None]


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


class _Training(TypedDict, total=False):
    streamhs: str
    options: _Options
    rows: _Positive
    class_counts: list[_NotNegative]
    passes: _NotNegative
    stop_reason: str
    validation: _Validation | None
    history: list[_Round]


class _Calibration(Struct, frozen=True):
    scale: _Positive = 1.0
    negative_floor: Annotated[float, Meta(ge=0, le=0.5)] = 0.0
    positive_floor: Annotated[float, Meta(ge=0, le=0.5)] = 0.0


class _Version(Struct):
    format_version: int


class _Record(Struct):
    classes: tuple[_Label, _Label]
    intercept: Finite
    coef: Annotated[list[Finite], Meta(min_length=1)]
    calibration: _Calibration = _Calibration()
    schema: Schema | None = None
    training: _Training = {}

    def __post_init__(self) -> None:
        if self.classes[0] == self.classes[1]:
            raise ValueError("`classes` must be two different labels")
        if self.schema:
            self.schema.check(len(self.coef))


def save_model(model: Model, path: PathLike) -> None:
    record = {
        "format_version": MODEL_FORMAT_VERSION,
        "classes": model.classes,
        "intercept": float(model.intercept[0]),
        "coef": model.coef[0].tolist(),
        "calibration": model.calibration._asdict(),
        "schema": model.schema.to_json(),
        "training": model.training,
    }
    text = json.dumps(record, indent=1, allow_nan=False)
    with new_file(path) as file:
        file.write(f"{text}\n".encode())


def load_model(path: PathLike) -> Model:
    text = _read(path)
    try:
        document: dict[str, Any] = json.loads(text)
        version = msgspec.convert(document, _Version).format_version
        record = msgspec.convert(document, _Record) if version == MODEL_FORMAT_VERSION else None
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        cause = str(error).replace(" - at `$.", " at `")
        raise InputError(
            f"{path} is damaged or is not a streamhs model ({cause}). Restore it, or fit again."
        ) from None
    if record is None:
        raise InputError(
            f"{path} has format version {version}, and this streamhs reads "
            f"version {MODEL_FORMAT_VERSION}. Upgrade streamhs."
        )
    return Model(
        np.array([record.coef]),
        np.array([record.intercept]),
        record.classes,
        record.schema or Schema(len(record.coef)),
        Calibration(**msgspec.structs.asdict(record.calibration)),
        document.get("training", {}),  # As written, with any keys that are not checked.
    )


def _read(path: PathLike) -> bytes:
    system, name = filesystem(path)
    if (look_up(system, name) or {}).get("type") != "file":
        raise MissingError(f"{path}: no such model file. `streamhs fit` writes one.")
    with open_file(system, name, path) as file:
        start = file.read(64)  # Data given in the model's place may be huge.
        return start + file.read() if b"{" in start else start
