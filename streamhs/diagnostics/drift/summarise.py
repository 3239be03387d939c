"""Makes a model's summary from a sample of its training rows."""

from dataclasses import replace
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from streamhs.data.block import Block, light_rows
from streamhs.diagnostics.drift.tally import Gauge, Tally, against_other_classes, spread_positions
from streamhs.engine.blas import one_blas_thread
from streamhs.model.fitted import Model
from streamhs.model.light.scores import Rows, SparseRows, count, light_scores, taken, tiles
from streamhs.model.linear import predicted_codes
from streamhs.model.summary import N_CUTS, Summary
from streamhs.support.types import Array

# The first half of the cuts lie just below these quantiles, and the second half just above.
_QUANTILES = np.array([0.005, 0.05, 0.25, 0.5, 0.5, 0.75, 0.95, 0.995])
# Shares from 1,024 rows are good to a point or two. Narrow rows are cheap, so more are taken.
_FEWEST_ROWS, _SAMPLE_VALUES, _CUT_VALUES = 1024, 2**19, 2**17
# Long rows, such as whole documents, would take too much memory.
_MOST_VALUES, _FEWEST_LONG_ROWS = 2**20, 128
# These bound the summary's size. The numbers that move the scores most are the ones watched.
_MOST_NUMBERS, _MOST_RELATED, _MOST_MEANS = 1024, 64, 10_000
_MOST_CATEGORIES, _MOST_WORDS = 1024, 256
_FEWEST_BATCH_ROWS = 100
_SCORED_ROWS, _HELD_SCORES = 4096, 2**17


def with_summary(model: Model, sample: Block) -> Model:
    """The sample's features are the schema's: encoded, but not mapped."""
    sample = sample.take(_representative(model, sample))
    with one_blas_thread:
        if model.schema.feature_names and model.schema.n_numbers:
            weights = np.ones(sample.n_rows) if sample.user_weights is None else sample.user_weights
            moments = sample.features.column_moments(weights / weights.sum())
            model = replace(model, schema=model.schema.with_moments(*moments))
        return _holding(model, _summarise(model, light_rows(sample.features)).to_json())


def with_updated_summary(model: Model, batch: Block, earlier: Model | None) -> Model:
    """After `partial_fit`: of the latest batch that is large enough to stand for the rows."""
    record = earlier.training.get("summary") if earlier else None
    is_alike = earlier and earlier.coef.shape == model.coef.shape
    if record and is_alike and batch.n_rows < min(record["rows"], _FEWEST_ROWS):
        return _holding(model, record)
    return with_summary(model, batch) if batch.n_rows >= _FEWEST_BATCH_ROWS else model


def _holding(model: Model, record: dict[str, Any]) -> Model:
    return replace(model, training=model.training | {"summary": record})


def _representative(model: Model, sample: Block) -> Array:
    """Some of its rows, with the classes in their true shares. A pilot favours a rare one."""
    random, keep = np.random.default_rng(0), np.ones(sample.n_rows)
    if (counts := model.training.get("class_counts")) and sum(counts) > sample.n_rows:
        sampled = np.bincount(sample.codes, minlength=len(counts))
        keep = np.array(counts)[sample.codes] / sampled[sample.codes]
    index = np.flatnonzero(random.random(sample.n_rows) * np.median(keep) <= keep)
    n_values = _values(light_rows(sample.features)).size
    width = max(n_values / sample.n_rows, min(model.schema.n_numbers, _MOST_NUMBERS), 1)
    most = max(_FEWEST_ROWS, int(_SAMPLE_VALUES / width))
    most = min(most, max(int(_MOST_VALUES / width), _FEWEST_LONG_ROWS))
    return index if len(index) <= most else np.sort(random.choice(index, most, replace=False))


@np.errstate(over="ignore", invalid="ignore")
def _summarise(model: Model, rows: Rows) -> Summary:
    sums = _FeatureSums.of(rows)
    means, (terms, is_counted) = _means(model, sums), _common_terms(model, sums)
    gauge = Gauge.of(model.schema, _watched_numbers(model, sums), terms)
    if not model.schema.encoder:  # The shares of categories, like the means, need more rows.
        most = max(_CUT_VALUES // max(len(gauge.numbers), 1), _FEWEST_ROWS)
        rows = taken(rows, spread_positions(count(rows), most))
    parts = [gauge.measure(tile, is_counted) for tile in gauge.tiles(rows)]
    centres = parts[0][0][:, 0]
    varies = np.any([(measures != centres[:, None]).any(axis=1) for measures, _ in parts], axis=0)
    gauge = gauge.filled_by(means, varies)

    cuts, step = np.empty((len(centres), N_CUTS)), max(_CUT_VALUES // count(rows), 1)
    for which in (slice(first, first + step) for first in range(0, len(cuts), step)):
        cuts[which] = _cuts(np.hstack([gauge.parted(measures, which)[2] for measures, _ in parts]))
    if _values(rows).dtype != np.float64:
        cuts = np.nan_to_num(cuts.astype(np.float32))
    relates = 1 < len(gauge.numbers) <= _MOST_RELATED
    tally = reduce(Tally.plus, (gauge.count(*part, cuts, centres, relates) for part in parts))
    return Summary(
        tally.rows,
        gauge.numbers,
        terms,
        cuts,
        (tally.counts / tally.rows).astype(np.float32),
        tally.moments(centres),
        tally.terms / tally.rows,
        tally.relations.astype(np.float32),
        means,
        *_scores(model, taken(rows, spread_positions(tally.rows, _SCORED_ROWS)), gauge.starts),
    )


class _FeatureSums(NamedTuple):
    features: Array
    """Those that the sample holds, in rising order."""
    uses: Array
    """The rows in which each is not 0."""
    means: Array
    mean_squares: Array

    @classmethod
    def of(cls, rows: Rows) -> Self:
        if isinstance(rows, SparseRows):
            features = np.unique(rows.indices)
            places, values = np.searchsorted(features, rows.indices), rows.values
            uses, sums, squares = (np.bincount(places, v) for v in (values != 0, values, values**2))
        else:
            features, uses = np.arange(rows.shape[1]), np.count_nonzero(rows, axis=0)
            sums = rows.sum(axis=0, dtype=float)
            squares = np.einsum("ij,ij->j", rows, rows, dtype=float)
        return cls(features, uses, sums / count(rows), squares / count(rows))

    def between(self, start: int, stop: int) -> Self:
        own = slice(*np.searchsorted(self.features, [start, stop]))
        return type(self)(*(part[own] for part in self))


def _means(model: Model, sums: _FeatureSums) -> Array:
    """A file's own means are of all its rows, and are what fills its gaps."""
    n_numbers = model.schema.n_numbers
    means = np.zeros(n_numbers if n_numbers <= _MOST_MEANS else 0)
    numbers = sums.between(0, len(means))
    means[numbers.features] = np.nan_to_num(numbers.means)
    return np.array(model.schema.reading.get("means", means), float)


def _watched_numbers(model: Model, sums: _FeatureSums) -> Array:
    if model.schema.n_numbers <= _MOST_NUMBERS:
        return np.arange(model.schema.n_numbers)
    features, _, means, mean_squares = sums.between(0, model.schema.n_numbers)
    influence = np.abs(mean_squares - means**2) ** 0.5 * np.abs(model.coef[:, features]).max(axis=0)
    return np.sort(features[np.argsort(-influence, kind="stable")[:_MOST_NUMBERS]])


def _common_terms(model: Model, sums: _FeatureSums) -> tuple[Array, Array]:
    """The terms to watch, and a mask of those that would be watched with one row less.

    A row's measure counts only the latter, since a new row has had no say in the choice.
    """
    terms, is_counted = [np.zeros(0, int)], [np.zeros(0, bool)]
    if encoder := model.schema.encoder:
        for column, ends in zip(encoder.columns, pairwise(encoder.starts), strict=True):
            features, uses, *_ = sums.between(*ends)
            most = _MOST_WORDS if column.is_weighted else _MOST_CATEGORIES
            too_few = np.sort(uses)[::-1][most:].max(initial=0)
            terms.append(features[uses > too_few])
            is_counted.append(uses[uses > too_few] > too_few + 1)
    return np.concatenate(terms), np.concatenate(is_counted)


def _cuts(values: Array) -> Array:
    """Halfway between two values, so that rounding moves none across, however common it is.

    It sorts each measure's line of `values`, and ignores NaN.
    """
    values.sort()
    places = (_QUANTILES * np.count_nonzero(values == values, axis=1)[:, None]).astype(int)
    quantiles = np.take_along_axis(values, places, axis=1)

    def steps(side: Any, offset: int) -> Array:
        """To the next distinct value on one side, or NaN if there is none."""
        found = [line.searchsorted(own, side) for line, own in zip(values, quantiles, strict=True)]
        places = np.clip(np.array(found) + offset, 0, values.shape[1] - 1)
        sizes = np.abs(np.take_along_axis(values, places, axis=1) - quantiles)
        return np.where(sizes > 0, sizes, np.nan)

    is_lower, down, up = np.arange(N_CUTS) < N_CUTS // 2, steps("left", -1), steps("right", 0)
    step = np.where(is_lower, down, up)
    for otherwise in (np.fmax(down, up), np.abs(quantiles) / 50):
        step = np.where(np.isnan(step), otherwise, step)
    return np.asarray(np.nan_to_num(quantiles + np.where(is_lower, -step, step) / 2))


def _scores(model: Model, rows: Rows, starts: list[int]) -> tuple[Array, Array]:
    """The shares of the predicted classes, and the spreads of the scores and of their parts."""
    k, counts = len(model.coef), np.zeros(len(model.classes))
    sums, squares = np.zeros((2, len(starts), k))
    width = k + (len(model.feature_map.places) if model.feature_map else 0)
    for tile in tiles(rows, max(_HELD_SCORES // (width + _values(rows).size // count(rows)), 1)):
        scores = light_scores(model.coef, model.intercept, model.feature_map, tile)
        counts += np.bincount(predicted_codes(scores), minlength=len(counts))
        parts = [scores]
        for start, stop in pairwise(starts):
            coef, zeros = model.coef[:, start:stop], np.zeros(k)
            parts.append(light_scores(coef, zeros, None, _between(tile, start, stop)))
        for place, part in enumerate(map(against_other_classes, parts)):
            sums[place] += part.sum(axis=1)
            squares[place] += np.vecdot(part, part)
    variances = (squares / counts.sum() - (sums / counts.sum()) ** 2).mean(axis=1)
    return counts / counts.sum(), np.nan_to_num(np.sqrt(np.abs(variances)))


def _between(rows: Rows, start: int, stop: int) -> Rows:
    if not isinstance(rows, SparseRows):
        return rows[:, start:stop]
    own = rows.only((start <= rows.indices) & (rows.indices < stop))
    return own._replace(indices=own.indices - start)


def _values(rows: Rows) -> Array:
    return rows.values if isinstance(rows, SparseRows) else rows
