"""Applies a feature map to the rows of a block, in compiled code."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamhs.kernels import mapping
from streamhs.kernels.csr import CsrMatrix, places_of
from streamhs.kernels.dense import DenseMatrix
from streamhs.kernels.matrix import Matrix, finite
from streamhs.kernels.tiles import readable
from streamhs.model.feature_map import Bumps, FeatureMap, Ramps
from streamhs.support.sizes import MIB
from streamhs.support.types import Array

# Rows are mapped a tile at a time, so that the steps between stay in the CPU's cache.
TILE_BYTES = MIB // 2
FEWEST_TILE_ROWS = 32


@dataclass(frozen=True)
class Mapper:
    feature_map: FeatureMap
    dtype: type[np.floating[Any]] = np.float32
    """Enough to learn from. Predictions use float64, since the bumps' coefficients cancel."""
    kept: Array | None = None
    """The features to keep, where sparse rows leave most of them empty."""

    @property
    def n_features(self) -> int:
        return self.feature_map.n_features if self.kept is None else len(self.kept)

    @property
    def added_values(self) -> int:
        """The most entries that a sparse row gains."""
        return len(self.feature_map.places)

    @property
    def scratch_bytes(self) -> int:
        """What it holds beside the rows and their features: a tile's steps, and the landmarks."""
        feature_map, bumps = self.feature_map, self.feature_map.bumps
        width = 2 * feature_map.n_features + sum(ramps.size for ramps in feature_map.all_ramps)
        tile = _tile_rows(feature_map, self.dtype) * width
        return 8 * (tile + bumps.projection.size + 2 * bumps.centres.size)

    def __call__(self, rows: Matrix) -> Matrix:
        """Raises NotFiniteError for a bad value, which a ramp would otherwise hide."""
        if not isinstance(rows, CsrMatrix):
            return DenseMatrix(map_dense(self.feature_map, rows.to_array(), self.dtype))
        rows.require_finite()
        feature_map = self.feature_map
        places = places_of(feature_map.columns, rows.shape[1])
        read = rows.renumbered(places, len(feature_map.columns)).to_array()
        dense = map_dense(feature_map.narrowed, read, self.dtype)
        merged = mapping.merged_rows(*rows.arrays, places < 0, dense, feature_map.places)
        mapped = CsrMatrix(*merged, feature_map.n_features)
        if self.kept is None:
            return mapped
        return mapped.renumbered(places_of(self.kept, mapped.shape[1]), len(self.kept))


def map_dense(feature_map: FeatureMap, X: Array, dtype: Any = np.float32) -> Array:
    """`feature_map.apply(X)`, several times faster and in any precision."""
    _, curves_at, products_at, bumps_at = np.cumsum([0, *feature_map.group_sizes[:-1]]).tolist()
    ranges, products, bumps = feature_map.ranges, feature_map.products, feature_map.bumps
    bumps = Bumps(bumps.ramps, *(np.ascontiguousarray(part, dtype) for part in bumps[1:]))
    centre_lengths = np.square(bumps.centres).sum(axis=1)
    members = (products.members % (products.factors.size + 1)).astype(np.uint32)
    # A slice is much faster to write than a list of columns.
    is_all_numbers = np.array_equal(ranges.columns, np.arange(curves_at))

    features = np.empty((len(X), feature_map.n_features), dtype)
    step = _tile_rows(feature_map, dtype)
    for first in range(0, len(X), step):
        tile = readable(finite(X[first : first + step].astype(np.float64)))
        out = features[first : first + step]
        if is_all_numbers:
            _write(ranges, tile, out)
        else:
            with np.errstate(over="ignore"):
                out[:, :curves_at] = tile
            out[:, ranges.columns] = _heights(ranges, tile, dtype)
        _write(feature_map.curves, tile, out, curves_at)
        if len(members):
            factors = np.ones((len(tile), products.factors.size + 1), dtype)
            _write(products.factors, tile, factors)
            mapping.write_products(factors, members, out, products_at)
        if len(bumps.centres):
            points = _heights(bumps.ramps, tile, dtype) @ bumps.projection
            dots = points @ bumps.centres.T
            mapping.to_exponents(dots, points, centre_lengths, readable(bumps.sharpness))
            np.exp(dots, out=out[:, bumps_at:])
    return features


def _tile_rows(feature_map: FeatureMap, dtype: Any) -> int:
    return max(TILE_BYTES // (np.dtype(dtype).itemsize * feature_map.n_features), FEWEST_TILE_ROWS)


def _heights(ramps: Ramps, tile: Array, dtype: Any) -> Array:
    heights = np.empty((len(tile), ramps.size), dtype)
    _write(ramps, tile, heights)
    return heights


def _write(ramps: Ramps, tile: Array, out: Array, at: int = 0) -> None:
    columns, starts, ends = map(readable, ramps)
    mapping.write_ramps(tile, columns, starts, ends, out, at)
