"""An exported scorer's weights: a heading, a line of JSON, and the arrays that the JSON lists."""

import json
import zlib
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from streamhs.model.encoder import EncodedColumn, Encoder
from streamhs.model.feature_map import Bumps, FeatureMap, Products, Ramps
from streamhs.model.light.inputs import Inputs
from streamhs.model.light.scorer import LightScorer
from streamhs.model.probabilities import Calibration
from streamhs.model.softmax import SoftmaxCalibration
from streamhs.support.errors import DamageError
from streamhs.support.types import Array

_PARTS = (
    *(LightScorer, Inputs, Encoder, EncodedColumn, Calibration, SoftmaxCalibration),
    *(FeatureMap, Ramps, Products, Bumps),
)
_ALIGNMENT = 64
# Arrays beyond this size are mapped, so that only the pages in use take time and memory.
_READ_BYTES = 2**25


def write_weights(scorer: LightScorer, file: IO[bytes]) -> None:
    data = bytearray()

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype.kind in "iuf":
            # Transposed, the coefficients of one feature lie together.
            layout = {"dtype": value.dtype.str, "shape": value.shape, "start": len(data)}
            data.extend(value.tobytes("F") + bytes(-value.nbytes % _ALIGNMENT))
            return {"type": "array", **layout}
        if isinstance(value, np.ndarray):
            return {"type": "values", "dtype": value.dtype.str, "values": value.tolist()}
        if type(value) in _PARTS:
            names = [f.name for f in fields(value)] if is_dataclass(value) else value._fields
            return {"type": type(value).__name__} | {n: plain(getattr(value, n)) for n in names}
        return list(map(plain, value)) if isinstance(value, list) else value

    text = json.dumps(plain(scorer), separators=(",", ":")).encode()
    text += b" " * (-(len(text) + 1) % _ALIGNMENT) + b"\n"
    file.write(_heading(text, np.frombuffer(data, np.uint8)) + text)
    file.write(data)


def read_weights(path: Path) -> LightScorer:
    with path.open("rb") as file:
        heading, text = file.read(_ALIGNMENT), file.readline()
        if path.stat().st_size - file.tell() > _READ_BYTES:
            data: Array = np.asarray(np.memmap(file, mode="r", offset=file.tell()))
        else:
            data = np.fromfile(file, np.uint8)
    if heading != _heading(text, data):
        raise DamageError(f"{path} is damaged, or is not a scorer's weights. Export it again.")

    def restored(record: dict[str, Any]) -> Any:
        kind = record.pop("type")
        if kind == "array":
            return np.ndarray(record["shape"], record["dtype"], data, record["start"], order="F")
        if kind == "values":
            return np.array(record["values"], record["dtype"])
        return {part.__name__: part for part in _PARTS}[kind](**record)

    scorer: LightScorer = json.loads(text, object_hook=restored)
    return scorer


def _heading(text: bytes, data: Array) -> bytes:
    """The size and a checksum. To check mapped arrays would be to read them."""
    checksum = zlib.crc32(data.data if len(data) <= _READ_BYTES else b"", zlib.crc32(text))
    return f"streamhs weights {len(data)} {checksum:08x}".ljust(_ALIGNMENT - 1).encode() + b"\n"
