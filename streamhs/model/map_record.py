"""A feature map as JSON values, for the model file."""

from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct

from streamhs.model.feature_map import (
    MOST_FACTORS,
    NO_BUMPS,
    NO_FACTOR,
    Bumps,
    FeatureMap,
    Products,
    Ramps,
)
from streamhs.model.packed import PackedMatrix, packed
from streamhs.model.schema import Finite, Position

_Member = Annotated[int, Meta(ge=NO_FACTOR, lt=2**31)]


class _Ramps(Struct):
    columns: list[Position]
    starts: list[Finite]
    ends: list[Finite]

    def checked(self, name: str, n_inputs: int) -> Ramps:
        if not len(self.columns) == len(self.starts) == len(self.ends):
            raise ValueError(f"`feature_map.{name}` has lists of different lengths")
        ramps = Ramps.of(list(zip(self.columns, self.starts, self.ends, strict=True)))
        if (ramps.columns >= n_inputs).any() or (ramps.starts == ramps.ends).any():
            raise ValueError(f"`feature_map.{name}` has a ramp of no width, or of no column")
        return ramps


class _Products(Struct):
    factors: _Ramps
    members: list[tuple[_Member, _Member, _Member]]


class _Bumps(Struct):
    ramps: _Ramps
    projection: PackedMatrix
    centres: PackedMatrix
    sharpness: list[Annotated[float, Meta(gt=0, lt=1e30)]]


class _FeatureMap(Struct):
    ranges: _Ramps
    curves: _Ramps
    products: _Products
    bumps: _Bumps | None


def map_to_json(feature_map: FeatureMap) -> dict[str, Any]:
    products, bumps = feature_map.products, feature_map.bumps
    return {
        "ranges": _listed(feature_map.ranges),
        "curves": _listed(feature_map.curves),
        "products": {"factors": _listed(products.factors), "members": products.members.tolist()},
        "bumps": _bumps_to_json(bumps) if len(bumps.centres) else None,
    }


def map_from_json(document: Any, n_inputs: int) -> FeatureMap:
    """A field that is wrong is a ValueError that names it."""
    try:
        record = msgspec.convert(document, _FeatureMap)
    except msgspec.ValidationError as error:
        raise ValueError(f"`feature_map`: {error}") from None
    factors = record.products.factors.checked("products.factors", n_inputs)
    members = np.array(record.products.members, np.int64).reshape(-1, MOST_FACTORS)
    if (members >= factors.size).any():
        raise ValueError("`feature_map.products.members` names a factor that is not there")
    feature_map = FeatureMap(
        n_inputs,
        record.ranges.checked("ranges", n_inputs),
        record.curves.checked("curves", n_inputs),
        Products(factors, members),
        _bumps_from(record.bumps, n_inputs) if record.bumps else NO_BUMPS,
    )
    if not len(feature_map.columns):
        raise ValueError("`feature_map` has no ramp")
    return feature_map


def _listed(ramps: Ramps) -> dict[str, Any]:
    return {name: values.tolist() for name, values in ramps._asdict().items()}


def _bumps_to_json(bumps: Bumps) -> dict[str, Any]:
    return {
        "ramps": _listed(bumps.ramps),
        "projection": packed(bumps.projection),
        "centres": packed(bumps.centres),
        "sharpness": bumps.sharpness.tolist(),
    }


def _bumps_from(record: _Bumps, n_inputs: int) -> Bumps:
    ramps = record.ramps.checked("bumps.ramps", n_inputs)
    projection = record.projection.unpacked("feature_map.bumps.projection")
    centres = record.centres.unpacked("feature_map.bumps.centres")
    if projection.shape != (ramps.size, centres.shape[1]) or len(centres) != len(record.sharpness):
        raise ValueError("`feature_map.bumps` has arrays whose shapes disagree")
    return Bumps(ramps, projection, centres, np.array(record.sharpness))
