"""Finds the features of a model, or of a first file, among another file's columns."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

from streamhs.files.columns.roles import (
    check_distinct,
    dropped_columns,
    inventory,
    kept_columns,
    last_column,
    refuse_shortened,
    stated_label,
)
from streamhs.files.options import ReadOptions
from streamhs.files.table import Columns, Kind, Selection
from streamhs.model.alignment import LACKING_REMEDY, MODEL
from streamhs.model.schema import ReadingNotes, Schema
from streamhs.support.errors import InputError
from streamhs.support.wording import counted, listing, quoted


def select_like(
    columns: Columns,
    like: Schema,
    options: ReadOptions,
    labels: bool,
    weight: int | None,
    owner: str,
) -> Selection:
    """Find the features of `like`, which `owner` names in messages: a model or a first file."""
    for role, name in like.roles.items() if options.is_part and columns.names else ():
        if options.roles.get(role) == name and columns.find(name) is None:
            raise InputError(
                f"{columns.file} lacks {quoted(name)}, the --{role} column of {owner}. "
                f"It has {inventory(columns)}. Add or rename it."
            )
    dropped = dropped_columns(columns, options)
    old_weight = columns.find(like.weight_name) if like.weight_name else None
    dropped.update(p for p in (weight, old_weight) if p is not None)
    label = stated_label(columns, options, like, dropped, labels)
    check_distinct(columns, label, weight)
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


def _match_names(columns: Columns, like: Schema, owner: str) -> list[int]:
    positions = like.align(Schema(len(columns), columns.names), columns.file, owner).tolist()
    pairs = zip(like.feature_names or (), positions, strict=True)
    if absent := [name for name, position in pairs if position < 0]:
        refuse_shortened(columns, range(len(columns)))
        raise InputError(
            f"{columns.file} lacks {counted(len(absent), 'column')} of {owner}: "
            f"{listing(map(quoted, absent))}. It has {inventory(columns)}. Add or rename them."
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
    return [last_column(columns, dropped), None]


def _no_label(columns: Columns, like: Schema) -> InputError:
    expected = f" {quoted(like.label_name)}" if like.label_name else ""
    return InputError(
        f"{columns.file} has no label column{expected}. "
        f"It has {inventory(columns)}. Name the label with --label"
        + ("." if like.label_name else ", or give --labels or --votes.")
    )
