"""Runs tasks for release.py with whichever streamhs is on the path: a JSON line each way."""

import json
import sys
import warnings
from typing import Any

import streamhs


def locate() -> dict[str, Any]:
    return {"file": streamhs.__file__}


def fit(data: str) -> dict[str, Any]:
    classifier = streamhs.HalfspaceClassifier().fit(data)
    return {"passes": classifier.n_passes_, "validation_error": classifier.validation_["error"]}


def ingest(path: str, out: str, **options: Any) -> dict[str, Any]:
    streamhs.ingest(path, out, overwrite=True, **options)
    return {}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    tasks = {task.__name__: task for task in (locate, fit, ingest)}
    for line in sys.stdin:
        name, arguments = json.loads(line)
        print(json.dumps(tasks[name](**arguments)), flush=True)
