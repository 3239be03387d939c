"""Enforces what a store promises: finite values, and a label and a valid weight for every row."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamhs.data.weights import LARGEST_WEIGHT
from streamhs.files.columns.precision import Mask, misfits
from streamhs.files.options import ReadOptions
from streamhs.files.table import Batch, LabelCells, values_of
from streamhs.support.errors import InputError
from streamhs.support.events import notice


@dataclass
class Screen:
    """Applies the options `missing` and `dtype` to one reading of the files, and counts rows."""

    options: ReadOptions
    n_rows: int = 0
    n_weightless: int = 0
    n_kept: int = 0

    def __call__(self, batch: Batch, title: Callable[[int], str], weight_title: str = "") -> Batch:
        """The rows that are kept, with their numbers. A row of weight 0 is dropped unseen."""
        features, labels, options = batch.features, batch.labels, self.options
        values, kept = values_of(features), _rows_with_weight(batch, weight_title)
        self.n_weightless += int((~kept).sum())

        def refuse(faults: Mask, complaint: str) -> None:
            if fault := first_fault(features, faults, kept):
                row, feature, value = fault
                raise InputError(
                    f"{batch.locate(row)}, {title(feature)}: {complaint.format(value)}"
                )

        missing, is_dense = None, values is features
        if not np.isfinite(values).all():
            refuse(
                np.isinf(values),
                "the value is infinite, or too large for float64. "
                "Fix it, or leave the column out with --drop.",
            )
            missing = np.isnan(values)
            if options.missing != "drop" and not (options.missing == "mean" and is_dense):
                refuse(
                    missing,
                    "the value is missing. Fix it, or pass --missing drop to skip such rows"
                    + (" or --missing mean to fill them in." if is_dense else "."),
                )
        if labels and (unlabelled := kept & ~labels.present).any():
            if options.missing in (None, "error"):
                raise InputError(
                    f"{batch.locate(int(unlabelled.argmax()))}: the label is missing. "
                    "Fix it, or pass --missing drop to skip such rows."
                )
            kept &= ~unlabelled
        if missing is not None and options.missing == "drop":
            kept &= ~_rows_with(features, missing)
        if options.dtype != "auto" and not np.can_cast(values.dtype, options.dtype):
            refuse(
                misfits(values, np.dtype(options.dtype)),
                f"{{:.15g}} does not fit {options.dtype}. "
                "Choose a wider --dtype, or leave the column out with --drop.",
            )
        return self._only(batch, kept, missing if is_dense else None)

    def absorb(self, later: "Screen") -> None:
        self.n_rows += later.n_rows
        self.n_weightless += later.n_weightless
        self.n_kept += later.n_kept

    def report(self, name: str) -> None:
        """Once all is read: refuse to go on without rows, and tell of those that were dropped."""
        if not self.n_rows:
            raise no_rows(name)
        if self.n_weightless == self.n_rows:
            raise InputError(
                f"{name}: every weight is 0, so no row counts. "
                "Check the column that --weight names."
            )
        if not self.n_kept:
            raise InputError(
                f"{name}: every row has a missing value, so none is left. "
                "Leave out the emptiest columns with --drop, or pass --missing mean."
            )
        what = "a missing value" if self.options.missing == "drop" else "a missing label"
        n_incomplete = self.n_rows - self.n_weightless - self.n_kept
        for n_dropped, cause in ((self.n_weightless, "a weight of 0"), (n_incomplete, what)):
            if n_dropped:
                notice(f"{name}: dropped {n_dropped:,} of {self.n_rows:,} rows for {cause}.")

    def _only(self, batch: Batch, kept: Mask, missing: Mask | None) -> Batch:
        numbers = self.n_rows + np.flatnonzero(kept)
        self.n_rows += len(kept)
        self.n_kept += len(numbers)

        def chosen(rows: Any) -> Any:
            return rows if rows is None or len(numbers) == len(kept) else rows[kept]

        missing = chosen(missing)
        return Batch(
            chosen(batch.features),
            batch.labels and LabelCells(batch.labels.distinct, chosen(batch.labels.codes)),
            weights=chosen(batch.weights),
            cells={position: text.filter(kept) for position, text in batch.cells.items()},
            kept={name: chosen(text) for name, text in batch.kept.items()},
            numbers=numbers,
            missing=missing if missing is not None and missing.any() else None,
        )


def no_rows(name: str) -> InputError:
    return InputError(f"{name} has no data rows. Check the program that wrote it.")


def first_fault(features: Any, faults: Mask, rows: Mask) -> tuple[int, int, Any] | None:
    """The row, feature and value of the first of `values_of(features)` at fault in these rows."""
    if not (at_fault := _rows_with(features, faults) & rows).any():
        return None
    row = int(at_fault.argmax())
    if isinstance(features, np.ndarray):
        feature = int(faults[row].argmax())
        return row, feature, features[row, feature]
    entry = features.indptr[row] + faults[features.indptr[row] :].argmax()
    return row, int(features.indices[entry]), features.data[entry]


def _rows_with(features: Any, faults: Mask) -> Mask:
    if isinstance(features, np.ndarray):
        return np.asarray(faults.any(axis=1))
    rows = np.searchsorted(features.indptr, np.flatnonzero(faults), side="right") - 1
    return np.bincount(rows, minlength=features.shape[0]) > 0


def _rows_with_weight(batch: Batch, title: str) -> Mask:
    """The rows whose weight is above 0, once every weight is known to be valid."""
    if batch.weights is None:
        return np.ones(batch.n_rows, bool)
    if (faults := ~((batch.weights >= 0) & (batch.weights <= LARGEST_WEIGHT))).any():
        row = int(faults.argmax())
        weight = "missing" if np.isnan(batch.weights[row]) else f"{batch.weights[row]:.15g}"
        raise InputError(
            f"{batch.locate(row)}, {title}: the weight is {weight}. "
            f"Give each row a weight from 0 to {LARGEST_WEIGHT:g}; 0 leaves the row out."
        )
    return batch.weights > 0
