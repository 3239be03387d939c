"""Commands that make, describe and time stores."""

from typing import Annotated, Any

import typer

from streamhs.cli.options import (
    AsJson,
    Compression,
    Data,
    Memory,
    Overwrite,
    Reading,
    Running,
    output,
)
from streamhs.cli.printing import LISTED, print_result
from streamhs.data.synthetic import ADVERSARIES, CLUSTER_ADVERSARIES
from streamhs.support.terminal import shown

NOISE_MODELS = f"{', '.join(ADVERSARIES)}. For many classes: {', '.join(CLUSTER_ADVERSARIES)}."


def generate(
    out: Annotated[str, typer.Argument(help="The store to write.", show_default=False)],
    rows: Annotated[int, typer.Option(help="How many rows.", show_default=False)],
    features: Annotated[int, typer.Option(help="How many features.", show_default=False)],
    classes: Annotated[int, typer.Option(help="More than 2 makes a cluster for each.")] = 2,
    noise: Annotated[float, typer.Option(help="The share of labels to flip.")] = 0.05,
    adversary: Annotated[str, typer.Option(help=NOISE_MODELS)] = "far",
    threshold: Annotated[float, typer.Option(help="t in the true label, sign(w·x + t).")] = 0.0,
    seed: Annotated[int, typer.Option(help="Fixes the model and the adversary.")] = 0,
    draw: Annotated[int, typer.Option(help="Another gives fresh rows, as for a test set.")] = 0,
    dtype: Annotated[str, typer.Option(help="float16, float32 or float64.")] = "float32",
    compression: Compression = "none",
    memory: Memory = "1GB",
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Write normal rows, labelled by a planted model and corrupted by an adversary."""
    from streamhs.data.synthetic import oracle

    with shown():
        oracle.generate(
            *(out, rows, features, noise, adversary, threshold, seed),
            draw=draw,
            classes=classes,
            dtype=dtype,
            compression=compression,
            memory=memory,
            overwrite=overwrite,
        )
    record = {"store": out, "rows": rows, "features": features}
    print_result(record, as_json, {"Store": out, "Rows": rows, "Features": features})


def ingest(
    files: Annotated[
        list[str],
        typer.Argument(help="CSV, Parquet, LIBSVM, ARFF or .npy files, or stores to rewrite."),
    ],
    out: Annotated[str, output("The store to write.")],
    reading: Reading,
    compression: Compression = "none",
    memory: Memory = "1GB",
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    layout: Annotated[str, typer.Option(help="How X is stored: auto, dense or sparse.")] = "auto",
    append: Annotated[
        bool, typer.Option("--append", help="Add the rows to the store, or create it.")
    ] = False,
    scheduler: Annotated[str | None, typer.Option(help="A dask scheduler to use.")] = None,
    workers: Annotated[int | None, typer.Option(help="Start this many, on loopback.")] = None,
) -> None:
    """Turn files, or a store with an awkward layout, into a fast store."""
    from streamhs.inputs.request import Request
    from streamhs.workflows.append import append_to_store
    from streamhs.workflows.describe import describe
    from streamhs.workflows.ingest import make_store

    with Running(memory, None, scheduler, workers).started():
        request = reading.request(files, compression, layout)
        if append:  # To describe the store would read all its labels.
            facts: dict[str, Any] = append_to_store(request, out, memory, overwrite)
            lines = {key.replace("_", " ").capitalize(): value for key, value in facts.items()}
        else:
            make_store(request, out, memory, overwrite)
            lines = _lines(facts := describe(Request(out), False, memory, None))
    print_result({"store": out} | facts, as_json, {"Store": out} | lines)


def info(
    data: Data,
    reading: Reading,
    running: Running,
    check: Annotated[bool, typer.Option("--check", help="Verify every chunk and value.")] = False,
    as_json: AsJson = False,
) -> None:
    """Describe some data: its shape, layout and labels."""
    from streamhs.workflows.describe import describe

    with running.started():
        facts = describe(reading.request(data), check, running.memory, running.threads)
    print_result(facts, as_json, _lines(facts))


def bench(data: Data, reading: Reading, running: Running, as_json: AsJson = False) -> None:
    """Time a store: how fast it is read and fitted, and what holds it back."""
    from streamhs.support.sizes import format_size
    from streamhs.workflows.speed import measure

    with running.started():
        facts = measure(reading.request(data), running.memory, running.threads)
    limit, rate = (format_size(facts[name]) for name in ("read_limit", "round"))
    basis = "measured" if facts["fit_is_measured"] else "estimated from its first seconds"
    lines = {
        "Data": f"{facts['rows']} rows, {format_size(facts['bytes'])}",
        "Threads": facts["threads"],
        "Read limit": f"{limit}/s",
        "A round": f"{rate}/s, {facts['round_share']:.0%} of the limit",
        "Default fit": "{fit_seconds:.1f} s for {fit_passes:.1f} passes, ".format(**facts) + basis,
        "Held back by": "{bottleneck}. {reason}".format(**facts),
        "Remedy": facts["remedy"],
    }
    print_result(facts, as_json, lines)


def _lines(facts: dict[str, Any]) -> dict[str, object]:
    from streamhs.support.sizes import format_size

    names, planted = facts["feature_names"], facts["planted"]
    labels = [f"{entry['label']} ({entry['rows']} rows)" for entry in facts["labels"]]
    has_checksums = "stores" in facts or "crc32c" in facts["codecs"]
    checksums = "and checksum is sound" if has_checksums else "reads; it has no checksums"
    return {
        "Stores": facts.get("stores"),
        "Rows": facts["rows"],
        "Dropped rows": facts["dropped_rows"] or None,
        "Features": f"{facts['features']}" + (f" ({_listed(names)})" if names else ""),
        "Label column": facts["label_name"],
        "Labels": _listed(labels) or "none",
        "Kept columns": _listed(facts["kept"]) or None,
        **{f"{role.capitalize()} column": name for role, name in facts["roles"].items()},
        "Values": f"{facts['dtype']}, {format_size(facts['bytes'])}",
        "Sparse": facts["stored_values"] and f"{facts['stored_values']} values are stored",
        "Chunks": None if "stores" in facts else _chunks(facts),
        "Planted": planted and _planted(planted),
        "Check": f"every value is finite, and every chunk {checksums}"
        if facts["checked"]
        else None,
    }


def _chunks(facts: dict[str, Any]) -> str:
    shape, route = " × ".join(map(str, facts["chunks"])), "mapped" if facts["mapped"] else "decoded"
    return ", ".join([shape, f"zarr v{facts['zarr_format']}", *facts["codecs"], route])


def _planted(planted: dict[str, Any]) -> str:
    model = "threshold {intercept:g}" if "coef" in planted else "{classes} clusters"
    return (model + ", {adversary} noise at {noise:g}, seed {seed}").format(**planted)


def _listed(items: list[str]) -> str:
    return ", ".join(items[:LISTED]) + (", …" if len(items) > LISTED else "")
