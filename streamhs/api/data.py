"""Reading options and `ingest`, for Python users. Each imports its work when it runs."""

import os
from collections.abc import Sequence
from numbers import Integral
from typing import Any

from streamhs.files.options import DEFAULT_X, ReadOptions
from streamhs.inputs.request import Request
from streamhs.support.errors import InputError
from streamhs.support.paths import PathLike


def source(
    path: PathLike | Sequence[PathLike],
    *,
    x_name: str = DEFAULT_X,
    y_name: str = "y",
    **options: Any,
) -> Request:
    """A store, files or a frame, with options for reading them. It goes wherever a path does.

    `x_name` and `y_name` choose the arrays of a store or an .npz file. For files and frames, the
    options are `label`, `labels`, `positive`, `weight`, `drop`, `keep`, `encode`, `missing`,
    `dtype`, `separator`, `decimal`, `header`, `quote`, `encoding`, `label_type`, `id`, `group` and
    `time`, as on the command line.

    `corrections` is a reviewed file from `audit`, or a list of them in which a later one overrules
    an earlier. They are laid over the labels of any data. `reviewed` takes the same files, and a
    fit then learns from them how labels go wrong. `votes` is a table of row, annotator and label,
    which takes the place of the labels.
    """
    for name in ("drop", "keep"):
        columns = options.get(name)
        columns = [columns] if isinstance(columns, str | Integral) else columns
        options[name] = () if columns is None else tuple(columns)
    corrections, reviewed, votes = (
        _paths(name, options.pop(name, None)) for name in ("corrections", "reviewed", "votes")
    )
    sheets = None
    if corrections or reviewed or votes:
        from streamhs.workflows.sheets import Sheets

        sheets = Sheets(corrections, options.get("encoding"), reviewed, votes)
    return Request(path, None, ReadOptions(**options), x_name, y_name, sheets=sheets)


def ingest(
    path: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    memory: str | int = "1GB",
    overwrite: bool = False,
    append: bool = False,
    **options: Any,
) -> None:
    """Write data as a fast store. Takes `compression`, `layout` and `source`'s options.

    With `append`, the rows are added to the store, which is created if it is absent.
    """
    from streamhs.workflows.append import append_to_store
    from streamhs.workflows.ingest import make_store

    (append_to_store if append else make_store)(source(path, **options), out, memory, overwrite)


def _paths(option: str, given: Any) -> tuple[PathLike, ...]:
    if given is None:
        return ()
    paths = tuple(given) if isinstance(given, list | tuple) else (given,)
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"{option} is a {type(path).__name__}. Give a file's path, or a list.")
    return paths
