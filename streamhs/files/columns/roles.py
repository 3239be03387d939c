"""Decides which columns are the label, the weight and the features."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import combinations

from streamhs.files.columns.vectors import SHORTENED
from streamhs.files.options import ReadOptions
from streamhs.files.table import LABEL_NAMES, Columns, Kind, Selection
from streamhs.model.alignment import LACKING_REMEDY, MODEL
from streamhs.model.schema import ReadingNotes, Schema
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
    label = _stated_label(columns, options, None, dropped, labels)
    _check_distinct(columns, label, weight)
    kept = kept_columns(columns, options)
    stated = {
        _require(columns, "--encode", name): kind
        for name, kind in options.encodings.items()
        if name is not None
    }
    dropped.update(set(kept) - stated.keys())  # A reviewer wants to read the text that is encoded.
    if label is None and labels:
        label = _last_column(columns, dropped | stated.keys())
    rest = [p for p in range(len(columns)) if p != label and p not in dropped]
    _refuse_shortened(columns, rest)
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
        f"{columns.file} has no numeric column beside the label. It has {_inventory(columns)}. "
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
    label = _stated_label(columns, options, None, set(), labels=True)
    return _last_column(columns, set()) if label is None else label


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


def select_like(
    columns: Columns,
    like: Schema,
    options: ReadOptions,
    labels: bool,
    weight: int | None,
    owner: str,
) -> Selection:
    """Find the features of `like`, which `owner` names in messages: a model or a first file."""
    dropped = dropped_columns(columns, options)
    old_weight = columns.find(like.weight_name) if like.weight_name else None
    dropped.update(p for p in (weight, old_weight) if p is not None)
    label = _stated_label(columns, options, like, dropped, labels)
    _check_distinct(columns, label, weight)
    dropped.update(set(kept_columns(columns, options)) - {label})
    if not (columns.names and like.feature_names):
        chosen = _match_positions(columns, like, label, dropped, labels, owner)
        is_guess = label is None and chosen.label is not None
        return replace(chosen, label_is_guess=is_guess, weight=weight)
    features = _match_names(columns, like, owner)
    if weight in features:
        raise InputError(
            f"{columns.file}: --weight {options.weight!r} is a feature of {owner}. "
            "Name the column of weights."
        )
    if label in features:
        if options.label is not None and labels:
            raise InputError(
                f"{columns.file}: --label {options.label!r} is a feature of {owner}. "
                "Name the label column."
            )
        label = None
    if label is None and labels:
        others = set(range(len(columns))) - set(features) - dropped
        if like.label_name or len(others) != 1:
            raise _no_label(columns, like)
        label = others.pop()
    return Selection(features, label, weight=weight)


def unused_columns(
    columns: Columns, like: Schema, options: ReadOptions, chosen: Selection, owner: str
) -> list[str]:
    """The columns that `like` has no use for. A store refuses numbers that are new to it."""
    if not (columns.names and like.feature_names):
        return []
    used = {*chosen.features, *chosen.kept, chosen.label, chosen.weight}
    used |= dropped_columns(columns, options)
    unused = [p for p in range(len(columns)) if p not in used]
    is_same_layout = len(columns) == like.reading.get("n_columns")
    known = set(like.reading["left_out"] if is_same_layout else ())
    extra = [p for p in unused if columns.kinds[p] is Kind.NUMBERS and p not in known]
    if extra and options.is_part:
        raise InputError(
            f"{columns.file} has {counted(len(extra), 'feature')} that {owner} lacks: "
            f"{listing(map(columns.title, extra))}. Leave them out with --drop."
        )
    return list(map(columns.title, unused))


def layout_notes(columns: Columns, selection: Selection) -> ReadingNotes:
    """What `select_like` needs to read a file of this layout that has no header."""
    if columns.label is not None and len(selection.features) == len(columns) - 1:
        return {}
    left_out = set(range(len(columns))) - {*selection.features, selection.label}
    notes = ReadingNotes(n_columns=len(columns), label=selection.label, left_out=sorted(left_out))
    return notes if selection.weight is None else notes | {"weight": selection.weight}


def _check_distinct(columns: Columns, label: int | None, weight: int | None) -> None:
    if label is not None and label == weight:
        raise InputError(
            f"{columns.file}: {columns.title(label)} cannot be both the label and the weight. "
            "Name another with --label or --weight."
        )


def _refuse_shortened(columns: Columns, positions: Iterable[int]) -> None:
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
            f"It has {_inventory(columns)}. Give a name, or a position from 0."
        )
    return position


def _stated_label(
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


def _last_column(columns: Columns, dropped: set[int]) -> int:
    """The last column, not counting what a separator at the end of each line adds."""
    for position in reversed(range(len(columns))):
        named = columns.header and columns.header[position]
        padding = columns.kinds[position] is Kind.EMPTY and not named
        if not (padding or position in dropped or columns.kinds[position] is Kind.ROW_NAMES):
            return position
    return len(columns) - 1


def _match_names(columns: Columns, like: Schema, owner: str) -> list[int]:
    positions = like.align(Schema(len(columns), columns.names), columns.file, owner).tolist()
    pairs = zip(like.feature_names or (), positions, strict=True)
    if absent := [name for name, position in pairs if position < 0]:
        _refuse_shortened(columns, range(len(columns)))
        raise InputError(
            f"{columns.file} lacks {counted(len(absent), 'column')} of {owner}: "
            f"{listing(map(quoted, absent))}. It has {_inventory(columns)}. Add or rename them."
            + f" {LACKING_REMEDY}"
            * (owner == MODEL)
        )
    return list(positions)


def _match_positions(
    columns: Columns, like: Schema, label: int | None, dropped: set[int], labels: bool, owner: str
) -> Selection:
    fitting = [
        selection
        for selection in _layouts(columns, like, label, dropped, labels)
        if len(selection.features) == like.n_features
    ]
    usable = [selection for selection in fitting if selection.label is not None or not labels]
    for selection in usable:
        if all(columns.kinds[p] in (Kind.NUMBERS, Kind.EMPTY) for p in selection.features):
            return selection
    # Parsing will then fail with the line and the column of the text.
    if usable:
        return usable[0]
    if fitting:
        raise InputError(
            f"{columns.file} has just the {counted(like.n_features, 'feature')} of {owner} and no "
            "label, or else a label and one feature too few. Add the column that is absent."
        )
    n_numeric = sum(kind is Kind.NUMBERS for kind in columns.kinds)
    raise InputError(
        f"{columns.file} has {counted(len(columns), 'column')}, {n_numeric:,} of them numeric, but "
        f"{owner} has {counted(like.n_features, 'feature')}. Without names on both sides, columns "
        "are matched by position: give the same features in the same order, or --drop the others."
    )


def _layouts(
    columns: Columns, like: Schema, label: int | None, dropped: set[int], labels: bool
) -> Iterator[Selection]:
    """The ways in which unnamed columns could be meant, the likeliest first."""
    everything = range(len(columns))
    yield from _old_layout(columns, like, label, dropped, labels)
    for kinds in ((Kind.NUMBERS, Kind.EMPTY), (Kind.NUMBERS,)):
        numeric = [p for p in everything if columns.kinds[p] in kinds and p not in dropped]
        guesses = [label] if label is not None else _label_guesses(columns, like, dropped)
        for guess in guesses:
            yield Selection([p for p in numeric if p != guess], guess)


def _old_layout(
    columns: Columns, like: Schema, label: int | None, dropped: set[int], labels: bool
) -> list[Selection]:
    """The training file's layout, whole or without its label or its weight, if that fits."""
    if "n_columns" not in like.reading:
        return []
    old_label, left_out = like.reading["label"], set(like.reading["left_out"])
    optional = [p for p in (old_label, like.reading.get("weight")) if p is not None]
    n_absent, fitting = like.reading["n_columns"] - len(columns), []
    for absent in combinations(optional, n_absent) if n_absent >= 0 else ():
        old = [p for p in range(like.reading["n_columns"]) if p not in absent]
        features = [new for new, p in enumerate(old) if p != old_label and p not in left_out]
        new_label = old.index(old_label) if old_label is not None and old_label in old else None
        if label in (None, new_label) and dropped.isdisjoint([*features, new_label]):
            fitting.append(Selection(features, new_label))
    if not labels and len({tuple(selection.features) for selection in fitting}) > 1:
        raise InputError(
            f"{columns.file} has one column fewer than the training file, and may lack either the "
            "label or the weight. Name the one that it has with --label or --weight."
        )
    return fitting


def _label_guesses(columns: Columns, like: Schema, dropped: set[int]) -> list[int | None]:
    if like.reading.get("label") == 0:
        return [next((p for p in range(len(columns)) if p not in dropped), None), None]
    return [_last_column(columns, dropped), None]


def _no_label(columns: Columns, like: Schema) -> InputError:
    expected = f" {quoted(like.label_name)}" if like.label_name else ""
    return InputError(
        f"{columns.file} has no label column{expected}. "
        f"It has {_inventory(columns)}. Name the label with --label"
        + ("." if like.label_name else ", or give --labels or --votes.")
    )


def _inventory(columns: Columns) -> str:
    if columns.names is None:
        return f"{counted(len(columns), 'column')} and no header"
    return listing(map(quoted, columns.names))
