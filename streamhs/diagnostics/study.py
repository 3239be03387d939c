"""What every diagnostic starts from: a model, passes over its data, and a pilot sample."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from streamhs.data.block import Block
from streamhs.data.density import is_narrow
from streamhs.diagnostics.influence import Heaviest
from streamhs.engine.gather import block_scores
from streamhs.engine.job import EachBlock
from streamhs.engine.memory_plan import MemoryPlan
from streamhs.engine.open_passes import open_passes_for
from streamhs.engine.passes import Passes
from streamhs.inputs.request import Request
from streamhs.model.fitted import Model
from streamhs.model.linear import Linear
from streamhs.sampling.class_pilot import draw_class_pilot
from streamhs.sampling.folds import FoldModels
from streamhs.sampling.pilot import draw_pilot
from streamhs.sampling.whitening import Whitening
from streamhs.support.errors import BudgetError, InputError
from streamhs.support.sizes import format_size
from streamhs.support.types import Array

if TYPE_CHECKING:
    from streamhs.truth.teacher import Teacher

# The pilot only places grids and units, so it needs no seed of the user's.
SEED = 0
# A feature has a name, a coefficient, a centre and its moments. A term is text in several lists.
BYTES_PER_FEATURE, BYTES_PER_TERM = 64, 300
# The rest is for one reading thread, the pilot, and the audit's neighbours.
MODEL_SHARE = 0.75


@dataclass(frozen=True)
class Study:
    model: Model
    passes: Passes
    fold_models: FoldModels | None = None
    """They judge the labels in place of a model that has memorised the rows."""
    may_hide_mistakes: bool = False
    """Whether it seems to have, and yet must judge them itself."""
    teacher: "Teacher | None" = None
    """What the rows' answers or votes say of the true labels."""

    @cached_property
    def unmapped(self) -> "Study":
        """Whose passes and pilot have the user's own values. They do not suit a mapped model."""
        return replace(self, passes=self.passes.unmapped()) if self.model.feature_map else self

    @cached_property
    def linear(self) -> Linear:
        """One for all the jobs, since each would hold a centre as long as the coefficients."""
        return self.model.linear

    @property
    def scorer(self) -> FoldModels:
        """What the labels are compared with."""
        return self.fold_models or FoldModels.of_one(self.linear)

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
        job = EachBlock(partial(block_scores, self.linear))
        return np.asarray(np.hstack(self.passes.over(self.pilot).run(job))[0])

    @cached_property
    def fair_scores(self) -> Array:
        """The pilot's, from the `scorer`."""
        return self.fold_models.scores(self.pilot)[0] if self.fold_models else self.scores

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
        room, is_mapped = self.passes.plan.matrix_bytes, self.passes.dataset.is_mapped
        return Whitening.of(self.pilot, room, SEED, is_mapped=is_mapped)

    @cached_property
    def heaviest(self) -> Heaviest:
        pilot = self.pilot
        self.passes.plan.make_room()
        return Heaviest.of(self.model.coef, pilot)

    @property
    def looks_like_training(self) -> bool:
        """Whether the data has just as many rows of each class as the model was fitted to."""
        return self.model.training.get("class_counts") == list(self.passes.class_counts)

    @property
    def has_training_size(self) -> bool:
        """A weaker sign of the same, which corrected labels leave as it is."""
        return self.model.training.get("rows") == self.passes.n_rows

    def changed(self, **changes: Any) -> "Study":
        """It shares this one's `linear`, whose centre can take much of the budget."""
        self.forget_pilot()
        study = replace(self, **changes)
        vars(study)["linear"] = self.linear
        return study

    def forget_pilot(self) -> None:
        for name in ("pilot", "weighted_pilot", "unmapped"):
            vars(self).pop(name, None)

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
        passes.plan.make_room()
        yield Study(model, replace(passes, plan=_beside_vocabulary(passes.plan, model)))


def vocabulary_bytes(model: Model) -> int:
    if not (encoder := model.schema.encoder):
        return 0
    n_terms = sum(len(column.terms) for column in encoder.columns)
    return BYTES_PER_FEATURE * encoder.n_features + BYTES_PER_TERM * n_terms


def _beside_vocabulary(plan: MemoryPlan, model: Model) -> MemoryPlan:
    """A model of encoded text can fill much of the budget, which then feeds fewer threads."""
    if not (held := vocabulary_bytes(model)):
        return plan
    if held > MODEL_SHARE * plan.memory:
        need = format_size(held / MODEL_SHARE + 1)
        raise BudgetError(
            f"The model's vocabulary takes {format_size(held)}. That needs {need}, and memory "
            f"is {format_size(plan.memory)}. Pass --memory {need}."
        )
    return replace(plan, max_threads=max(plan.max_threads - held // plan.thread_bytes, 1))


def require_one_halfspace(model: Model, diagnostic: str) -> None:
    """The theory is for two classes and a flat boundary."""
    if model.feature_map:
        raise InputError(
            f"{diagnostic} for a flat boundary, and this model's is {model.boundary}. Use "
            "evaluate, or fit with --boundary flat (boundary='flat' in Python)."
        )
    if len(model.classes) > 2:
        raise InputError(
            f"{diagnostic} for two classes, and this model has {len(model.classes):,}. Use "
            "evaluate, or fit one class against the rest with --positive (positive= in Python)."
        )
