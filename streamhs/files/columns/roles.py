"""Decides which columns are the label, the weight and the features."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace

from streamhs.files.columns.vectors import SHORTENED
from streamhs.files.options import ReadOptions
from streamhs.files.table import LABEL_NAMES, Columns, Kind, Selection
from streamhs.model.schema import Schema
from streamhs.support.errors import InputError
from streamhs.support.wording import counted, listing, quoted

_REVISABLE = (Kind.TEXT, Kind.EMPTY)


def select_afresh(
    columns: Columns, options: ReadOptions, labels: bool, numeric: Collection[str]
) -> Selection:
    """Choose the columns of a first file. `numeric` names those that showed numbers late."""
    kinds = list(columns.kinds)
    for position in range(len(columns)) if numeric else ():
        if columns.identity(position) in numeric:
            kinds[position] = Kind.NUMBERS
    columns = replace(columns, kinds=kinds)
    dropped = {
        position
        for name in options.drop
        for position in _columns_of(columns, name) or [_require(columns, "--drop", name)]
    }
    weight = weight_column(columns, None, options, required=True)
    dropped.update([] if weight is None else [weight])
    label = stated_label(columns, options, None, dropped, labels)
    check_distinct(columns, label, weight)
    kept = kept_columns(columns, options)
    stated = {
        _require(columns, "--encode", name): kind
        for name, kind in options.encodings.items()
        if name is not None
    }
    dropped.update(set(kept) - stated.keys())  # A reviewer wants to read the text that is encoded.
    if label is None and labels:
        label = last_column(columns, dropped | stated.keys())
    rest = [p for p in range(len(columns)) if p != label and p not in dropped]
    refuse_shortened(columns, rest)
    for position in stated.keys() - set(rest):
        raise InputError(
            f"{columns.file}: --encode names {columns.title(position)}, which is the label or the "
            "weight, or is dropped. Give each column one role."
        )
    is_auto = None in options.encodings
    encoded = {
        p: stated.get(p, "auto")
        for p in rest
        if p in stated or (is_auto and (kinds[p] in _REVISABLE or p in columns.categorical))
    }
    features = [p for p in rest if kinds[p] is Kind.NUMBERS or p in encoded]
    if not features:
        raise no_features(columns)
    # Text that is encoded may turn to digits, as codes do. Only an empty column is still in doubt.
    doubted = (Kind.EMPTY,) if is_auto else _REVISABLE
    watched = [p for p in rest if kinds[p] in doubted and p not in stated and not columns.declared]
    return Selection(features, label, watched, weight=weight, encoded=encoded, kept=kept)


def no_features(columns: Columns) -> InputError:
    remedy = "Use its text with --encode COLUMN=text or --encode COLUMN=category."
    return InputError(
        f"{columns.file} has no numeric column beside the label. It has {inventory(columns)}. "
        + ("Name the separator with --separator." if len(columns) == 1 else remedy)
    )


def dropped_columns(columns: Columns, options: ReadOptions) -> set[int]:
    return {position for name in options.drop for position in _columns_of(columns, name)}


def kept_columns(columns: Columns, options: ReadOptions) -> list[int]:
    found = (_require(columns, f"--{option}", name) for option, name in options.kept)
    return list(dict.fromkeys(found))


def role_columns(columns: Columns, options: ReadOptions) -> dict[str, int]:
    return {role: _require(columns, f"--{role}", name) for role, name in options.roles.items()}


def label_column(columns: Columns, options: ReadOptions) -> int:
    """The column to read from a file that only gives labels."""
    label = stated_label(columns, options, None, set(), labels=True)
    return last_column(columns, set()) if label is None else label


def weight_column(
    columns: Columns, like: Schema | None, options: ReadOptions, required: bool
) -> int | None:
    """The column that --weight names. Where weights are not read, the file may lack it."""
    if options.weight is None:
        return None
    if columns.label is not None and required:
        raise InputError(
            f"{columns.file} is a LIBSVM file, which has no column of weights. "
            "Leave out --weight, or give the table as CSV or Parquet."
        )
    if required:
        return _require(columns, "--weight", options.weight)
    if like and like.feature_names and columns.names:
        return columns.find(str(options.weight))
    is_absent = columns.label is not None or (like and len(columns) == like.n_features)
    return None if is_absent else _resolve(columns, options.weight)


def check_distinct(columns: Columns, label: int | None, weight: int | None) -> None:
    if label is not None and label == weight:
        raise InputError(
            f"{columns.file}: {columns.title(label)} cannot be both the label and the weight. "
            "Name another with --label or --weight."
        )


def refuse_shortened(columns: Columns, positions: Iterable[int]) -> None:
    for position in positions:
        if columns.kinds[position] is Kind.SHORTENED:
            raise InputError(f"{columns.file}, {columns.title(position)}: {SHORTENED}")


def _resolve(columns: Columns, column: str | int) -> int | None:
    if isinstance(column, str):
        named = columns.find(column)
        if named is not None or not re.fullmatch(r"-?[0-9]+", column.strip()):
            return named
    return next(iter(columns.at(int(column))), None)


def _columns_of(columns: Columns, name: str | int) -> list[int]:
    """One column, or `name[0]`, `name[1]` and so on, which a column of vectors becomes."""
    if (first := _resolve(columns, name)) is not None:
        is_name = isinstance(name, str) and columns.find(name) is not None
        return [first] if is_name else list(columns.at(columns.place(first)))
    items: list[int] = []
    while (position := columns.find(f"{name}[{len(items)}]")) is not None:
        items.append(position)
    return items


def _require(columns: Columns, option: str, column: str | int) -> int:
    position = _resolve(columns, column)
    if position is None:
        raise InputError(
            f"{columns.file}: {option} {column!r} matches no column. "
            f"It has {inventory(columns)}. Give a name, or a position from 0."
        )
    return position


def stated_label(
    columns: Columns, options: ReadOptions, like: Schema | None, dropped: set[int], labels: bool
) -> int | None:
    """The label column that the format, the user, the model or a usual name points to."""
    if columns.label is not None:
        if options.label is not None and like is None:
            raise InputError(
                f"{columns.file}: a LIBSVM line starts with its label. Leave out --label."
            )
        return columns.label
    if options.label is not None and labels:
        return _require(columns, "--label", options.label)
    if options.label is not None:
        # At prediction the column may be absent, and its position then belongs to a feature.
        named = columns.find(str(options.label))
        n_lacking = like.reading.get("n_columns", 0) - len(columns) if like else 0
        n_optional = 2 if like and "weight" in like.reading and options.weight is None else 1
        absent = like and (len(columns) == like.n_features or n_lacking == n_optional)
        return named if named is not None or absent else _resolve(columns, options.label)
    if like and like.label_name and (position := columns.find(like.label_name)) is not None:
        return position
    if columns.is_frame and not labels:
        return None
    features = {columns.find(name) for name in (like.feature_names or ())} if like else set()
    usual = (columns.find(name) for name in LABEL_NAMES)
    return next((p for p in usual if p is not None and p not in dropped | features), None)


def last_column(columns: Columns, dropped: set[int]) -> int:
    """The last column, not counting what a separator at the end of each line adds."""
    for position in reversed(range(len(columns))):
        named = columns.header and columns.header[position]
        padding = columns.kinds[position] is Kind.EMPTY and not named
        if not (padding or position in dropped or columns.kinds[position] is Kind.ROW_NAMES):
            return position
    return len(columns) - 1


def inventory(columns: Columns) -> str:
    if columns.names is None:
        return f"{counted(len(columns), 'column')} and no header"
    return listing(map(quoted, columns.names))
