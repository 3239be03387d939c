"""Enforces what a store promises: finite values, and a label and a valid weight for every row."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhs.data.weights import LARGEST_WEIGHT
from streamhs.files.columns.precision import Mask, misfits
from streamhs.files.options import ReadOptions
from streamhs.files.table import Batch, Columns, LabelCells, Selection
from streamhs.support.errors import InputError


@dataclass(frozen=True)
class Screened:
    """The rows of a batch that are kept."""

    features: NDArray[Any]
    labels: LabelCells | None
    weights: NDArray[np.float64] | None
    kept: Mask
    """Which rows of the batch they are."""
    missing: Mask | None
    """The values that are still to be filled, if any are."""
    n_weightless: int
    """How many of the others have a weight of 0."""
    cells: Mapping[int, Any]
    """The text of encoded and kept columns, by their position in the first file."""


def screen(batch: Batch, columns: Columns, selection: Selection, options: ReadOptions) -> Screened:
    """Apply the options `missing` and `dtype`. A row of weight 0 is dropped unseen."""
    features, labels, weights, missing = batch.features, batch.labels, batch.weights, None
    kept = _weighty_rows(batch, columns, selection)
    n_weightless, is_strict = int((~kept).sum()), options.missing in (None, "error")

    def refuse(faults: Mask, complaint: str) -> None:
        if (faults := faults & kept[:, None]).any():
            row, feature = divmod(int(faults.argmax()), faults.shape[1])
            place = f"{batch.locate(row)}, {columns.title(selection.features[feature])}"
            raise InputError(f"{place}: {complaint.format(features[row, feature])}")

    if not np.isfinite(features).all():
        refuse(
            np.isinf(features),
            "the value is infinite, or too large for float64. "
            "Fix it, or leave the column out with --drop.",
        )
        missing = np.isnan(features)
        refuse(
            missing & is_strict,
            "the value is missing. Fix it, or pass "
            "--missing drop to skip such rows or --missing mean to fill them in.",
        )
    if labels and (unlabelled := kept & ~labels.present).any():
        if is_strict:
            raise InputError(
                f"{batch.locate(int(unlabelled.argmax()))}: the label is missing. "
                "Fix it, or pass --missing drop to skip such rows."
            )
        kept &= ~unlabelled
    if missing is not None and options.missing == "drop":
        kept &= ~missing.any(axis=1)
    if options.dtype != "auto" and not np.can_cast(features.dtype, options.dtype):
        refuse(
            misfits(features, np.dtype(options.dtype)),
            f"{{:.15g}} does not fit {options.dtype}. "
            "Choose a wider --dtype, or leave the column out with --drop.",
        )
    if not kept.all():
        features = features[kept]
        labels = labels and LabelCells(labels.distinct, labels.codes[kept])
        weights = None if weights is None else weights[kept]
        missing = None if missing is None else missing[kept]
    missing = missing if missing is not None and missing.any() else None
    cells = {position: text.filter(kept) for position, text in batch.cells.items()}
    return Screened(features, labels, weights, kept, missing, n_weightless, cells)


def _weighty_rows(batch: Batch, columns: Columns, selection: Selection) -> Mask:
    """The rows whose weight is above 0, once every weight is known to be valid."""
    if batch.weights is None or selection.weight is None:
        return np.ones(len(batch.features), bool)
    if (faults := ~((batch.weights >= 0) & (batch.weights <= LARGEST_WEIGHT))).any():
        row = int(faults.argmax())
        weight = "missing" if np.isnan(batch.weights[row]) else f"{batch.weights[row]:.15g}"
        raise InputError(
            f"{batch.locate(row)}, {columns.title(selection.weight)}: the weight is {weight}. "
            f"Give each row a weight from 0 to {LARGEST_WEIGHT:g}; 0 leaves the row out."
        )
    return batch.weights > 0
