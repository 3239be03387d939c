"""The features on which a curved boundary is a halfspace. NumPy is all that this module needs.

A row x of d inputs becomes four groups of features, side by side:

    inputs     x itself, except that each numeric column is replaced by one ramp over its range
    curves     further ramps, which add up to a piecewise-linear curve for each column
    products   products of two or three ramps: soft rules such as "age above 40 and not married"
    bumps      exp(−sharpness·‖u − centre‖²) around each landmark, where u is a projection of x
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from streamhs.support.types import Array

MOST_FACTORS = 3
# In `products`, the place of a factor that is absent. It counts as 1.
NO_FACTOR = -1


class Ramps(NamedTuple):
    """clip((x[column] − start) / (end − start), 0, 1). It falls where `end` is below `start`."""

    columns: Array
    starts: Array
    ends: Array

    @classmethod
    def of(cls, ramps: Sequence[tuple[int, float, float]]) -> Self:
        columns, starts, ends = np.array(ramps, float).reshape(-1, 3).T.copy()
        return cls(columns.astype(np.int64), starts, ends)

    @property
    def size(self) -> int:
        return len(self.columns)

    def listed(self) -> list[tuple[int, float, float]]:
        return list(zip(*(part.tolist() for part in self), strict=True))

    def apply(self, X: Array) -> Array:
        with np.errstate(over="ignore"):
            heights = (X[:, self.columns] - self.starts) / (self.ends - self.starts)
        return np.asarray(np.clip(heights, 0, 1))


class Products(NamedTuple):
    factors: Ramps
    members: Array
    """(m, MOST_FACTORS): each product's places among `factors`, padded with NO_FACTOR."""

    def apply(self, X: Array) -> Array:
        heights = np.column_stack([self.factors.apply(X), np.ones(len(X))])
        return np.asarray(heights[:, self.members].prod(axis=2))


class Bumps(NamedTuple):
    ramps: Ramps
    projection: Array
    """(r, p): from the heights of `ramps` to the space in which distances are measured."""
    centres: Array
    """(m, p)"""
    sharpness: Array
    """(m,)"""

    def apply(self, X: Array) -> Array:
        points = self.ramps.apply(X) @ self.projection
        lengths = np.square(points).sum(axis=1)[:, None] + np.square(self.centres).sum(axis=1)
        return np.asarray(np.exp(self.sharpness * (2 * points @ self.centres.T - lengths)))


NO_RAMPS = Ramps.of([])
NO_PRODUCTS = Products(NO_RAMPS, np.zeros((0, MOST_FACTORS), np.int64))
NO_BUMPS = Bumps(NO_RAMPS, np.zeros((0, 0)), np.zeros((0, 0)), np.zeros(0))


@dataclass(frozen=True, eq=False)
class FeatureMap:
    n_inputs: int
    """The features of the schema: after encoding, and before this map."""
    ranges: Ramps
    """The ramps that take the place of their own columns."""
    curves: Ramps = NO_RAMPS
    products: Products = NO_PRODUCTS
    bumps: Bumps = NO_BUMPS

    @property
    def group_sizes(self) -> tuple[int, int, int, int]:
        return self.n_inputs, self.curves.size, len(self.products.members), len(self.bumps.centres)

    @property
    def n_features(self) -> int:
        return sum(self.group_sizes)

    @property
    def all_ramps(self) -> tuple[Ramps, Ramps, Ramps, Ramps]:
        return self.ranges, self.curves, self.products.factors, self.bumps.ramps

    @cached_property
    def columns(self) -> Array:
        """The inputs that it reads, in rising order. The others only pass through."""
        return np.unique(np.concatenate([ramps.columns for ramps in self.all_ramps]))

    @cached_property
    def narrowed(self) -> "FeatureMap":
        """The same map, for rows that hold only `columns`. Sparse rows are mapped through it."""
        return self.renumbered(np.searchsorted(self.columns, np.arange(self.columns[-1] + 1)))

    @cached_property
    def places(self) -> Array:
        """Where each feature of `narrowed` lies among this map's."""
        return np.append(self.columns, np.arange(self.n_inputs, self.n_features))

    @property
    def key(self) -> tuple[Any, ...]:
        """All that decides the features, as nested tuples of arrays."""
        return self.n_inputs, self.ranges, self.curves, self.products, self.bumps

    def apply(self, X: Array) -> Array:
        """The (n, n_features) features of dense rows, in float64. A bad value stays bad."""
        X = np.asarray(X, np.float64)
        inputs = X.copy()
        inputs[:, self.ranges.columns] = self.ranges.apply(X)
        inputs[~np.isfinite(X)] = np.nan
        return np.hstack(
            [inputs, self.curves.apply(X), self.products.apply(X), self.bumps.apply(X)]
        )

    def sources(self) -> Iterator[tuple[int, ...]]:
        """For each feature, the inputs that it depends on."""
        yield from ((column,) for column in range(self.n_inputs))
        yield from ((column,) for column in self.curves.columns.tolist())
        for members in self.products.members:
            yield tuple(self.products.factors.columns[members[members != NO_FACTOR]].tolist())
        yield from [tuple(np.unique(self.bumps.ramps.columns).tolist())] * len(self.bumps.centres)

    def renumbered(self, places: Array, n_inputs: int | None = None) -> "FeatureMap":
        """The same map, for rows in which input j is at places[j]."""
        ranges, curves, factors, ramps = (
            ramps._replace(columns=places[ramps.columns]) for ramps in self.all_ramps
        )
        products, bumps = self.products._replace(factors=factors), self.bumps._replace(ramps=ramps)
        return FeatureMap(n_inputs or int(places.max()) + 1, ranges, curves, products, bumps)
