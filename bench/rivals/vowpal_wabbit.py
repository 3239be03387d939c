"""Vowpal Wabbit on its own binary cache, with each column at the weight of its number."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


class Fitted:
    def __init__(self, cache: Path, columns: int, loss: str, step: float, epochs: int) -> None:
        settings = f"--holdout_off --passes {epochs} --loss_function {loss} -l {step}"
        self._model, self._columns = _workspace(cache, columns, *settings.split()), columns
        self._model.run_parser()

    @property
    def coef_(self) -> NDArray:
        return np.array([self._model.get_weight(column) for column in range(self._columns)])

    @property
    def intercept_(self) -> float:
        return self._model.predict("|")

    def predict(self, X: Any) -> NDArray:
        return X @ self.coef_ + self.intercept_ > 0


def convert(batches_of_lines: Iterable[pa.Array], cache: Path, columns: int) -> None:
    """Makes the cache from text, unless it exists."""
    if not cache.exists():
        with (text := cache.with_suffix(".vw")).open("w") as file:
            for lines in batches_of_lines:
                file.writelines(lines.to_pylist())
        _workspace(cache, columns, "--noop", "-d", str(text)).finish()
        text.unlink()


def _workspace(cache: Path, columns: int, *arguments: str) -> Any:
    from vowpalwabbit import Workspace

    # Its constant feature lands beyond the columns only with a bit to spare. 18 is its default.
    bits = str(max(columns.bit_length(), 18))
    return Workspace(arg_list=["--quiet", "-b", bits, "--cache_file", str(cache), *arguments])
