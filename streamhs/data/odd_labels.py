"""Warns of labels that look like mistakes, since each would silently become a class."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping

from streamhs.model.classes import Label, label_key, label_order, label_value
from streamhs.support.events import warn
from streamhs.support.wording import counted, listing, name_key, quoted

PLACEHOLDERS = {
    *("na", "n/a", "#n/a", "<na>", "nan", "none", "null", "nil", r"\n", "missing", "unknown"),
    *("unlabeled", "unlabelled", "tbd", "todo", "?", "??", "???", "-", "--", "."),
}
# Such a number is a placeholder only if it stands apart from all the other labels.
NUMBER_PLACEHOLDERS = {-1, -9, -99, -100, -999, -9999, 99, 255, 999, 9999}
# A stray label has at most this many rows, and every real class this many times as many.
STRAY_ROWS, STRAY_GAP = 10, 20
# With fewer rows than this, having few for each label is no surprise.
FEWEST_ROWS = 20
REMEDY = "Fix or drop those rows, unless that is what you meant."


def warn_of_odd_labels(counts: Mapping[Label, int], where: str, as_typed: bool = False) -> None:
    """For the classes of a fit of more than two."""
    if joined := _joined(counts):
        warn(
            f"{where} has rows that seem to have several labels, and each combination is taken for "
            f"a class: {listing(map(quoted, joined), 5)}. Give each row one label, or fit a model "
            "for each label."
        )
    rows = sum(counts.values())
    if rows >= FEWEST_ROWS and 2 * len(counts) > rows:
        warn(
            f"{where} has {len(counts):,} different labels in {rows:,} rows, such as "
            f"{listing(map(quoted, counts), 3)}. They look like ids or amounts, not classes. Check "
            "which column is the label."
        )
        return

    def named(labels: Collection[Label]) -> list[str]:
        return [f"{quoted(label)} ({counted(counts[label], 'row')})" for label in labels]

    if groups := _alike(counts, _text_key if as_typed else _loose_key):
        warn(
            f"{where} has labels that differ only in case, spaces, a final period or spelling of "
            "a number, and each is taken for a class: "
            f"{listing(' and '.join(named(g)) for g in groups)}. Give them one spelling if they "
            "are one class."
        )
    if placeholders := _placeholders(counts):
        warn(
            f"{where} has what looks like a placeholder for no label, and it is taken for a class: "
            f"{listing(named(placeholders))}. {REMEDY}"
        )
    mentioned = {*placeholders, *(label for group in groups for label in group)}
    if strays := [label for label in _strays(counts) if label not in mentioned]:
        warn(
            f"{where} has what looks like a stray label, far rarer than all the others, and it is "
            f"taken for a class: {listing(named(strays))}. {REMEDY}"
        )


def warn_of_merged_spellings(labels: Collection[Label], where: str) -> None:
    """Two classes take in their other spellings."""
    if groups := _alike([label for label in labels if isinstance(label, str)], label_key):
        spellings = listing(" and ".join(map(quoted, group)) for group in groups)
        warn(
            f"{where} has several spellings of a label, which are taken for one class: {spellings}."
        )


def warn_of_codes(spellings: Collection[Label], where: str) -> None:
    """Read as numbers, `07` loses a digit, and `4.1` and `4.10` become one class."""
    numbers = {text: label_value(text) for text in spellings if isinstance(text, str)}
    fractions = _alike([t for t, n in numbers.items() if isinstance(n, float)], label_value)
    changes = [" and ".join(map(quoted, group)) + " become one class" for group in fractions]
    padded = (text for text in numbers if re.fullmatch(r"0[0-9]+(\.[0-9]+)?", text))
    if changes := changes + [f"{quoted(text)} becomes {numbers[text]}" for text in padded]:
        warn(
            f"{where} has labels that are read as numbers: {listing(changes, 5)}. "
            "If they are codes, keep them as typed with --label-type text."
        )


def _joined(labels: Collection[Label]) -> list[Label]:
    """Labels such as `a|b`, each of whose parts also occurs in another label."""
    parts = {
        label: {part.strip(" []'\"") for part in re.split("[#|,]", str(label))} - {""}
        for label in labels
    }
    uses = Counter(part for own in parts.values() for part in own)
    return [
        label
        for label, own in parts.items()
        if len(own) > 1 and min(map(uses.__getitem__, own)) > 1
    ]


def _loose_key(label: Label) -> Label:
    key = label_key(label)
    return _text_key(key) if isinstance(key, str) else key


def _text_key(label: Label) -> str:
    return name_key(str(label)).replace(" ", "").removesuffix(".")


def _alike(labels: Collection[Label], key: Callable[[Label], Label]) -> list[list[Label]]:
    groups = defaultdict(list)
    for label in labels:
        groups[key(label)].append(label)
    return [sorted(group, key=label_order) for group in groups.values() if len(group) > 1]


def _placeholders(labels: Collection[Label]) -> list[Label]:
    keys = {label: label_key(label) for label in labels}
    numbers = [key for key in keys.values() if not isinstance(key, str)]

    def stands_apart(number: float) -> bool:
        others = [other for other in numbers if other != number]
        if not others or min(others) < 0:
            return False
        # −1 is a real class beside just 0 and 1, as in negative, neutral and positive.
        return number > 2 * max(others) if number > 0 else number < -1 or max(others) > 1

    return [
        label
        for label, key in keys.items()
        if key in PLACEHOLDERS or (key in NUMBER_PLACEHOLDERS and stands_apart(float(key)))
    ]


def _strays(counts: Mapping[Label, int]) -> list[Label]:
    """The rarest labels, if a wide gap parts them from the rest. A long tail has no such gap."""
    rising = sorted(counts, key=counts.__getitem__)
    for n_rare in range(len(rising) - 2, 0, -1):
        rarest_class, commonest_stray = counts[rising[n_rare]], counts[rising[n_rare - 1]]
        if commonest_stray <= STRAY_ROWS and rarest_class >= STRAY_GAP * commonest_stray:
            return rising[:n_rare]
    return []
