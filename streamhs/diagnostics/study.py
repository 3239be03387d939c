"""What every diagnostic starts from: a model, passes over its data, and a pilot sample."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from streamhs.data.block import Block
from streamhs.data.density import is_narrow
from streamhs.engine.gather import block_scores
from streamhs.engine.job import EachBlock
from streamhs.engine.open_passes import open_passes_for
from streamhs.engine.passes import Passes
from streamhs.inputs.opening import Request
from streamhs.model.fitted import Model
from streamhs.sampling.class_pilot import draw_class_pilot
from streamhs.sampling.pilot import draw_pilot
from streamhs.sampling.whitening import Whitening
from streamhs.support.errors import InputError
from streamhs.support.types import Array

# The pilot only places grids and units, so it needs no seed of the user's.
SEED = 0


@dataclass(frozen=True)
class Study:
    model: Model
    passes: Passes

    @cached_property
    def weighted_pilot(self) -> Block:
        draw = draw_pilot if len(self.model.classes) == 2 else draw_class_pilot
        with np.errstate(divide="ignore"):  # The data may hold no row of one class.
            return draw(self.passes, SEED)

    @cached_property
    def pilot(self) -> Block:
        """Without the user's weights: grids, units and the theory are about rows."""
        rows = self.weighted_pilot
        if rows.user_weights is None:
            return rows
        unit = np.full(rows.n_rows, self.passes.pipeline.mean_weight)
        return rows.scaled(unit)._replace(user_weights=None)

    @cached_property
    def scores(self) -> Array:
        """The pilot's, on the model's own scale. This and what rests on it is for two classes."""
        job = EachBlock(partial(block_scores, self.model.linear))
        return np.asarray(np.hstack(self.passes.over(self.pilot).run(job))[0])

    @cached_property
    def mean_score(self) -> float:
        return float(np.average(self.scores, weights=self.pilot.weights.astype(float)))

    @cached_property
    def spread(self) -> float:
        """The standard deviation of the pilot's scores: exactly 0 where all are equal."""
        if not (extent := float(np.ptp(self.scores))):
            return 0.0
        squares = np.square((self.scores - self.mean_score) / extent)
        return extent * math.sqrt(np.average(squares, weights=self.pilot.weights))

    @property
    def unit(self) -> float:
        """A length on the scale of the scores, even for a model that gives all rows one score."""
        return self.spread or abs(self.mean_score) or 1.0

    @cached_property
    def frame(self) -> Whitening:
        return Whitening.of(self.pilot, self.passes.plan.matrix_bytes, SEED)

    @cached_property
    def feature_spreads(self) -> Array:
        shares = self.pilot.weights / self.pilot.weights.sum(dtype=float)
        return np.asarray(np.sqrt(self.pilot.features.column_moments(shares)[1]))

    @cached_property
    def influence(self) -> Array:
        """Each coefficient times its feature's standard deviation, in units of `unit`."""
        return np.asarray(self.model.coef[0] / self.unit * self.feature_spreads)

    @property
    def looks_like_training(self) -> bool:
        """Whether the data has just as many rows of each class as the model was fitted to."""
        return self.model.training.get("class_counts") == list(self.passes.class_counts)

    def feature_name(self, column: int) -> str:
        names = self.model.schema.feature_names or self.passes.dataset.schema.feature_names
        return names[column] if names else f"column {column}"


@contextmanager
def studying(
    model: Model, request: Request, memory: str | int, n_jobs: int | None
) -> Iterator[Study]:
    n_features = (model.feature_map or model.schema).n_features
    if model.coef.shape[1] != n_features:
        raise InputError(
            f"coef_ has {model.coef.shape[1]} numbers, and the model was fitted to "
            f"{n_features} features. Give one for each."
        )
    model.require_finite()
    with open_passes_for(model, request, memory, n_jobs, make_dense=is_narrow) as passes:
        yield Study(model, passes)


def require_two_classes(model: Model, diagnostic: str) -> None:
    if len(model.classes) > 2:
        raise InputError(
            f"{diagnostic} for two classes, and this model has {len(model.classes):,}. Use "
            "evaluate, or fit one class against the rest with --positive (positive= in Python)."
        )
