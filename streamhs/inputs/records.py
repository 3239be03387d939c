"""Rows as a web service has them: a list of dicts, or of texts for a model of one text column."""

import glob
import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamhs.inputs.in_memory import library_of
from streamhs.model.schema import Schema
from streamhs.support.errors import InputError
from streamhs.support.events import warn
from streamhs.support.paths import is_url
from streamhs.support.wording import quoted

_DATA_FILE = re.compile(
    r"(?i)\.(csv|tsv|parquet|parq|pq|arrow|feather|jsonl|ndjson|svm|libsvm|arff|np[yz]|h5ad|zarr)"
    r"(\.(gz|bz2|xz|zst|zip))?/?$"
)


def holds_records(X: Any) -> bool:
    """Whether it is a sequence of dicts or of strings, which scikit-learn's checks would refuse."""
    is_vector = (isinstance(X, np.ndarray) or library_of(X) in ("pandas", "polars")) and (
        len(getattr(X, "shape", ())) == 1
    )
    if not (is_vector or isinstance(X, list | tuple)):
        return False
    return isinstance(next((item for item in X if item is not None), None), Mapping | str)


def as_table(X: Any, like: Schema | None) -> Any:
    """Records as an Arrow table. Anything else, paths included, is left as it is."""
    if not holds_records(X):
        return X
    rows = list(X)
    if any(isinstance(row, Mapping) for row in rows):
        _require(rows, Mapping, "a dict")
        keys = dict.fromkeys(key for row in rows for key in row)
        columns = {str(key): [row.get(key) for row in rows] for key in keys}
    elif (name := _only_text_column(like)) and not _are_paths(X):
        rows = [None if isinstance(row, float) and np.isnan(row) else row for row in rows]
        _require(rows, str | None, "a text")
        columns = {name: rows}
    else:
        return X
    import pyarrow  # It is slow to import, and arrays never need it.

    from streamhs.files.columns.arrow_types import from_objects

    return pyarrow.table({name: from_objects(values) for name, values in columns.items()})


def _require(rows: list[Any], kind: Any, name: str) -> None:
    for number, row in enumerate(rows):
        if not isinstance(row, kind):
            raise InputError(f"X[{number}] is {quoted(row)}, and others are not. Make each {name}.")


def _only_text_column(like: Schema | None) -> str | None:
    encoder = like.encoder if like else None
    if encoder and encoder.n_inputs == 1 and encoder.columns[0].is_weighted:
        return encoder.input_name(0)
    return None


def _are_paths(items: Any) -> bool:
    """A list is one of paths if every item names data. No server is asked about a text."""
    if not isinstance(items, list | tuple):
        return False
    if all(map(_names_data, items)):
        return True
    for item in items:
        if isinstance(item, str) and _DATA_FILE.search(item) and os.path.exists(item):  # noqa: PTH110
            warn(
                f"{quoted(item)} is a file, but not everything beside it is, so all are taken for "
                "texts. To read files, check the other paths."
            )
            break
    return False


def _names_data(item: Any) -> bool:
    if not isinstance(item, str):
        return isinstance(item, os.PathLike)
    is_one_word, has_data_ending = len(item.split()) == 1, bool(_DATA_FILE.search(item))
    if is_url(item):
        return is_one_word or has_data_ending
    path = os.path.expanduser(item.removeprefix("file://"))  # noqa: PTH111
    # A mistyped path is an error, and not a text.
    if (is_one_word and has_data_ending) or os.path.exists(path):  # noqa: PTH110
        return True
    return "\0" not in path and any(glob.iglob(path))  # noqa: PTH207
