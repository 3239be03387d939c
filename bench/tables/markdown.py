"""From records to Markdown."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from bench.harness import Record

Results = Callable[[str], list[Record]]
"""From a benchmark's name to its records. It has none if it has not been run."""


class NotRunError(Exception):
    """The results lack the records that a table is made of."""


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *required(list(rows))]
    return "\n".join("| " + " | ".join(map(_cell, line)) + " |" for line in lines)


def columns(records: Iterable[Record], titles: dict[str, str], shares: Iterable[str] = ()) -> str:
    """A column for each field in `titles`. Errors and `shares` are shown as percentages."""
    percentages = {*shares, *(field for field in titles if field.endswith("error"))}
    rows = ([percent(r.get(k)) if k in percentages else r.get(k) for k in titles] for r in records)
    return table(list(titles.values()), rows)


def grouped(records: Iterable[Record], *keys: str) -> dict[tuple, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        if all(key in record for key in keys):
            groups[tuple(record[key] for key in keys)].append(record)
    return groups


def having(records: Iterable[Record], *fields: str, **values: object) -> list[Record]:
    """The records with these fields and these values."""
    return required([r for r in records if r.keys() >= set(fields) and r.items() >= values.items()])


def required(found: list) -> list:
    if not found:
        raise NotRunError
    return found


def percent(share: float | None) -> str | None:
    return None if share is None else f"{share:.2%}" if share < 0.1 else f"{share:.1%}"


def _cell(value: object) -> str:
    if isinstance(value, int | float):
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return "–" if value is None else str(value)
