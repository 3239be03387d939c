"""Holds batches to what a store promises: finite values, and a label for every row."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhs.files.precision import Mask, misfits
from streamhs.files.table import Batch, Columns, LabelCells, Selection
from streamhs.support.errors import InputError


@dataclass(frozen=True)
class Screened:
    """The rows of a batch that are kept."""

    features: NDArray[Any]
    labels: LabelCells | None
    rows: NDArray[np.intp]
    """Their positions in the batch."""
    missing: Mask | None
    """The values that are still to be filled, if any are."""


@dataclass(frozen=True)
class Screen:
    """Applies the options `missing` and `dtype` to the batches of one file."""

    columns: Columns
    selection: Selection
    policy: str
    dtype: str

    def apply(self, batch: Batch) -> Screened:
        features, labels = batch.features, batch.labels
        missing = None if np.isfinite(features).all() else self._find_missing(batch)
        kept = self._labelled(batch)
        if missing is not None and self.policy == "drop":
            kept &= ~missing.any(axis=1)
            missing = None
        self._check_fit(batch, kept)
        if not kept.all():
            features = features[kept]
            labels = labels and LabelCells(labels.distinct, labels.codes[kept])
            missing = None if missing is None else missing[kept]
        if missing is not None and not missing.any():
            missing = None
        return Screened(features, labels, np.flatnonzero(kept), missing)

    def _find_missing(self, batch: Batch) -> Mask:
        infinite = np.isinf(batch.features)
        if infinite.any():
            raise InputError(
                f"{self._first(batch, infinite)}: the value is infinite, or too large for float64. "
                "Fix it, or leave the column out with --drop."
            )
        missing: Mask = np.isnan(batch.features)
        if self.policy == "error":
            raise InputError(
                f"{self._first(batch, missing)}: the value is missing. Fix it, or pass "
                "--missing drop to skip such rows or --missing mean to fill them in."
            )
        return missing

    def _labelled(self, batch: Batch) -> Mask:
        if batch.labels is None or None not in batch.labels.distinct:
            return np.ones(len(batch.features), bool)
        present = np.array([label is not None for label in batch.labels.distinct])
        labelled: Mask = present[batch.labels.codes]
        if self.policy == "error" and not labelled.all():
            raise InputError(
                f"{batch.locate(int(labelled.argmin()))}: the label is missing. "
                "Fix it, or pass --missing drop to skip such rows."
            )
        return labelled

    def _check_fit(self, batch: Batch, kept: Mask) -> None:
        if self.dtype == "auto" or np.can_cast(batch.features.dtype, self.dtype):
            return
        unfit = misfits(batch.features, np.dtype(self.dtype)) & kept[:, None]
        if unfit.any():
            raise InputError(
                f"{self._first(batch, unfit)}: {batch.features[unfit][0]:.15g} does not fit "
                f"{self.dtype}. Choose a wider --dtype, or leave the column out with --drop."
            )

    def _first(self, batch: Batch, faults: Mask) -> str:
        row = int(faults.any(axis=1).argmax())
        position = self.selection.features[int(faults[row].argmax())]
        return f"{batch.locate(row)}, {self.columns.title(position)}"
