"""Scores a few rows with the light scorer: no threads, no task graph and nothing to compile.

No call leaves state for another, so any number of threads may share a model. Nothing here imports
Numba, zarr, dask or SciPy, which take longer to load than a small file takes to score.
"""

import logging
import os
import sys
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from typing import Any, NamedTuple

import numpy as np

from streamhs.files.layout import Layout
from streamhs.inputs.request import PLAIN, Request, locations
from streamhs.model.fitted import Model
from streamhs.model.light.scores import Rows, SparseRows, light_scores
from streamhs.support.errors import InputError
from streamhs.support.events import logger, silenced
from streamhs.support.paths import absolute, is_url
from streamhs.support.sizes import parse_memory
from streamhs.support.types import Array
from streamhs.workflows.lacking import LackingColumns

FEW_ROWS = 256
# The rows and their scores are held at once, as float64.
FEW_VALUES = 2**19
# A larger file is not opened to see if its rows are few.
SMALL_FILE_BYTES = 2**19


class Lines(NamedTuple):
    """What some rows were converted to, with their numbers and kept columns."""

    values: Array
    numbers: Array
    kept: dict[str, Array]


def are_few(n_rows: int, n_values: int, model: Model) -> bool:
    n_values += n_rows * (len(model.coef) + (model.coef.shape[1] if model.feature_map else 0))
    return n_rows == 1 or (0 < n_rows <= FEW_ROWS and n_values <= FEW_VALUES)


def scores_of_dicts(model: Model, request: Request) -> Array | None:
    """The (k, n) scores of a few dicts. None leaves them to the full reader and its messages."""
    X, inputs = request.X, model.schema.inputs
    are_dicts = isinstance(X, list) and inputs.names and all(type(row) is dict for row in X)
    is_plain = request.options is PLAIN and not logger.isEnabledFor(logging.INFO)
    if are_dicts and is_plain and are_few(len(X), len(X) * inputs.n_inputs, model):
        with suppress(InputError):
            rows = inputs.features(X)
            if inputs.encoder and model.schema.reading.get("dtype") == "float32":
                rows = _rounded(rows, np.dtype(np.float32))
            scores = light_scores(model.coef, model.intercept, model.feature_map, rows)
            return scores if np.isfinite(scores).all() else None
    return None


def is_file_of_few_rows(model: Model, request: Request, memory: str | int) -> bool:
    """Whether the light scorer takes it. A zip file may be a store."""
    paths = locations(request.X)
    if len(paths) != 1 or is_url(paths[0]) or str(paths[0]).lower().endswith(".zip"):
        return False
    path = absolute(paths[0])
    if not os.path.isfile(path) or os.path.getsize(path) > SMALL_FILE_BYTES:  # noqa: PTH113, PTH202
        return False
    n_rows = 0
    with silenced(), closing(_batches(model, request, memory)) as batches:
        for rows, numbers, _ in batches:
            if not are_few(n_rows := n_rows + len(numbers), 0, model):
                return False
            if not np.isfinite(
                light_scores(model.coef, model.intercept, model.feature_map, rows)
            ).all():
                return False
    return True


def lines_of_file(
    model: Model, request: Request, convert: Callable[[Rows, Array], Array], memory: str | int
) -> Generator[Lines]:
    """`convert` takes some rows' features, before any map, and their (k, n) scores."""
    with closing(_batches(model, request, memory)) as batches:
        for rows, numbers, kept in batches:
            scores = light_scores(model.coef, model.intercept, model.feature_map, rows)
            yield Lines(convert(rows, scores), numbers, kept)


def _batches(
    model: Model, request: Request, memory: str | int
) -> Generator[tuple[Rows, Array, dict[str, Array]]]:
    _start_arrow_without_pandas()
    from streamhs.files.conversion import converting
    from streamhs.files.locations import find_files

    files, options = find_files(locations(request.X)), request.file_options
    layout = Layout(options.layout, parse_memory(memory))
    on_lacking = LackingColumns(model) if options.missing == "mean" else None
    with converting(files, options, layout, model.schema, False, on_lacking=on_lacking) as rows:
        rows.uses_scipy = False
        with closing(rows.each_batch_once()) as batches:
            for batch in batches:
                yield _rounded(batch.features, rows.dtype), batch.numbers, dict(batch.kept)


@np.errstate(over="ignore")
def _rounded(features: Any, dtype: np.dtype[Any]) -> Rows:
    """As a store would hold them."""
    if isinstance(features, np.ndarray):
        return features.astype(dtype, copy=False)
    if not isinstance(features, SparseRows):
        features = features.indptr, features.indices, features.data
    starts, indices, values = features
    return SparseRows(starts, indices, values.astype(dtype))


def _start_arrow_without_pandas() -> None:
    """Arrow imports pandas on first use, only to know its types. That would double our time."""
    import pyarrow

    sys.meta_path.insert(0, refusal := _NoPandas())
    try:
        pyarrow.array([0]).to_numpy()
    finally:
        sys.meta_path.remove(refusal)


class _NoPandas:
    """It has no say where pandas is imported already."""

    def find_spec(self, name: str, *_: Any) -> None:
        if name == "pandas":
            raise ImportError(name)
