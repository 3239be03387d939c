"""Large data: search a pilot, learn from one pass of waves, and read more only if that pays."""

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.passes import Passes
from streamhs.kernels.draws import uniforms
from streamhs.sampling.held_out import HeldOut, Role
from streamhs.sampling.pilot import pilot_size
from streamhs.sampling.waves import growing_waves
from streamhs.solvers.auto.candidate import Blend, blended
from streamhs.solvers.auto.learning import (
    ALL,
    CHOOSING_SHARE,
    LEARNING,
    Learning,
    capacities,
    reporting_rows,
    search_pilot,
)
from streamhs.solvers.auto.search import frame_for
from streamhs.solvers.auto.summary import Summary
from streamhs.solvers.lbfgs import CONVERGED
from streamhs.solvers.problem import Problem
from streamhs.solvers.recipe import Recipe
from streamhs.solvers.result import PASS_LIMIT, Fit, Round
from streamhs.solvers.validation import calibration_for, validate

# The search is done again if this share of the mistakes are on rows unlike any in the pilot.
MISLED_SHARE = 0.02


def solve_large(passes: Passes, pilot: Block, seed: int, max_passes: int) -> Fit:
    held_out = HeldOut.of(passes.class_counts, reporting_rows(passes), CHOOSING_SHARE, seed)
    learning = _after_one_pass(passes, pilot, held_out, [], 0, "wave")
    if max_passes >= 2 and _was_misled(learning):
        pilot, history = _better_pilot(learning), learning.history
        del learning  # The next sample needs its memory.
        stage = "read again: the pilot missed some columns"
        learning = _after_one_pass(passes, pilot, held_out, history, 1, stage)

    while stale := _stale_parts(learning, blend := _decide(learning)):
        rows = sum(part.n_rows for part in learning.summary.parts[:stale])
        if learning.rows_read + rows > max_passes * passes.dataset.n_rows:
            return _finished(learning, blend, PASS_LIMIT)
        _read_again(learning, stale)
    return _finished(learning, blend, CONVERGED)


def _after_one_pass(
    passes: Passes,
    pilot: Block,
    held_out: HeldOut,
    history: list[Round],
    made: int,
    stage: str,
) -> Learning:
    frame = frame_for(passes, pilot, held_out.seed)
    roles = held_out.roles(pilot)
    problem = Problem(passes, pilot, frame).on(pilot.scaled(roles != Role.REPORTING))
    fits, searched = search_pilot(problem, held_out.seed)
    models = frame.inverse_scale, *fits, history + searched
    learning = Learning(passes, held_out, Summary(problem), *models, made * passes.dataset.n_rows)

    stand_ins = {role: pilot.take(roles == role) for role in LEARNING}
    waves = growing_waves(passes, pilot.n_rows, held_out.seed)
    learning.summary.stand_ins = stand_ins
    for spans, capacity in zip(waves, capacities(passes, waves), strict=True):
        learning.read(spans, capacity, learning.choosing_rows())
        learning.summary.stand_ins = {} if spans is waves[-1] else _topped_up(learning, stand_ins)
        learning.learn(stage)
    return learning


def _topped_up(learning: Learning, stand_ins: dict[Role, Block]) -> dict[Role, Block]:
    """The pilot, weighted to make up for a class that the waves so far have too little of."""
    own = sum(np.bincount(rows.codes, rows.weights, 2) for rows in stand_ins.values())
    ratios = learning.summary.class_weights / np.maximum(own, 1e-12)
    factors = 1 + np.where(own, ratios[own > 0].max() - ratios, 0)
    return {role: rows.scaled(factors[rows.codes]) for role, rows in stand_ins.items()}


def _was_misled(learning: Learning) -> bool:
    """Whether the robust model errs on columns that the pilot missed. It cannot mend that."""
    samples = list(learning.summary.samples(LEARNING))
    if not any(sample.is_novel.any() for sample in samples):
        return False
    rows = [sample.rows for sample in samples]
    scores = np.concatenate([learning.summary.like.scores(learning.robust.point, r) for r in rows])
    is_wrong = (scores > 0) != np.concatenate([r.codes for r in rows])
    mistakes = is_wrong * np.concatenate([r.weights for r in rows])
    on_novel = mistakes[np.concatenate([sample.is_novel for sample in samples])].sum()
    return bool(on_novel > MISLED_SHARE * mistakes.sum() + 2)


def _better_pilot(learning: Learning) -> Block:
    """A sample of the sample with nearly even weights, and a quarter more for novel rows."""
    samples, size = list(learning.summary.samples(LEARNING)), pilot_size(learning.passes)
    total = sum(sample.rows.weights.sum(dtype=float) for sample in samples)
    novel = sum(int(sample.is_novel.sum()) for sample in samples)
    blocks = []
    for rows, _, is_novel, _ in samples:
        chances = np.minimum(size * (0.75 * rows.weights / total + 0.25 * is_novel / novel), 1)
        is_drawn = uniforms(rows.position_array, learning.held_out.seed + 2) <= chances
        blocks.append(rows.take(is_drawn).scaled(1 / chances[is_drawn]))
    pilot = Block.joined(blocks)
    return pilot.scaled(np.full(pilot.n_rows, 1 / pilot.weights.mean(dtype=float)))


def _stale_parts(learning: Learning, blend: Blend) -> int:
    """How many of the oldest parts are worth reading again."""
    limit = learning.worth_reading()
    fits = [learning.logistic, *(fit for _, fit in blend if fit is not learning.logistic)]
    shortfalls = np.max([learning.summary.shortfalls(fit) for fit in fits], axis=0)
    if shortfalls.sum() <= limit:
        return 0
    return int(np.sum(np.cumsum(shortfalls[::-1]) > limit / 2))


def _read_again(learning: Learning, count: int) -> None:
    like, parts = learning.choosing_rows(), learning.summary.parts
    spans = sorted(span for part in parts[:count] for span in part.spans)
    capacity = sum(part.capacity for part in parts[:count])
    del parts[:count]
    learning.read(spans, capacity, like)
    learning.learn("read again: the model has moved too far for the rows that were kept")


def _decide(learning: Learning) -> Blend:
    """Choose between the two models, after which the choosing rows join the training."""
    shares, stage = learning.shares(), "all but the reporting rows"
    learning.logistic = learning.refitted(learning.logistic, stage, LEARNING)
    if shares[1]:
        learning.robust = learning.refitted(learning.robust, stage, LEARNING)
    return learning.blend(shares)


def _finished(learning: Learning, blend: Blend, stop_reason: str) -> Fit:
    """The reporting rows report, and then they join the training too."""
    rows = learning.held_out.standing_for_all(Block.joined(learning.summary.blocks(Role.REPORTING)))
    scores = learning.linear([blended(blend), learning.logistic.point]).scores(rows.features)
    validation = validate(rows.codes, rows.weights, scores[0] > 0, scores[1] > 0)
    calibration = calibration_for(learning.passes, scores[0], rows.codes, rows.weights)

    blend = [(share, learning.refitted(fit, "all rows", ALL)) for share, fit in blend]
    history = learning.history + [fit.record for _, fit in blend]
    recipe = Recipe(tuple(fit.tuning(share) for share, fit in blend))
    linear = learning.linear([blended(blend)])
    return Fit(linear, stop_reason, history, validation, calibration, recipe)
