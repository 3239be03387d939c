"""Enforces what a store promises: finite values, and a label for every row."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhs.files.columns.precision import Mask, misfits
from streamhs.files.options import ReadOptions
from streamhs.files.table import Batch, Columns, LabelCells, Selection
from streamhs.support.errors import InputError


@dataclass(frozen=True)
class Screened:
    """The rows of a batch that are kept."""

    features: NDArray[Any]
    labels: LabelCells | None
    kept: Mask
    """Which rows of the batch they are."""
    missing: Mask | None
    """The values that are still to be filled, if any are."""


def screen(batch: Batch, columns: Columns, selection: Selection, options: ReadOptions) -> Screened:
    """Apply the options `missing` and `dtype`."""
    features, labels, missing = batch.features, batch.labels, None

    def refuse(faults: Mask, complaint: str) -> None:
        if faults.any():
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
            missing & (options.missing == "error"),
            "the value is missing. Fix it, or pass "
            "--missing drop to skip such rows or --missing mean to fill them in.",
        )
    kept = labels.present if labels else np.ones(len(features), bool)
    if options.missing == "error" and not kept.all():
        raise InputError(
            f"{batch.locate(int(kept.argmin()))}: the label is missing. "
            "Fix it, or pass --missing drop to skip such rows."
        )
    if missing is not None and options.missing == "drop":
        kept &= ~missing.any(axis=1)
    if options.dtype != "auto" and not np.can_cast(features.dtype, options.dtype):
        refuse(
            misfits(features, np.dtype(options.dtype)) & kept[:, None],
            f"{{:.15g}} does not fit {options.dtype}. "
            "Choose a wider --dtype, or leave the column out with --drop.",
        )
    if not kept.all():
        features = features[kept]
        labels = labels and LabelCells(labels.distinct, labels.codes[kept])
        missing = None if missing is None else missing[kept]
    return Screened(features, labels, kept, missing if np.any(missing) else None)
