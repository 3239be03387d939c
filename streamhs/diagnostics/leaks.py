"""Warns where rows seem to belong together and were split singly, so the error is too hopeful."""

from collections.abc import Iterator

import numpy as np

from streamhs.data.block import Block
from streamhs.data.dataset import Dataset
from streamhs.data.row_hashes import BLANK, row_hashes
from streamhs.engine.passes import Passes
from streamhs.kernels.csr import CsrMatrix, places_of
from streamhs.kernels.dense import DenseMatrix
from streamhs.kernels.draws import uniforms
from streamhs.kernels.losses import Loss
from streamhs.model.encoder import Encoder
from streamhs.model.linear import Linear
from streamhs.solvers.cross_fit import smooth_objective
from streamhs.solvers.default.candidate import Candidate
from streamhs.solvers.default.selection import Outcome, lag
from streamhs.solvers.default.solver import frame_for
from streamhs.solvers.objective import RowLoss
from streamhs.solvers.problem import Problem
from streamhs.solvers.result import Fit
from streamhs.support.events import warn
from streamhs.support.types import Array

# In standard errors.
BEYOND_CHANCE = 3.0
# An id has at least as many values as this many that are equally common.
FEWEST_IDS = 50
# Rows with one id share their label this much more often than chance, on a scale up to 1 (kappa).
ID_AGREEMENT = 0.25
# The checks use at most this many rows, and this many of their values, in runs of neighbours.
MOST_ROWS, MOST_BYTES, RUN_ROWS = 2**15, 2**22, 32
FEWEST_ROWS = 200
# Stretches that are compared by their gradients, and that are held out in turn.
COMPARED_STRETCHES, HELD_STRETCHES = 16, 4
# No model can memorise neighbourhoods that outnumber its coefficients by this much.
NEIGHBOURHOODS_PER_COEFFICIENT = 100
# A rise in error is worth a word if it is at least this, and this share of the error.
LEAST_RISE, LEAST_SHARE = 0.01, 0.1


def warn_of_encoded_ids(dataset: Dataset, sample: Block) -> None:
    """`sample` has the user's own features."""
    if encoder := dataset.schema.encoder:
        for name in encoded_ids(encoder, sample.cut(slice(MOST_ROWS))):
            warn(
                f"{dataset.name or 'X'}: {name!r} acts as the id of repeated rows: it has many "
                "values, and rows with one value mostly have one label. The held-out error is that "
                f"on values already seen. If new rows will bring new ones, pass --group {name} "
                "(in Python, groups= or source(group=))."
            )


def warn_of_order(passes: Passes, sample: Block, fit: Fit, seed: int) -> None:
    """`sample` has the features that `fit` was fitted to."""
    if errors := errors_if_ordered(passes, sample, fit, seed):
        warn(
            f"{passes.dataset.name or 'X'}: the rows are in some order, so the held-out error may "
            f"be too hopeful. In a trial, rows held out in stretches had an error of "
            f"{errors[0]:.1%}, and rows held out singly {errors[1]:.1%}. Name the column that "
            "orders them with --time, or that groups them with --group (in Python, source(time=) "
            "or groups=). Rows that are merely sorted by a feature need neither."
        )


def encoded_ids(encoder: Encoder, rows: Block) -> Iterator[str]:
    """The columns with many values, each of which goes with one label in rows that may be split."""
    is_hashed_alone = sum(column.is_hashed for column in encoder.columns) == 1
    for column, start in zip(encoder.columns, encoder.starts, strict=False):
        own = np.arange(start, start + len(column.terms))
        if column.is_hashed and is_hashed_alone:
            own = np.append(own, np.arange(encoder.starts[-1], encoder.n_features))
        if len(own) < FEWEST_IDS or column.kind == "date" or encoder.n_inputs == 1:
            continue
        if isinstance(X := rows.features, CsrMatrix):
            values = row_hashes(X.renumbered(places_of(own, X.shape[1]), len(own)))
        else:
            values = row_hashes(DenseMatrix(X.to_array()[:, own]))
        is_used = (values != BLANK) & _is_first_of_key(rows)
        if _predict_labels(values[is_used], rows.codes[is_used]):
            yield encoder.input_name(column.index)


def errors_if_ordered(
    passes: Passes, sample: Block, fit: Fit, seed: int
) -> tuple[float, float] | None:
    """The errors of rows held out in stretches and singly, if the first is clearly higher."""
    stride = max(-(-sample.n_rows // MOST_ROWS), -(-sample.features.nbytes // MOST_BYTES))
    is_used = np.arange(sample.n_rows) // RUN_ROWS % stride == 0
    rows = sample.take(is_used & _is_first_of_key(sample))
    if rows.n_rows < FEWEST_ROWS or fit.recipe is None:
        return None
    run_length = max(passes.n_rows // (NEIGHBOURHOODS_PER_COEFFICIENT * fit.linear.coef.size), 1)
    places = _places_in_class(rows.codes), 1 - uniforms(rows.position_array // run_length, seed + 4)
    slopes = _mixed_slopes(rows, fit.linear)
    if isinstance(X := rows.features, CsrMatrix) and len(used := np.unique(X.indices)):
        rows = rows._replace(features=X.renumbered(places_of(used, X.shape[1]), len(used)))
    if not _stretches_differ(rows, slopes, *places):
        return None

    problem = Problem(trial := passes.over(rows), rows, frame_for(trial, rows, seed))
    objective = smooth_objective(fit.recipe)._replace(q=0.0)

    def errors(folds: Array) -> Array:
        found = np.zeros(rows.n_rows)
        for is_held in (folds == fold for fold in np.unique(folds)):
            point = Candidate.reached(
                problem.on(rows.take(~is_held)), objective, problem.origin, ""
            )
            model = problem.frame.linear(point.point)
            found[is_held] = Outcome.of([(model, rows.take(is_held))]).errors
        return np.asarray(found / rows.weights.sum(dtype=float))

    in_stretches, singly = (errors((own * HELD_STRETCHES).astype(int)) for own in places)
    is_large = (in_stretches - singly).sum() > max(LEAST_RISE, LEAST_SHARE * singly.sum())
    is_clear = is_large and lag(in_stretches, singly) > BEYOND_CHANCE
    return (float(in_stretches.sum()), float(singly.sum())) if is_clear else None


def _is_first_of_key(rows: Block) -> Array:
    """A mask that leaves out copies, which stay together anyway."""
    if rows.keys is None:
        return np.ones(rows.n_rows, bool)
    return np.bincount(np.unique(rows.keys, return_index=True)[1], minlength=rows.n_rows) > 0


def _predict_labels(values: Array, codes: Array) -> bool:
    """Whether these are many values, and a row's label is that of the last row with its value."""
    order = np.argsort(values, kind="stable")
    is_repeat = np.diff(values[order]) == 0
    counts = np.unique(values, return_counts=True)[1]
    if (n := int(is_repeat.sum())) < FEWEST_IDS or len(values) ** 2 < FEWEST_IDS * counts @ counts:
        return False
    earlier, later = codes[order][:-1][is_repeat], codes[order][1:][is_repeat]
    chance = float(np.square(np.bincount(later) / n).sum())
    excess, error = np.mean(earlier == later) - chance, np.sqrt(chance * (1 - chance) / n)
    return bool(excess > max(ID_AGREEMENT * (1 - chance), BEYOND_CHANCE * error))


def _places_in_class(codes: Array) -> Array:
    """How far through its class each row is, so that rows sorted by label count as shuffled."""
    order, places = np.argsort(codes, kind="stable"), np.empty(len(codes))
    ranks = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    places[order] = (ranks + 0.5) / np.bincount(codes)[codes[order]]
    return places


def _mixed_slopes(rows: Block, linear: Linear) -> Array:
    """Each row's slope along one direction among the scores."""
    mix = np.random.default_rng(0).choice([-1.0, 1.0], len(linear.coef))
    mix[:2] = [1, -1][: len(mix)]  # A row's slopes add up to 0, so the signs must differ.
    loss, tiles = RowLoss(rows, Loss.LOGISTIC, 0), linear.score_tiles(rows.features)
    return np.concatenate([mix @ loss.slopes(part, scores) for part, scores in tiles])


def _stretches_differ(rows: Block, slopes: Array, in_order: Array, shuffled: Array) -> bool:
    """Whether the loss's gradient varies more between stretches than between random parts.

    It costs two readings of the rows, and spares shuffled data the trial's fits.
    """
    X = rows.features
    zeros = np.zeros(X.shape[1], X.precision)
    shares = np.full((1, rows.n_rows), 1 / rows.n_rows)
    centre = X.weighted_sums(shares, zeros)[0].astype(zeros.dtype)

    def spread(places: Array) -> Array:
        parts = (places * COMPARED_STRETCHES).astype(int)
        total, squares = np.zeros((2, len(zeros)))
        for index in (np.flatnonzero(parts == part) for part in np.unique(parts)):
            gradient = X.take(index).weighted_sums(slopes[None, index], centre)[0]
            total, squares = total + gradient, squares + np.square(gradient, dtype=float)
        return np.asarray(squares - total**2 / COMPARED_STRETCHES)

    between, by_chance = spread(in_order), spread(shuffled)
    if isinstance(X, CsrMatrix):  # A rare column's few slopes may cancel by chance.
        squares = np.square(X.values * np.repeat(slopes, np.diff(X.starts)))
        is_rare = np.bincount(X.indices, minlength=len(zeros)) < rows.n_rows / 2
        by_chance = np.where(is_rare, np.bincount(X.indices, squares, len(zeros)), by_chance)
    if not (ratios := between[by_chance > 0] / by_chance[by_chance > 0]).size:
        return False
    # By chance, each is F(15, 15), whose mean is 1.15 and whose standard deviation is 0.67.
    return bool(ratios.mean() > 1.15 + 0.67 * BEYOND_CHANCE / np.sqrt(min(ratios.size, 100)))
