"""What a model in service costs: its first prediction, and `predict`'s own check for drift."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

import streamhs
from bench.harness import Options, Record, seconds
from bench.processes import peak_bytes

_FIRST_PREDICTION = (
    "import scorer; scorer.predict([{'text': 'Where is my new card?'}]); "
    "print(open('/proc/self/status').read())"
)


def run(options: Options) -> Iterator[Record]:
    turns = 5 if options.quick else 21
    with options.scratch() as folder:
        yield from _starts(options.data / "labelled", folder, turns)
    for features, classes in ((16, 2), (768, 2), (64, 10)):
        X, y, _ = streamhs.Oracle(features, classes=classes).sample(
            options.size(1) // (4 * features)
        )
        clf = streamhs.HalfspaceClassifier().fit(X[:20_000], y[:20_000])
        blind = streamhs.HalfspaceClassifier()._adopt(replace(clf._model, training={}))
        work = f"`predict`, {len(X):,} × {features}, {classes} classes"
        actions = partial(clf.predict, X), partial(blind.predict, X)
        yield _compared(work, "the same without a summary", turns, *actions)


def _starts(labelled: Path, folder: Path, turns: int) -> Iterator[Record]:
    def python(*arguments: str) -> str:
        command = [sys.executable, *arguments]
        return subprocess.run(
            command, cwd=folder, check=True, capture_output=True, text=True
        ).stdout

    for name in ("adult", "banking77"):
        table = pd.read_csv(labelled / name / "table.csv.gz", keep_default_na=False)
        X = table[table.pop("split") == "train"]
        clf = streamhs.HalfspaceClassifier(encode="auto").fit(X.drop(columns="gold"), X["gold"])
        clf.save(folder / "model.json")
        X.drop(columns="gold")[:1].to_csv(folder / "row.csv", index=False)
        line = "-m", "streamhs", "predict", "model.json", "row.csv", "-o", "out.csv"
        actions = partial(python, *line), partial(python, "-c", "import numpy, pyarrow")
        work = f"`streamhs predict`, one row of {name}"
        yield _compared(work, "`import numpy, pyarrow`", turns, *actions)

    # These flags hide every package but the NumPy that is linked here, and keep no compiled code.
    streamhs.export(clf, folder / "scorer.py")
    for part in Path(np.__file__).parents[1].glob("numpy*"):
        (folder / part.name).symlink_to(part)
    fresh = partial(python, "-S", "-E", "-B", "-c")
    actions = partial(fresh, _FIRST_PREDICTION), partial(fresh, "import numpy")
    record = _compared(
        "The light scorer's first prediction, banking77", "`import numpy`", turns, *actions
    )
    yield record | {"peak_mb": peak_bytes(fresh(_FIRST_PREDICTION)) / 1e6}


def _compared(work: str, against: str, turns: int, *actions: Callable[[], object]) -> Record:
    """Medians of alternating turns, after one that warms the caches."""
    times = [[seconds(action) for action in actions] for _ in range(turns + 1)][1:]
    ours, theirs = map(median, zip(*times, strict=True))
    return {"work": work, "seconds": ours, "against": against, "ratio": ours / theirs}
