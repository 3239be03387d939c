"""Finds a rival's best setting, and remembers what rivals gave."""

import inspect
import math
import tempfile
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import joblib
from scipy.sparse import issparse

from bench.harness import Record

CACHE = joblib.Memory(Path(tempfile.gettempdir()) / "streamhs-bench-rivals", verbose=0)
MOST_ATTEMPTS = 16

Result = TypeVar("Result")


class Choice(NamedTuple):
    setting: str
    is_at_edge: bool


_choices: list[Choice] = []


def tuned(
    name: str,
    attempt: Callable[[float], tuple[float, Result]],
    start: float,
    factor: float = 10**0.5,
    patience: int = 1,
    lowest: float = 0,
) -> tuple[float, Result]:
    """The value with the least loss, and its result. `attempt` gives both for a value.

    The grid grows from `start`, until `patience` values on each side of the best are no better.
    `lowest` is the least value that has a meaning.
    """
    tried, offsets = {0: attempt(start)}, sorted(range(-patience, patience + 1), key=abs)
    while True:
        best = min(tried, key=lambda k: math.inf if math.isnan(tried[k][0]) else tried[k][0])
        near = (best - offset for offset in offsets)
        untried = [k for k in near if k not in tried and start * factor**k >= lowest]
        if not untried or len(tried) == MOST_ATTEMPTS:
            break
        tried[untried[0]] = attempt(start * factor ** untried[0])
    value = start * factor**best
    _choices.append(Choice(f"{name}={value:.2g}", bool(untried)))
    return value, tried[best][1]


def choices_made() -> Record:
    """Those since the last call, as fields of a record."""
    fields = {
        "tuned": sorted({choice.setting for choice in _choices}),
        "at_edge": sorted({choice.setting for choice in _choices if choice.is_at_edge}),
    }
    _choices.clear()
    return {key: settings for key, settings in fields.items() if settings}


def cached(rival: Callable[..., Result]) -> Callable[..., Result]:
    """Keeps a rival's result and choices on disk, by its source and its positional arguments.

    Keyword arguments only hand over data that the others determine, such as a store's path.
    """

    @wraps(rival)
    def remembered(*arguments: Any, **data: Any) -> Result:
        key = inspect.getsource(rival), tuple(map(_contents, arguments))
        result, choices = _computed(key, lambda: rival(*arguments, **data))
        _choices.extend(map(Choice._make, choices))
        return result

    return remembered


def _contents(argument: Any) -> Any:
    """A sparse matrix changes its flags and the order of its entries as it is used."""
    if not issparse(argument):
        return argument
    rows = argument.tocsr().sorted_indices()
    return rows.shape, rows.data, rows.indices, rows.indptr


@CACHE.cache(ignore=["compute"])
def _computed(key: tuple, compute: Callable[[], Any]) -> tuple[Any, list[tuple]]:
    earlier = len(_choices)
    result, choices = compute(), list(map(tuple, _choices[earlier:]))
    del _choices[earlier:]
    return result, choices
