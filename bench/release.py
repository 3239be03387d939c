"""The working tree beside the last release: speed, and accuracy on public data.

Each version runs in its own long-lived process, through the public API. They take turns, so that
the machine's changing speed falls on both alike. A ratio above 1 means the working tree is slower.
"""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from bench.harness import GIB, Options, Record
from bench.real_data import TABLES

RELEASE = "387607a"
ROOT = Path(__file__).parents[1]
SOLVERS = ("auto", "opgd", "convex")
ROUND_FEATURES, FIT_FEATURES = (64, 8), 64
ROUND_TURNS, FIT_TURNS = 7, 5
# A round's time is the difference between two fits with these pass limits, over the extra rounds.
FEW_PASSES, MANY_PASSES = 3, 23

Version = Callable[..., Record]
"""Runs a task of bench/release_worker.py in one version's process."""


def run(options: Options) -> Iterator[Record]:
    with options.scratch() as folder, versions(RELEASE, folder) as (release, current):
        yield from _accuracy(release, current, options.data / "real")
        for features in ROUND_FEATURES:
            yield from _speed(release, current, folder, options.size(1, 1), features)


@contextmanager
def versions(commit: str, folder: Path) -> Iterator[tuple[Version, Version]]:
    """A released commit, unpacked in `folder`, and the working tree."""
    with _version(_released_tree(commit, folder)) as release, _version(ROOT) as current:
        yield release, current


def _accuracy(release: Version, current: Version, folder: Path) -> Iterator[Record]:
    for name, (files, positive) in TABLES.items():
        paths = [folder / file for file in files]
        if not all(path.exists() for path in paths):
            print(f"Skipping {name}: it is not in {folder}; see --data.", file=sys.stderr)
            continue
        old, new = (
            version("fit", data=paths, positive=positive)["validation"]
            for version in (release, current)
        )
        low, high = old["interval"]
        yield {
            "case": "validation error",
            "set": name,
            **{f"release_{key}": old[key] for key in ("error", "interval")},
            **{f"current_{key}": new[key] for key in ("error", "interval")},
            "within_release_interval": low <= new["error"] <= high,
        }


def _speed(
    release: Version, current: Version, folder: Path, n_bytes: int, features: int
) -> Iterator[Record]:
    store = folder / "store.zarr"
    release("generate", path=store, rows=n_bytes // (4 * features), features=features)
    os.sync()  # Or the first turns would share the machine with the writing.
    size = {"gib": n_bytes / GIB, "features": features}
    rounds = compared(release, current, partial(_round, store), ROUND_TURNS)
    yield {"case": "opgd round"} | size | rounds
    if features == FIT_FEATURES:
        for solver in SOLVERS:
            fits = compared(release, current, partial(_fit, store, solver), FIT_TURNS)
            yield {"case": f"{solver} fit"} | size | fits
    shutil.rmtree(store)


def _fit(store: Path, solver: str, version: Version) -> Record:
    return version("fit", data=store, solver=solver)


def _round(store: Path, version: Version) -> Record:
    # With so small an epsilon, OPGD does not stop before the pass limit.
    few, many = (
        version("fit", data=store, solver="opgd", epsilon=1e-4, max_passes=limit)
        for limit in (FEW_PASSES, MANY_PASSES)
    )
    rounds = many["rounds"] - few["rounds"]
    return {key: (many[key] - few[key]) / rounds for key in ("seconds", "passes")}


def compared(
    release: Version, current: Version, measure: Callable[[Version], Record], turns: int
) -> Record:
    """Medians over the turns. Each turn gives one ratio, and who goes first alternates."""
    order = [release, current]
    passes = {
        version: measure(version).get("passes") for version in order
    }  # Also compiles kernels.
    times: dict[Version, list[float]] = {release: [], current: []}
    for _ in range(turns):
        for version in order:
            times[version].append(measure(version)["seconds"])
        order.reverse()
    ratios = [new / old for old, new in zip(times[release], times[current], strict=True)]
    return {
        "ratio": median(ratios),
        "lowest_ratio": min(ratios),
        "highest_ratio": max(ratios),
        "release_seconds": median(times[release]),
        "current_seconds": median(times[current]),
        "release_passes": passes[release],
        "current_passes": passes[current],
    }


def _released_tree(commit: str, folder: Path) -> Path:
    archive, tree = folder.resolve() / "release.zip", folder.resolve() / "release"
    subprocess.run(["git", "archive", "-o", archive, commit, "streamhs"], cwd=ROOT, check=True)
    shutil.unpack_archive(archive, tree)
    return tree


@contextmanager
def _version(tree: Path) -> Iterator[Version]:
    # -P keeps bench/ off the path, where its modules would shadow others of the same name.
    command = [sys.executable, "-P", ROOT / "bench" / "release_worker.py"]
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
