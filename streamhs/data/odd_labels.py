"""Warns of labels that look like mistakes, since each would silently become a class."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping

from streamhs.model.classes import Label, label_key, label_order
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


def warn_of_odd_labels(counts: Mapping[Label, int], where: str) -> None:
    """For the classes of a fit of more than two."""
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

    if groups := _alike(counts, _loose_key):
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


def _loose_key(label: Label) -> Label:
    key = label_key(label)
    return name_key(key).replace(" ", "").removesuffix(".") if isinstance(key, str) else key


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
