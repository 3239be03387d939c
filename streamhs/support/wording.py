"""Values, lists and counts as messages show them."""

import unicodedata
from collections.abc import Iterable


def quoted(value: object) -> str:
    """A value from a file, short enough for a message and with control characters escaped."""
    if isinstance(value, str) and len(value) > 60:
        value = value[:57] + "..."
    return repr(value)


def listing(items: Iterable[str], most: int = 10) -> str:
    items = list(items)
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest


def counted(n: int, noun: str, plural: str | None = None) -> str:
    return f"{n:,} {noun if n == 1 else plural or noun + 's'}"


def name_key(name: str) -> str:
    """What spellings of a name share, if they differ only in case or spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
