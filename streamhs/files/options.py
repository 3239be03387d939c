"""What a user can say about how to read files."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from string import punctuation
from typing import Any, Self

from streamhs.model.classes import Label
from streamhs.model.schema import Schema
from streamhs.support.errors import InputError
from streamhs.support.paths import PathLike

MISSING_POLICIES = ("error", "drop", "mean")
LAYOUTS = ("auto", "dense", "sparse")
DTYPES = ("auto", "float16", "float32", "float64", "int8", "uint8")
ENCODINGS = ("category", "text", "subwords", "date")
LABEL_TYPES = ("auto", "text")
# The options that each name a kept column, and give it a job.
ROLES = ("id", "group", "time")

# Separators that are awkward to type in a shell.
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


class Unstated(str):
    """A default, which yields to what a model remembers. The same text does not if it is given."""


DEFAULT_X = Unstated("X")


@dataclass(frozen=True)
class ReadOptions:
    """The options of every command that takes files."""

    label: str | int | None = None
    """A name in any case, or a position from 0, negative from the end."""
    positive: Label | None = None
    drop: tuple[str, ...] = ()
    missing: str | None = None
    """None is "mean" beside a model that was fitted so, and otherwise "error"."""
    dtype: str = "auto"
    compression: str = "none"
    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    weight: str | int | None = None
    """The column of row weights, given as `label` is."""
    encoding: str | None = None
    labels: PathLike | None = None
    """A file with a label for each row. `label` then names a column of that file."""
    x_name: str = DEFAULT_X
    y_name: str = "y"
    """With `x_name`, the arrays of an .npz archive."""
    layout: str = "auto"
    encode: Any = None
    """Either "auto", a dict from columns to kinds, or a list of "auto" and "COLUMN=KIND"."""
    keep: tuple[str | int, ...] = ()
    is_part: bool = False
    """Whether the rows go to a store that others may join, so that one class is enough."""
    quote: str | None = None
    """None is the double quote, and "none" or "" is no quoting."""
    label_type: str = "auto"
    id: str | int | None = None
    group: str | int | None = None
    time: str | int | None = None

    @property
    def roles(self) -> dict[str, str | int]:
        """The column that each of `ROLES` was given."""
        return {role: column for role in ROLES if (column := getattr(self, role)) is not None}

    @property
    def kept(self) -> list[tuple[str, str | int]]:
        """Every column to keep, after the option that names it."""
        return [*(("keep", column) for column in self.keep), *self.roles.items()]

    @property
    def columns(self) -> list[str | int]:
        """Every column that an option names."""
        named = self.label, self.weight, *self.drop, *self.keep, *self.roles.values()
        return [column for column in (*named, *self.encodings) if column is not None]

    @property
    def encodings(self) -> dict[str | int | None, str]:
        """The kind that `encode` gives each column, and under None "auto" for the others."""
        if isinstance(self.encode, Mapping):
            return dict(self.encode)
        items = self.encode if isinstance(self.encode, list | tuple) else [self.encode]
        kinds: dict[str | int | None, str] = {}
        for column, _, kind in (str(item).rpartition("=") for item in items if item is not None):
            if (first := kinds.setdefault(column or None, kind)) != kind:
                whom = repr(column) if column else "the other columns"
                raise InputError(f"--encode has both {first} and {kind} for {whom}. Give one.")
        return kinds

    @property
    def are_for_tables(self) -> bool:
        """Whether any is set that means nothing for a store or an array."""
        general = {"positive", "weight", "dtype", "compression", "layout", "encode", "keep"}
        general |= {"label_type", *ROLES}
        given = {f.name for f in fields(self) if getattr(self, f.name) != f.default} - general
        given -= {"missing"} if self.missing == "error" else set()
        return bool(given or self.encodings.keys() - {None})

    @property
    def picks_columns(self) -> bool:
        """Whether any is set that names a column of the data, or needs figures for each."""
        label = None if self.labels else self.label
        named = self.drop or self.kept or self.encodings.keys() - {None}
        return bool(named) or (label, self.weight) != (None, None) or self.missing == "mean"

    def beside(self, like: Schema | None) -> Self:
        """With what a model remembers of its own reading, where nothing else was given."""
        if like is None:
            return self
        # New rows of a store have its columns' roles. Other data may well lack those columns.
        roles: Any = (like.roles if self.is_part else {}) | self.roles
        missing = self.missing or like.reading.get("missing")
        label_type = like.reading.get("label_type", self.label_type)
        return replace(self, missing=missing, label_type=label_type, **roles)

    def __post_init__(self) -> None:
        _check_choice("layout", self.layout, LAYOUTS)
        _check_choice("dtype", self.dtype, DTYPES)
        _check_choice("label-type", self.label_type, LABEL_TYPES)
        if self.missing is not None:
            _check_choice("missing", self.missing, MISSING_POLICIES)
        if self.encoding is not None:
            _check_encoding(self.encoding)
        for column, kind in self.encodings.items():
            if kind not in (("auto",) if column is None else ENCODINGS):
                raise InputError(
                    f"--encode {self.encode!r} is unknown. Give auto, COLUMN=category or "
                    "COLUMN=text, =subwords or =date; in Python, 'auto' or a dict such as "
                    "{'city': 'category'}."
                )
        if self.decimal is not None:
            _check_choice("decimal", self.decimal, (".", ","))
        if self.separator is not None:
            separator = _SEPARATOR_NAMES.get(self.separator.lower(), self.separator)
            if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
                raise InputError(
                    f"--separator {self.separator!r} cannot separate fields. "
                    "Give one ASCII character, 'tab' or 'space'."
                )
            object.__setattr__(self, "separator", separator)
        if self.quote is not None:
            quote = "" if str(self.quote).lower() == "none" else str(self.quote)
            if quote not in {"", *punctuation} - {*",;|", self.separator}:
                raise InputError(
                    f"--quote {self.quote!r} cannot enclose values. "
                    "Give one punctuation mark that is not a separator, or 'none'."
                )
            object.__setattr__(self, "quote", quote)


def _check_encoding(name: str) -> None:
    try:
        "a".encode(name)
    except (LookupError, TypeError, ValueError):
        raise InputError(
            f"--encoding {name!r} is unknown. Give a name such as utf-8, cp1251 or shift_jis."
        ) from None


def _check_choice(option: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(
            f"--{option} {value!r} is unknown. Choose from {', '.join(map(repr, choices))}."
        )
