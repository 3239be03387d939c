"""Values, lists and counts as messages show them."""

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
