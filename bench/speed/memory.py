"""Peak memory and time of whole commands, on stores of many times their small budget."""

from collections.abc import Iterator
from pathlib import Path

import streamhs
from bench.harness import Options, Record
from bench.processes import Measured, idle, measured, peak_above_idle_mb
from bench.speed.cases import many_classes, sparse_store, two_classes

MEMORY = "256MB"


def run(options: Options) -> Iterator[Record]:
    with options.scratch() as folder:
        tiny, tiny_model, model = folder / "tiny.zarr", folder / "tiny.json", folder / "model.json"
        streamhs.generate(tiny, 1000, 64)
        case, idles = two_classes(options, "far"), {}
        for command in ("fit", "predict", "evaluate", "audit", "report"):
            idles[command] = idle(*_arguments(command, tiny, tiny_model))
            large = _arguments(command, case.store(options), model)
            yield _measured(f"`{command}`", f"{case.gib:.2g} GiB, d = 64", idles[command], large)

        wide = two_classes(options, "far", 0.75, 10_000)
        for data, store in (
            (f"{wide.gib:.2g} GiB, d = 10,000", wide.store(options)),
            ("the many classes above", many_classes(options).store(options)),
            ("the sparse rows above", sparse_store(options)),
        ):
            yield _measured("`fit`", data, idles["fit"], _arguments("fit", store, model))


def _arguments(command: str, store: Path, model: Path) -> tuple:
    rows = "-o", model.with_name(f"{model.stem}-{command}.parquet")
    arguments = {
        "fit": (store, "-o", model),
        "predict": (model, store, *rows, "--overwrite"),
        "evaluate": (model, store),
        "audit": (model, store, *rows, "--top", 1000, "--overwrite"),
        "report": (model, store, "-o", model.with_suffix(".html")),
    }
    return command, *arguments[command], "--memory", MEMORY


def _measured(work: str, data: str, at_rest: Measured, large: tuple) -> Record:
    run = measured(*large)
    return {
        "work": work,
        "data": data,
        "memory": MEMORY,
        "idle_mb": at_rest.peak_bytes / 1e6,
        "peak_above_idle_mb": peak_above_idle_mb(run, at_rest),
        "passes": run.result.get("passes"),
        "seconds": run.seconds,
    }
