"""Warns of a feature that only numbers the rows, and predicts the label because they are sorted."""

import re
from collections.abc import Iterator

import numpy as np

from streamhs.data.block import Block
from streamhs.data.dataset import Dataset
from streamhs.kernels.csr import CsrMatrix, places_of
from streamhs.support.events import warn
from streamhs.support.types import Array

_ID_NAME = re.compile(r"(?i:(^|[^a-z])(id|idx|index|key))$|[a-z]I[dD]$")
# Whole numbers that all differ in this many rows are worth a closer look.
_TRIAL_ROWS = 40
_MOST_COLUMNS = 1000
# The share of the variance of the ids' ranks that the classes explain. Two sorted halves give 3/4.
_PREDICTIVE = 0.02
# And the standard deviations by which that must exceed chance.
_BEYOND_CHANCE = 8


def warn_of_row_ids(dataset: Dataset, pilot: Block) -> None:
    names = dataset.schema.feature_names
    for j in leaking_ids(dataset, pilot):
        title, option = (repr(names[j]), names[j]) if names else (f"feature {j}", "COLUMN")
        warn(
            f"{dataset.name or 'X'}: {title} looks like a row id, yet it predicts the label, "
            "probably because the rows were sorted. The model and its held-out error will "
            f"not hold on new rows. Leave it out with --keep {option}, which still shows it in "
            f"the outputs, or with --drop {option}; for a store, when you ingest it."
        )


def leaking_ids(dataset: Dataset, pilot: Block) -> Iterator[int]:
    """The features that number the rows and yet predict the label."""
    schema = dataset.schema
    if pilot.n_rows < _TRIAL_ROWS or not (dataset.name or schema.feature_names):
        return
    features = pilot.features
    if isinstance(features, CsrMatrix):  # Only a table's own numbers could be ids.
        if not (schema.encoder and 0 < schema.encoder.n_numbers <= _MOST_COLUMNS):
            return
        width = schema.encoder.n_numbers
        features = features.renumbered(places_of(np.arange(width), features.shape[1]), width)
    rows = features.to_array()
    trial = np.sort(rows[:_TRIAL_ROWS, :_MOST_COLUMNS].astype(float), axis=0)
    differ = (np.diff(trial, axis=0) > 0).all(axis=0) & (trial == trial.round()).all(axis=0)
    order = np.argsort(pilot.position_array)
    for j in np.flatnonzero(differ):
        ids, name = (
            rows[order, j].astype(float),
            schema.feature_names[j] if schema.feature_names else "",
        )
        if _are_ids(ids, name, dataset.n_rows) and _predict(ids, pilot.codes[order]):
            yield int(j)


def _are_ids(ids: Array, name: str, n_rows: int) -> bool:
    """Distinct whole numbers that are named so, rise with the rows, or leave no gaps."""
    if len(np.unique(ids)) < len(ids) or (ids != ids.round()).any():
        return False
    return bool(_ID_NAME.search(name) or (np.diff(ids) > 0).all() or np.ptp(ids) < n_rows)


def _predict(ids: Array, codes: Array) -> bool:
    """The Kruskal–Wallis test, whose statistic is χ² where the ids say nothing of the classes."""
    ranks = np.argsort(np.argsort(ids)) - (len(ids) - 1) / 2
    sums, counts = np.bincount(codes, ranks), np.bincount(codes)
    explained = np.sum(sums**2 / np.maximum(counts, 1)) / (ranks @ ranks)
    freedom = np.count_nonzero(counts) - 1
    chance = freedom + _BEYOND_CHANCE * np.sqrt(2 * freedom)
    return bool(explained > _PREDICTIVE and explained * (len(ids) - 1) > chance)
