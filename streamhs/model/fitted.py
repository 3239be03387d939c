"""A trained halfspace, and its file."""

import json
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamhs.model.probabilities import Calibration
from streamhs.model.schema import Label, Schema, rest_label
from streamhs.support.errors import InputError, StorageError
from streamhs.support.paths import PathLike, filesystem, new_file, storage_errors

MODEL_FORMAT_VERSION = 1


class Halfspace(NamedTuple):
    """The score weights·(x − centre) + offset. A positive score predicts the second class.

    Kernels work in the precision of `centre`.
    """

    weights: NDArray[np.float64]
    offset: float
    centre: NDArray[Any]

    @property
    def intercept(self) -> float:
        return self.offset - math.fsum(self.weights * self.centre)

    def scaled(self, factor: float) -> Self:
        return self._replace(weights=self.weights * factor, offset=self.offset * factor)


@dataclass(frozen=True)
class Model:
    coef: NDArray[np.float64]
    intercept: float
    classes: tuple[Label, Label]
    schema: Schema
    calibration: Calibration
    training: dict[str, Any] = field(default_factory=dict)
    """How it was trained, as JSON values: options, passes, stop_reason, history, validation."""

    @property
    def halfspace(self) -> Halfspace:
        """In float64, which holds the score of any column without a centre."""
        return Halfspace(self.coef, self.intercept, np.zeros(len(self.coef)))

    @property
    def is_one_against_rest(self) -> bool:
        return self.schema.positive is not None and self.classes[0] == rest_label(self.classes[1])

    def labels(self, codes: NDArray[Any]) -> NDArray[Any]:
        """The user's labels for class codes, or for a mask of the second class."""
        is_mixed = isinstance(self.classes[0], str) != isinstance(self.classes[1], str)
        return np.array(self.classes, object if is_mixed else None)[np.asarray(codes, np.intp)]

    def save(self, path: PathLike) -> None:
        record = {
            "format_version": MODEL_FORMAT_VERSION,
            "classes": self.classes,
            "intercept": self.intercept,
            "coef": self.coef.tolist(),
            "calibration": self.calibration._asdict(),
            "schema": self.schema.to_json(),
            "training": self.training,
        }
        text = json.dumps(record, indent=1, allow_nan=False)
        with new_file(path) as file:
            file.write(f"{text}\n".encode())

    @classmethod
    def load(cls, path: PathLike) -> Self:
        with storage_errors(path, "read"):
            system, name = filesystem(path)
            if not system.isfile(name):
                raise StorageError(f"{path}: no such model file. `streamhs fit` writes one.")
            with system.open(name, "rb") as file:
                start = file.read(64)  # Data given in the model's place may be huge.
                text = start + file.read() if b"{" in start else start
        try:
            return cls._from_json(json.loads(text))
        except InputError as error:
            raise InputError(f"{path} {error}") from None
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise InputError(
                f"{path} is damaged or is not a streamhs model ({cause}). Restore it, or fit again."
            ) from None

    @classmethod
    def _from_json(cls, record: dict[str, Any]) -> Self:
        if record["format_version"] != MODEL_FORMAT_VERSION:
            raise InputError(
                f"has format version {record['format_version']!r}, and this streamhs reads "
                f"version {MODEL_FORMAT_VERSION}. Upgrade streamhs."
            )
        coef = np.array([_number(value, "coef") for value in record["coef"]])
        first, second = record["classes"]
        if first == second or not all(isinstance(c, Label) for c in (first, second)):
            raise ValueError("classes must be two different labels")
        schema = Schema.from_json(record.get("schema", {"n_features": len(coef)}))
        if not 0 < len(coef) == schema.n_features == len(schema.feature_names or coef):
            raise ValueError(f"coef has {len(coef)} numbers for {schema.n_features} features")
        curve = {k: _number(v, "calibration") for k, v in record.get("calibration", {}).items()}
        calibration = Calibration(**curve)
        if calibration.scale <= 0 or not all(0 <= rate <= 0.5 for rate in calibration[1:]):
            raise ValueError("its calibration is out of range")
        intercept = _number(record["intercept"], "intercept")
        training = dict(record.get("training", {}))
        return cls(coef, intercept, (first, second), schema, calibration, training)


def _number(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 1e308:
        raise ValueError(f"{name} holds {value!r}, not a finite number")
    return float(value)
