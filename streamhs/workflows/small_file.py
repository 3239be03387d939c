"""Scores a small file with the light scorer, since the engine takes longer to import than that.

Nothing that this module imports may import Numba, zarr, dask or SciPy.
"""

import os
import sys
from collections.abc import Callable, Generator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from streamhs.diagnostics.drift.watch import Watch
from streamhs.files.layout import Layout
from streamhs.inputs.request import Request, locations
from streamhs.model.fitted import Model
from streamhs.model.light.scores import Rows, SparseRows, light_scores, tiles
from streamhs.support.errors import InputError
from streamhs.support.paths import absolute, is_url
from streamhs.support.sizes import parse_memory
from streamhs.support.types import Array
from streamhs.workflows.lacking import LackingColumns

SMALL_BYTES = 2**19
_HELD_VALUES = 2**19

LightConvert = Callable[[Rows, Array], Array]
"""From some rows' features, before any map, and their (k, n) scores to a line for each row."""


class Lines(NamedTuple):
    """What some rows were converted to, with their numbers and kept columns."""

    values: Array
    numbers: Array
    kept: dict[str, Array]


def is_small_file(X: Any) -> bool:
    """A zip file may be a store."""
    paths = locations(X)
    if len(paths) != 1 or is_url(paths[0]) or str(paths[0]).lower().endswith(".zip"):
        return False
    path = Path(absolute(paths[0]))
    return os.path.isfile(path) and path.stat().st_size <= SMALL_BYTES  # noqa: PTH113


def small_file_lines(
    model: Model, request: Request, convert: LightConvert, memory: str | int
) -> Generator[Lines]:
    _start_arrow_without_pandas()
    from streamhs.files.conversion import converting
    from streamhs.files.locations import find_files

    files, options, watch = find_files(locations(request.X)), request.file_options, Watch(model)
    layout = Layout(options.layout, parse_memory(memory))
    on_lacking = LackingColumns(model) if options.missing == "mean" else None
    mapped_width = len(model.feature_map.places) if model.feature_map else 0
    step = max(_HELD_VALUES // (len(model.coef) + mapped_width), 1)
    with converting(files, options, layout, model.schema, False, on_lacking=on_lacking) as rows:
        rows.uses_scipy = False
        with closing(rows.each_batch_once()) as batches:
            for batch in batches:
                features = _rounded(batch.features, rows.dtype)
                watch.see_all(features)
                for number, tile in enumerate(tiles(features, step)):
                    part = slice(number * step, (number + 1) * step)
                    scores = light_scores(model.coef, model.intercept, model.feature_map, tile)
                    if not (are_finite := np.isfinite(scores).all(axis=0)).all():
                        raise InputError(
                            f"{rows.source.name}: row {batch.numbers[part][are_finite.argmin()]} "
                            "has a value so large that its score overflows. Fix the value."
                        )
                    kept = {name: text[part] for name, text in batch.kept.items()}
                    yield Lines(convert(tile, scores), batch.numbers[part], kept)
    watch.warn()


def _rounded(features: Any, dtype: np.dtype[Any]) -> Rows:
    """As a store would hold them."""
    if isinstance(features, np.ndarray):
        return features.astype(dtype, copy=False)
    if not isinstance(features, SparseRows):
        features = SparseRows(features.indptr, features.indices, features.data)
    return features._replace(values=features.values.astype(dtype))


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
