"""The working tree's speed beside the last release's, on the large fits and on ingest.

Each version runs in its own long-lived process, through the public API.
"""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.csv
import pyarrow.parquet

import streamhs
from bench.harness import Options, Record, compared
from bench.speed.cases import large_fits
from bench.speed.ingest import write_csv, write_repeated

RELEASE = "387607a"
ROOT = Path(__file__).parents[2]

Version = Callable[..., Record]
"""Runs a task of release_worker.py in one version's process."""


def run(options: Options) -> Iterator[Record]:
    with (
        options.scratch() as folder,
        _version(_released_tree(RELEASE, options.shared)) as release,
        _version(ROOT) as current,
    ):

        def beside(task: str, **arguments: Any) -> Record:
            answers = {"release": release(task, **arguments)}  # Also compiles its kernels.
            times = compared(
                lambda: answers.update(current=current(task, **arguments)),
                lambda: release(task, **arguments),
            )
            return times | {f"{who}_{k}": v for who, own in answers.items() for k, v in own.items()}

        for name, store in large_fits(options).items():
            yield {"case": name} | beside("fit", data=store)
        if options.only in "ingest":
            for kind, (path, reading) in _inputs(folder, options.size(0.1, 0.02)).items():
                times = beside("ingest", path=path, out=folder / "out.zarr", **reading)
                yield {"case": f"ingest, {kind}"} | times


def _inputs(folder: Path, n_bytes: int) -> dict[str, tuple[Path, Record]]:
    """One for each route to a store. Text and LIBSVM are slower to read, and so are smaller."""
    csv, parquet, text, svm, store = (folder / name for name in ("c", "p", "t", "l", "s.zarr"))
    write_csv(csv, n_bytes)
    pyarrow.parquet.write_table(pyarrow.csv.read_csv(csv), parquet, row_group_size=2**16)
    streamhs.ingest(csv, store)
    words = np.random.default_rng(0).zipf(1.3, (5000, 20)) % 2**20 + 1
    notes = (f"{' '.join(f'w{word}' for word in row)},{i % 2}\n" for i, row in enumerate(words))
    write_repeated(text, b"note,label\n", "".join(notes).encode(), n_bytes // 16)
    pairs = (" ".join(f"{word}:0.5" for word in np.unique(row)) for row in words)
    lines = "".join(f"{i % 2} {row}\n" for i, row in enumerate(pairs))
    write_repeated(svm, b"", lines.encode(), n_bytes // 4)
    return {
        "CSV": (csv, {}),
        "Parquet": (parquet, {}),
        "CSV of text": (text, {"encode": "auto"}),
        "LIBSVM": (svm, {"layout": "sparse"}),
        "store": (store, {}),
    }


def _released_tree(commit: str, folder: Path) -> Path:
    archive, tree = folder.resolve() / "release.zip", folder.resolve() / commit
    if not tree.exists():
        subprocess.run(["git", "archive", "-o", archive, commit, "streamhs"], cwd=ROOT, check=True)
        shutil.unpack_archive(archive, tree)
    return tree


@contextmanager
def _version(tree: Path) -> Iterator[Version]:
    # -P keeps this folder off the path, where its modules would shadow others of the same name.
    command = [sys.executable, "-P", Path(__file__).with_name("release_worker.py")]
    environment = os.environ | {"PYTHONPATH": str(tree)}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment, text=True) as worker:

        def ask(task: str, **arguments: Any) -> Record:
            print(json.dumps([task, arguments], default=str), file=worker.stdin, flush=True)
            if not (answer := worker.stdout.readline()):
                raise RuntimeError(f"The streamhs in {tree} failed at {task}: {arguments}.")
            return json.loads(answer)

        if not Path(imported := ask("locate")["file"]).is_relative_to(tree):
            raise RuntimeError(f"{imported} was imported, in place of the streamhs in {tree}.")
        yield ask
