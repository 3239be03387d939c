"""When two labels are the same class, and how classes are ordered and named."""

import math
import re
import unicodedata
from collections.abc import Callable, Collection
from contextlib import suppress
from decimal import Decimal

Label = bool | int | float | str

# A store keeps a row's class in 16 bits.
MAX_CLASSES = 30_000

# As pandas, Arrow and Java print whole floats. `2E4` may well be a code, and is not among them.
_FLOAT = re.compile(r"-?([0-9]+\.0+|[1-9](\.[0-9]+)?[eE]\+[0-9]{2}|[1-9]\.[0-9]+E[0-9]{1,2})")


def label_value(label: Label) -> Label:
    """The number or boolean that a label spells, or else its text without surrounding spaces."""
    if isinstance(label, float) and label.is_integer():
        return int(label)
    if not isinstance(label, str):
        return label
    # NFC joins a letter and an accent that are stored apart, as macOS stores them.
    text = unicodedata.normalize("NFC", label).strip()
    if text.casefold() in ("true", "false"):
        return text.casefold() == "true"
    for parse in (int, float):
        with suppress(ValueError):
            if "_" not in text and abs(number := parse(text)) < math.inf:
                return label_value(number)
    return text


def label_key(label: Label) -> Label:
    """What two spellings of one label share: `Spam` and `spam `, or `1`, `1.0` and `True`."""
    value = label_value(label)
    return value.casefold() if isinstance(value, str) else value


def label_text(label: Label) -> str:
    """A label as text. A whole number has the same digits as an integer and as a float."""
    return label if isinstance(label, str) else str(label_value(label))


def class_key(as_typed: bool) -> Callable[[Label], Label]:
    """What the labels of one class share. Labels that stay as typed have no other spellings."""
    return label_text if as_typed else label_key


def must_stay_typed(labels: Collection[Label]) -> bool:
    """Whether reading them in the usual way would respell or merge any, as it does `07`."""
    is_respelled = any(str(label_value(label)) != label for label in labels)
    return is_respelled or len(set(map(label_key, labels))) < len(labels)


def code_text(text: str) -> str:
    """A code or an id that was printed as a float, `12.0` or `1.2e+10`, as its digits."""
    if _FLOAT.fullmatch(text) and (number := Decimal(text)) == number.to_integral_value():
        return str(int(number)) if "e" in text.lower() else text.partition(".")[0]
    return text


def class_names(
    labels: Collection[Label], key: Callable[[Label], Label] = label_key
) -> dict[Label, Label]:
    """The class of each distinct label, named by the first label that has the same key.

    A table with only two labels has two classes, however alike they are: "a" and "A".
    """
    first: dict[Label, Label] = {}
    names = {label: first.setdefault(key(label), label) for label in labels}
    return {label: label for label in names} if len(names) == 2 else names


def label_order(label: Label) -> tuple[bool, Label]:
    """Sorts labels of any types, with numbers before text."""
    return isinstance(label, str), label


def rest_label(positive: Label) -> str:
    """The name of the class that holds every label but this one."""
    return f"not {positive}"
