"""Reading options and `ingest`, for Python users."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

from streamhs.files import ReadOptions
from streamhs.inputs.opening import Request
from streamhs.support.paths import PathLike
from streamhs.workflows.ingest import make_store


def source(
    path: PathLike | Sequence[PathLike], *, x_name: str = "X", y_name: str = "y", **options: Any
) -> Request:
    """A store, files or a frame, with options for reading them. It goes wherever a path does.

    `x_name` and `y_name` choose the arrays of a store or an .npz file. For files and frames, the
    options are `label`, `labels`, `positive`, `weight`, `drop`, `missing`, `dtype`, `separator`,
    `decimal`, `header` and `encoding`, as on the command line.
    """
    drop = options.pop("drop", None)
    if isinstance(drop, str | Integral):
        drop = [drop]
    read = ReadOptions(drop=() if drop is None else tuple(drop), **options)
    return Request(path, None, read, x_name, y_name)


def ingest(
    path: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    memory: str | int = "1GB",
    overwrite: bool = False,
    **options: Any,
) -> None:
    """Write data as a fast store. Takes `compression`, `layout` and `source`'s options."""
    make_store(source(path, **options), out, memory, overwrite)
