"""Puts the labels of several Datasets in one set of terms.

A store's `y` holds either the labels themselves, or indexes into its attribute `labels`. The
first part's values are kept wherever they can be, so that an append need not rewrite them.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from streamhs.data.dataset import Dataset
from streamhs.data.joined.readers import JoinedReader, Segment
from streamhs.data.labels import Census, Coding, Labels
from streamhs.data.reader import Reader
from streamhs.model.classes import (
    Label,
    class_key,
    label_key,
    label_order,
    label_text,
    label_value,
    rest_label,
)
from streamhs.support.errors import InputError
from streamhs.support.events import warn
from streamhs.support.types import Array
from streamhs.support.wording import listing, quoted

SCAN_ROWS = 2**18


class JoinedLabels(NamedTuple):
    reader: Reader
    names: list[Label] | None
    """The label for each value that is read, where those are indexes."""
    positive: Label | None = None


def joined_labels(parts: Sequence[Dataset]) -> JoinedLabels:
    if chosen := [part for part in parts if _has_positive(part)]:
        return _against_rest(parts, chosen)
    _compare_kinds(parts)
    plain = [_reader(part) for part in parts if not _names(part)]
    named = [label_value(name) for part in parts for name in _names(part)]
    is_numeric = all(reader.dtype.kind in "biuf" for reader in plain)
    is_numeric &= not any(part.schema.has_typed_labels for part in parts)
    if not _names(parts[0]) and is_numeric and not any(isinstance(name, str) for name in named):
        return _as_numbers(parts)
    return _as_indexes(parts)


def stored_labels(part: Dataset, n_rows: int | None = None) -> dict[Label, Label]:
    """The label for each distinct value in `y`, or in its first rows."""
    reader, census = _reader(part), Census({}, {})
    end = min(n_rows or part.n_rows, part.n_rows)
    for start in range(0, end, SCAN_ROWS):
        rows = range(start, min(start + SCAN_ROWS, end))
        values = reader.read(rows.start, rows.stop, verify=True).ravel()
        if part.weights is not None:  # The label of a row of weight 0 may be anything.
            values = values[part.weights.read(rows.start, rows.stop).ravel() > 0]
        if len(values):
            census = census.merged(Census.of(values, rows))
    names = _names(part)
    Labels(census, names, part.where("y"))  # This refuses what are not labels.
    found = sorted((value for value in census.counts if value is not None), key=label_order)
    return {value: names[int(value)] if names else value for value in found}


def _as_numbers(parts: Sequence[Dataset]) -> JoinedLabels:
    pieces, dtypes = [], []
    for part in parts:
        if names := _names(part):
            numbers = _narrowed(np.array([label_value(name) for name in names]))
            pieces.append(Segment(_reader(part), partial(np.take, numbers)))
        else:
            pieces.append(Segment(_reader(part)))
        dtypes.append(numbers.dtype if names else _reader(part).dtype)
    return JoinedLabels(JoinedReader(pieces, np.result_type(*dtypes)), None)


def _as_indexes(parts: Sequence[Dataset]) -> JoinedLabels:
    """Spellings of one label stay apart here. They are joined as in a single table, later."""
    found = [_all_labels(part) for part in parts]
    has_text = any(isinstance(label, str) for labels in found for label in labels.values())
    index: dict[Label, int] = {}
    codes = [
        {
            value: index.setdefault(label_text(label) if has_text else label, len(index))
            for value, label in labels.items()
        }
        for labels in found
    ]
    return JoinedLabels(_recoded(parts, codes, list(index)), list(index))


def _against_rest(parts: Sequence[Dataset], chosen: Sequence[Dataset]) -> JoinedLabels:
    """Where one part was read with `positive`, that label is set against all others in each."""
    guide, key_of = chosen[0], class_key(any(part.schema.has_typed_labels for part in parts))
    rest, positive = _names(guide)
    for part in chosen:
        if key_of(_names(part)[1]) != key_of(positive):
            raise InputError(
                f"{part.name} was read with --positive {part.schema.positive!r}, and {guide.name} "
                f"with --positive {guide.schema.positive!r}. Ingest them with the same label."
            )
    codes: list[dict[Label, int]] = []
    for part in parts:
        labels = _all_labels(part)
        if _names(part)[:1] == [rest_label(positive)] != [rest]:  # It may have no such rows.
            labels = stored_labels(part)
        keys = {value: key_of(label) for value, label in labels.items()}
        if set(keys.values()) - {key_of(rest), key_of(positive)}:
            rest, positive = rest_label(positive), str(positive)
        if _has_positive(part):
            codes.append({0: 0, 1: 1})
        else:
            codes.append({value: int(key == key_of(positive)) for value, key in keys.items()})
    names = [rest, positive]
    return JoinedLabels(_recoded(parts, codes, names), names, guide.schema.positive)


def _recoded(
    parts: Sequence[Dataset], codes: Sequence[dict[Label, int]], names: list[Label]
) -> Reader:
    pieces = []
    for part, own in zip(parts, codes, strict=True):
        if all(value == code for value, code in own.items()) and _names(part):
            pieces.append(Segment(_reader(part)))
        else:
            coding = Coding(tuple(names), (), {value: code for value, code in own.items() if code})
            pieces.append(Segment(_reader(part), partial(_encode, coding)))
    return JoinedReader(pieces, _narrowed(np.arange(len(names))).dtype)


def _encode(coding: Coding, values: Array) -> Array:
    return coding.encode(values.ravel())


def _compare_kinds(parts: Sequence[Dataset]) -> None:
    """Labels that mean the same and are written differently would pass for further classes."""
    first, *others = (
        {label_key(label): label for label in _names(part) or stored_labels(part, 2**12).values()}
        for part in parts
    )
    for part, labels in zip(parts[1:], others, strict=True):
        fact = (
            f"{part.name} has the labels {listing(map(quoted, labels.values()))}, and "
            f"{parts[0].name} has {listing(map(quoted, first.values()))}"
        )
        kinds = [{isinstance(key, str) for key in keys} for keys in (first, labels)]
        if all(kinds) and kinds[0].isdisjoint(kinds[1]):
            raise InputError(f"{fact}: numbers in one, and text in the other. Write them alike.")
        is_other_pair = len(first) == len(labels) == 2 and first.keys() != labels.keys()
        is_usual = first.keys() | labels.keys() <= {-1, 0, 1, 2}
        if is_other_pair and (is_usual or first.keys().isdisjoint(labels)):
            warn(
                f"{fact}, which makes {len(first | labels)} classes. "
                "If they are the same two, write them alike, or give --positive for a shared one."
            )


def _all_labels(part: Dataset) -> dict[Label, Label]:
    return dict(enumerate(_names(part))) or stored_labels(part)


def _has_positive(part: Dataset) -> bool:
    return part.schema.positive is not None and bool(_names(part))


def _names(part: Dataset) -> list[Label]:
    return list(part.attributes.get("labels") or ())


def _reader(part: Dataset) -> Reader:
    assert part.labels is not None
    return part.labels


def _narrowed(numbers: Array) -> Array:
    if numbers.dtype.kind not in "bi":
        return numbers
    return numbers.astype(np.min_scalar_type(-int(np.abs(numbers).max()) - 1))
