"""Reads CSV, Parquet, LIBSVM, ARFF and .npy files into a store."""

from collections.abc import Sequence

from streamhs.files.options import ReadOptions
from streamhs.model.schema import Schema
from streamhs.support.paths import PathLike

__all__ = ["ReadOptions", "ingest_files"]


def ingest_files(
    sources: Sequence[PathLike],
    target: PathLike,
    options: ReadOptions,
    *,
    memory: int,
    overwrite: bool = False,
    like: Schema | None = None,
    labels: bool = True,
) -> None:
    """Write the rows of files, globs, Parquet folders or URLs to a new store at `target`.

    With `like`, the schema of a fitted model, the store has that model's features in its order.
    With `labels=False`, a label column is optional and ignored, and the store has no `y`.
    """
    # Arrow is slow to import, and commands that are given a store never need it.
    from streamhs.files.conversion import convert

    convert(sources, target, options, memory, overwrite, like, labels)
