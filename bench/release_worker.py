"""Runs tasks for bench/release.py with whichever streamhs is on the path: a JSON line each way."""

import json
import sys
import time
import warnings
from typing import Any

import numpy as np

import streamhs


def locate() -> dict[str, Any]:
    return {"file": streamhs.__file__}


def generate(path: str, rows: int, features: int) -> dict[str, Any]:
    streamhs.generate(path, rows, features, noise=0.05, adversary="far", threshold=1.0)
    return {}


def fit(data: str | list[str], **options: Any) -> dict[str, Any]:
    classifier = streamhs.HalfspaceClassifier(**options)
    started = time.perf_counter()
    classifier.fit(streamhs.source(data))
    return {
        "seconds": time.perf_counter() - started,
        "passes": classifier.n_passes_,
        "rounds": classifier.n_iter_,
        "validation": classifier.validation_,
    }


def score(path: str, **options: Any) -> dict[str, Any]:
    """The file holds X and y to fit, and then X and y to score."""
    X, y, *fresh = np.load(path).values()
    classifier = streamhs.HalfspaceClassifier(**options).fit(X, y)
    return {"error": 1 - classifier.score(*fresh), "passes": classifier.n_passes_}


def ingest(path: str, out: str, **options: Any) -> dict[str, Any]:
    started = time.perf_counter()
    streamhs.ingest(path, out, overwrite=True, **options)
    return {"seconds": time.perf_counter() - started}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    tasks = {task.__name__: task for task in (locate, generate, fit, score, ingest)}
    for line in sys.stdin:
        name, arguments = json.loads(line)
        print(json.dumps(tasks[name](**arguments)), flush=True)
