"""Makes a model's summary from a sample of its training rows."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from streamhs.data.block import Block, light_rows
from streamhs.diagnostics.drift.tally import Gauge, against_other_classes
from streamhs.engine.blas import one_blas_thread
from streamhs.model.fitted import Model
from streamhs.model.light.scores import Rows, SparseRows, light_scores, tiles
from streamhs.model.linear import predicted_codes
from streamhs.model.summary import N_CUTS, Summary
from streamhs.support.types import Array

# The first half of the cuts lie just below these quantiles, and the second half just above.
_QUANTILES = np.array([0.005, 0.05, 0.25, 0.5, 0.5, 0.75, 0.95, 0.995])
# Shares from 2,048 rows are good to a point or two. Narrow rows are cheap, so more are taken.
_FEWEST_ROWS, _SAMPLE_VALUES = 2048, 2**19
# These bound the summary's size. The numbers that move the scores most are the ones watched.
_MOST_NUMBERS, _MOST_RELATED, _MOST_MEANS = 1024, 64, 10_000
_MOST_CATEGORIES, _MOST_WORDS = 1024, 256
_FEWEST_BATCH_ROWS = 100
_HELD_SCORES = 2**18


def with_summary(model: Model, sample: Block) -> Model:
    """The sample's features are the schema's: encoded, but not mapped."""
    sample = sample.take(_representative(model, sample))
    with one_blas_thread:
        if model.schema.feature_names and model.schema.n_numbers:
            weights = np.ones(sample.n_rows) if sample.user_weights is None else sample.user_weights
            moments = sample.features.column_moments(weights / weights.sum())
            model = replace(model, schema=model.schema.with_moments(*moments))
        return _holding(model, summarise(model, light_rows(sample.features)).to_json())


def with_updated_summary(model: Model, batch: Block, earlier: Model | None) -> Model:
    """After `partial_fit`: of the latest batch that is large enough to stand for the rows."""
    record = earlier.training.get("summary") if earlier else None
    has_same_features = earlier and earlier.schema.n_features == model.schema.n_features
    if record and has_same_features and batch.n_rows < min(record["rows"], _FEWEST_ROWS):
        return _holding(model, record)
    return with_summary(model, batch) if batch.n_rows >= _FEWEST_BATCH_ROWS else model


def _holding(model: Model, record: dict[str, Any]) -> Model:
    return replace(model, training=model.training | {"summary": record})


@np.errstate(over="ignore", invalid="ignore")
def summarise(model: Model, rows: Rows) -> Summary:
    schema, n_numbers = model.schema, model.schema.n_numbers
    if isinstance(rows, SparseRows):
        n_rows, (features, places) = rows.n_rows, np.unique(rows.indices, return_inverse=True)
        values = rows.values.astype(float)
        uses, sums, squares = (np.bincount(places, v) for v in (values != 0, values, values**2))
    else:
        n_rows, features, uses = len(rows), np.arange(rows.shape[1]), (rows != 0).sum(axis=0)
        sums, squares = (
            rows.sum(axis=0, dtype=float),
            np.einsum("ij,ij->j", rows, rows, dtype=float),
        )
    is_number = features < n_numbers
    numbers = np.arange(min(n_numbers, _MOST_NUMBERS))
    if n_numbers > _MOST_NUMBERS:
        spreads = np.sqrt(np.abs(squares - sums**2 / n_rows))[is_number]
        influence = spreads * np.abs(model.coef[:, features[is_number]]).max(axis=0)
        numbers = np.sort(features[np.argsort(-influence, kind="stable")[:_MOST_NUMBERS]])
    means = np.zeros(n_numbers * (n_numbers <= _MOST_MEANS))
    if len(means):
        means[features[is_number]] = np.nan_to_num(sums[is_number] / n_rows)
    # A file's own means are of all its rows, and are what fills its gaps.
    means = np.array(schema.reading.get("means", means), float)

    terms, is_counted = _common_terms(model, features, uses)
    gauge = Gauge.of(schema, numbers, terms)
    measures, term_counts = gauge.measure(rows, is_counted)
    gauge = gauge.filled_by(means, np.ptp(measures, axis=1) > 0)
    others = np.sort(np.where((measures == 0) | gauge.are_gaps(measures), np.nan, measures))
    cuts = np.array([_cuts(values[: np.searchsorted(values, np.nan)]) for values in others])
    if (rows.values if isinstance(rows, SparseRows) else rows).dtype != np.float64:
        cuts = np.nan_to_num(cuts.astype(np.float32))
    relates = 1 < len(numbers) <= _MOST_RELATED
    tally = gauge.count(measures, term_counts, cuts, measures[:, 0], relates)
    return Summary(
        n_rows,
        numbers,
        terms,
        cuts,
        (tally.counts / n_rows).astype(np.float32),
        tally.moments(measures[:, 0]),
        term_counts / n_rows,
        tally.relations.astype(np.float32),
        means,
        *_scores(model, rows, gauge.starts),
    )


def _representative(model: Model, sample: Block) -> Array:
    """Some of its rows, with the classes in their true shares. A pilot favours a rare one."""
    random, keep = np.random.default_rng(0), np.ones(sample.n_rows)
    if counts := model.training.get("class_counts"):
        sampled = np.bincount(sample.codes, minlength=len(counts))
        keep = np.array(counts)[sample.codes] / sampled[sample.codes]
    index = np.flatnonzero(random.random(sample.n_rows) * np.median(keep) <= keep)
    rows = light_rows(sample.features)
    n_values = rows.values.size if isinstance(rows, SparseRows) else rows.size
    width = max(n_values / sample.n_rows, min(model.schema.n_numbers, _MOST_NUMBERS), 1)
    most = max(_FEWEST_ROWS, int(_SAMPLE_VALUES / width))
    return index if len(index) <= most else np.sort(random.choice(index, most, replace=False))


def _common_terms(model: Model, features: Array, uses: Array) -> tuple[Array, Array]:
    """The terms to watch, and a mask of those that would be watched with one row less.

    A row's measure counts only the latter, since a new row has had no say in the choice.
    """
    terms, is_counted, encoder = [np.zeros(0, int)], [np.zeros(0, bool)], model.schema.encoder
    for which, column in enumerate(encoder.columns if encoder else []):
        assert encoder is not None
        own = slice(*np.searchsorted(features, encoder.starts[which : which + 2]))
        most = _MOST_WORDS if column.is_weighted else _MOST_CATEGORIES
        too_few = np.sort(uses[own])[::-1][most:].max(initial=0)
        terms.append(features[own][uses[own] > too_few])
        is_counted.append(uses[own][uses[own] > too_few] > too_few + 1)
    return np.concatenate(terms), np.concatenate(is_counted)


def _cuts(values: Array) -> Array:
    """Halfway between sorted values, so that rounding moves none across, however common it is."""
    if not len(values):
        return np.zeros(N_CUTS)
    distinct = values[np.append(True, values[1:] > values[:-1])]
    steps = np.diff(distinct) if len(distinct) > 1 else np.abs(distinct) / 50
    edges = np.append(distinct[0] - steps[0] / 2, distinct + np.append(steps, steps[-1]) / 2)
    places = np.searchsorted(distinct, values[(_QUANTILES * len(values)).astype(int)])
    return np.asarray(np.nan_to_num(edges[places + (np.arange(N_CUTS) >= N_CUTS // 2)]))


def _scores(model: Model, rows: Rows, starts: list[int]) -> tuple[Array, Array]:
    """The shares of the predicted classes, and the spreads of the scores and of their parts."""
    k, counts = len(model.coef), np.zeros(len(model.classes))
    sums, squares = np.zeros((2, len(starts), k))
    for tile in tiles(rows, max(_HELD_SCORES // k, 1)):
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
