"""What a whole command costs on next to no rows: imports, and compiling the kernels."""

import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import streamhs
from bench.harness import Options, Record, compared
from bench.processes import measured, peak_bytes

_FIRST_PREDICTION = (
    "import scorer; scorer.predict([{'text': 'Where is my new card?'}]); "
    "print(open('/proc/self/status').read())"
)


def run(options: Options) -> Iterator[Record]:
    with options.scratch() as folder:
        yield from _predictions(options.data / "labelled", folder)
        streamhs.generate(folder / "tiny.zarr", 1000, 8)
        environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")}
        arguments = "fit", folder / "tiny.zarr", "-o", folder / "tiny.json"
        fit = partial(measured, *arguments, environment=environment)
        yield {"case": "`streamhs fit`, 1,000 rows, while it compiles", "seconds": fit().seconds}
        times = compared(fit, partial(_python, folder, "-c", "import sklearn.linear_model"))
        yield {"case": "The same, later", "against": "`import sklearn.linear_model`"} | times


def _predictions(labelled: Path, folder: Path) -> Iterator[Record]:
    python = partial(_python, folder)
    predict = partial(python, "-m", "streamhs", "predict", "model.json", "row.csv", "-o", "out.csv")
    for name, X, y in _tables(labelled):
        clf = streamhs.HalfspaceClassifier(encode="auto").fit(X, y)
        clf.save(folder / "model.json")
        X[:1].to_csv(folder / "row.csv", index=False)
        times = compared(predict, partial(python, "-c", "import numpy, pyarrow"))
        case = f"`streamhs predict`, one row of {name}"
        yield {"case": case, "against": "`import numpy, pyarrow`"} | times

    if name == "banking77":
        # These flags hide every package but the NumPy linked here, and keep no compiled code.
        fresh = partial(python, "-S", "-E", "-B", "-c")
        streamhs.export(clf, folder / "scorer.py")
        for part in Path(np.__file__).parents[1].glob("numpy*"):
            (folder / part.name).symlink_to(part)
        times = compared(partial(fresh, _FIRST_PREDICTION), partial(fresh, "import numpy"))
        case = {"case": "The light scorer's first prediction, banking77"}
        peak = {"peak_mb": peak_bytes(fresh(_FIRST_PREDICTION)) / 1e6}
        yield case | {"against": "`import numpy`"} | times | peak


def _tables(labelled: Path) -> Iterator[tuple[str, pd.DataFrame, object]]:
    X, y, _ = streamhs.Oracle(16).sample(1000)
    yield "16 numbers", pd.DataFrame(X).add_prefix("x"), y
    for name in ("adult", "banking77"):
        if (path := labelled / name / "table.csv.gz").exists():
            table = pd.read_csv(path, keep_default_na=False)
            X = table[table.pop("split") == "train"]
            yield name, X.drop(columns="gold"), X["gold"]


def _python(folder: Path, *arguments: str) -> str:
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout
