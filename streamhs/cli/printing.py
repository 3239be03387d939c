"""Results on stdout: aligned lines for people, or JSON for programs."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from streamhs.support.terminal import printable

# A longer list or table is cut to this many entries.
LISTED = 10


def print_result(record: Mapping[str, Any], as_json: bool, lines: Mapping[str, object]) -> None:
    """Print `record` as JSON, or else those of `lines` that have a value."""
    if as_json:
        print(json.dumps(record, indent=2, allow_nan=False))
    else:
        print_lines(lines)


def print_lines(lines: Mapping[str, object]) -> None:
    shown = {name: value for name, value in lines.items() if value is not None}
    width = max(map(len, shown))
    for name, value in shown.items():
        print(printable(f"{name:<{width}}  {value}".replace("\n", r"\n")))


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """After a blank line, unless it has no rows. All but the first column align to the right."""
    cells = [[printable(cell).replace("\n", r"\n") for cell in row] for row in (header, *rows)]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    if rows:
        print()
        for name, *values in cells:
            print(name.ljust(first), *map(str.rjust, values, widths), sep="  ")


def percent(share: float) -> str:
    """With more digits for a small share, so that it does not print as 0."""
    return f"{share:.2%}" if share >= 0.001 or share == 0 else f"{share:.4%}"


def with_interval(share: float, interval: tuple[float, float]) -> str:
    return f"{percent(share)} (95% interval {percent(interval[0])} to {percent(interval[1])})"
