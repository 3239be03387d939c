"""What a command costs before it does any work: imports, and compiling the kernels."""

import os
import subprocess
import sys
from collections.abc import Iterator

import streamhs
from bench.harness import Options, Record, best_seconds
from bench.processes import measured


def run(options: Options) -> Iterator[Record]:
    def python(*arguments: str) -> None:
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)

    with options.scratch() as folder:
        streamhs.generate(folder / "tiny.zarr", 1000, 8)
        environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")}
        fit = ("fit", folder / "tiny.zarr", "-o", folder / "model.json")
        cold = measured(*fit, environment=environment).seconds
        warm, helping, sklearn = best_seconds(
            lambda: measured(*fit, environment=environment),
            lambda: python("-m", "streamhs", "--help"),
            lambda: python("-c", "import sklearn.linear_model"),
        )
    for command, time in (
        ("streamhs fit, 1,000 rows, first run (compiles)", cold),
        ("streamhs fit, 1,000 rows, later runs", warm),
        ("streamhs --help", helping),
        ("import sklearn.linear_model", sklearn),
    ):
        yield {"command": command, "seconds": time, "ratio": time / sklearn}
