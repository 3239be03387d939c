"""Adds rows to a store. They are first ingested alone, so a fault in them changes nothing."""

import hashlib
import tempfile
from dataclasses import replace
from functools import partial
from typing import Any

from streamhs.data.dataset import Dataset
from streamhs.data.groups import BadValueError, RoleColumn, group_keys
from streamhs.data.joined import joined
from streamhs.data.joined.datasets import source_rows
from streamhs.data.joined.labels import stored_labels
from streamhs.data.joined.readers import JoinedSparseReader
from streamhs.data.kept_columns import kept_array
from streamhs.data.labels import Census, Labels
from streamhs.data.pipeline import Pipeline
from streamhs.data.row_finding import scanned
from streamhs.data.times import check_times
from streamhs.data.zarr.growth import GrowingStore, Grown
from streamhs.data.zarr.store_writer import has_codes_for_labels
from streamhs.files.ingestion import ingest_files
from streamhs.files.options import ReadOptions
from streamhs.inputs.in_memory import is_frame
from streamhs.inputs.opening import opened
from streamhs.inputs.request import Request, locations
from streamhs.inputs.stores import stores_among
from streamhs.kernels.csr import CsrMatrix
from streamhs.model.classes import Label, class_key, label_key
from streamhs.storage.drivers import is_store
from streamhs.storage.transactions import Transaction, transaction
from streamhs.support.errors import InputError
from streamhs.support.events import notice, warn
from streamhs.support.paths import PathLike
from streamhs.support.sizes import MIB, parse_memory
from streamhs.support.wording import counted, listing, quoted
from streamhs.workflows.ingest import make_store, without_votes

# A batch is known again by this many rows at its start, and as many at its end.
MARKED_ROWS = 100


def append_to_store(
    request: Request, target: PathLike, memory: str | int, overwrite: bool = False
) -> dict[str, int]:
    """Add the rows, or create the store. Returns its size, and how many rows are new."""
    if overwrite:
        raise InputError("--append keeps a store's rows, and --overwrite replaces them. Give one.")
    budget = parse_memory(memory)
    with transaction(target, overwrite=True) as change:
        if is_store(target):
            return _append(without_votes(request), change, target, budget)
    make_store(request, target, memory, overwrite=False)
    with opened(Request(target), budget, labels=None) as made:
        return _sizes(made, made)


def _append(request: Request, change: Transaction, target: PathLike, memory: int) -> dict[str, int]:
    with (
        tempfile.TemporaryDirectory(prefix="streamhs-") as scratch,
        opened(Request(target), memory, labels=None) as old,
    ):
        _check_is_ours(old)
        new = _ingested(request, old, f"{scratch}/new", memory)
        _check_groups_and_times(old, new)
        both = joined([old, new])
        groups = {"": _attributes(old, new, both)}
        if both.is_sparse:
            groups["X"] = {"shape": list(both.features.shape)}
        GrowingStore(change, memory).grow(_arrays(old, both), groups)
        return _sizes(both, new)


def _sizes(whole: Dataset, new: Dataset) -> dict[str, int]:
    return {"rows": whole.n_rows, "features": whole.n_features, "appended_rows": new.n_rows}


def _check_is_ours(old: Dataset) -> None:
    if not old.attributes:
        raise InputError(
            f"{old.name} was written by another program, so it is never changed. Rewrite it with "
            "`streamhs ingest`, and append to the copy."
        )


def _check_groups_and_times(old: Dataset, new: Dataset) -> None:
    """One bad value would stop every later fit, and an append cannot be taken back."""
    for role in ("group", "time"):
        if (name := old.schema.roles.get(role)) is None:
            continue
        earlier = old.kept[name].read(0, min(old.n_rows, MARKED_ROWS))
        check = group_keys if role == "group" else partial(check_times, earlier)
        for start, values in scanned(new.kept[name]):
            try:
                check(values)
            except BadValueError as error:
                column = RoleColumn(new.kept[name], f"{new.name}: --{role} {name!r}")
                raise column.refusal(new, start + error.args[0], error.args[1]) from None


def _ingested(request: Request, old: Dataset, store: str, memory: int) -> Dataset:
    """The new rows as a temporary store, with the dtype and layout of the old."""
    options, paths = _options_like(old, request.file_options), locations(request.X)
    name = listing(map(str, paths), 3) or "X"
    is_table = is_frame(request.X) and bool(old.schema.feature_names)
    if is_table or (paths and not stores_among(paths)):
        from streamhs.files.formats.frames import FrameTable  # Arrow is slow to import.

        table = FrameTable(request.X, memory) if is_table else paths
        if old.weights and options.weight is None:
            weight = old.schema.weight_name or old.schema.reading.get("weight")
            options = replace(options, weight=weight)
        options = replace(options, keep=options.keep or tuple(old.kept), is_part=True)
        labels = old.labels is not None
        try:
            ingest_files(table, store, options, memory, like=old.schema, labels=labels)
            if request.sheets is not None:
                make_store(Request(store, sheets=request.sheets), store, memory, True)
        except InputError as error:  # Here the store stands where a model usually does.
            message = str(error).replace("the model", old.name).replace(store, name)
            raise type(error)(message) from None
    else:  # `joined` sets the positive label against the rest, even if it has no rows here.
        options = replace(options, x_name="X", y_name="y", positive=None)
        make_store(replace(request, options=options), store, memory, overwrite=False)
    with opened(Request(store), memory, labels=None) as new:
        new = replace(new, name=name)
    if new.kept.keys() != old.kept.keys():
        raise InputError(
            f"{old.name} keeps the columns {list(old.kept)}, and {new.name} comes with "
            f"{list(new.kept)}. Give the same ones to --keep."
        )
    if new.schema.positive is not None:
        _options_like(old, ReadOptions(positive=new.schema.positive))
    return new


def _options_like(old: Dataset, options: ReadOptions) -> ReadOptions:
    """What the store has settled. To ask for something else is an error."""
    dtype, layout = old.features.dtype.name, "sparse" if old.is_sparse else "dense"
    positive = old.schema.positive
    key, typed = class_key(old.schema.has_typed_labels), old.schema.reading.get("label_type")
    is_other_label = options.positive is not None and (
        positive is None or key(options.positive) != key(positive)
    )
    for option, asked, own, differs in (
        ("dtype", options.dtype, dtype, options.dtype not in ("auto", dtype)),
        ("layout", options.layout, layout, options.layout not in ("auto", layout)),
        ("positive", options.positive, positive, is_other_label),
        ("label-type", options.label_type, typed, options.label_type not in ("auto", typed)),
    ):
        if differs:
            written = f"without --{option}" if own is None else f"with --{option} {own}"
            raise InputError(
                f"{old.name} was written {written}, and the new rows come with --{option} {asked}. "
                "Make them agree, or first rewrite the store with `streamhs ingest`."
            )
    return replace(options, dtype=dtype, layout=layout, compression="none")


def _arrays(old: Dataset, both: Dataset) -> dict[str, Grown]:
    arrays = {"X": Grown(both.features)}
    if isinstance(both.features, JoinedSparseReader):
        indptr, indices, data = both.features.csr_arrays()
        arrays = {"X/indptr": Grown(indptr), "X/data": Grown(data)}
        arrays["X/indices"] = Grown(indices, both.features.keeps_first_columns)
    if both.labels:
        were_named, are_named = (bool(d.attributes.get("labels")) for d in (old, both))
        arrays["y"] = Grown(both.labels, were_named == are_named)
    others = {"row": both.original_rows, "weight": both.weights}
    others |= {kept_array(number): both.kept[name] for number, name in enumerate(old.kept)}
    return arrays | {name: Grown(reader) for name, reader in others.items() if reader}


def _attributes(old: Dataset, new: Dataset, both: Dataset) -> dict[str, Any]:
    attributes = both.schema.to_json() | both.attributes
    attributes["batches"] = _marks_of_batches(old, new, both)
    if "planted" in old.attributes:
        attributes.setdefault("planted", None)
    if n_added := both.n_features - old.n_features:
        cause = "new categories or words" if both.schema.encoder else "higher LIBSVM indexes"
        notice(f"{new.name} adds {counted(n_added, 'feature')} for {cause}.")
    if both.labels:
        attributes |= _class_attributes(old, new, both)
    return attributes


def _class_attributes(old: Dataset, new: Dataset, both: Dataset) -> dict[str, Any]:
    """Labels that could not be trained on are refused now, while they can still be left out."""
    attributes: dict[str, Any] = {}
    known: list[Label] = old.attributes.get("labels") or old.attributes.get("label_values", [])
    known = known or list(stored_labels(old).values())
    labels = both.attributes["labels"]
    if labels is None:  # They are noted, so that the next append need not read the old ones.
        labels = attributes["label_values"] = sorted({*known, *stored_labels(new).values()})
    if len(labels) > 2 and (n_classes := _n_classes(labels, old, new)) > 2:
        version = max(old.attributes["format_version"], 2)
        attributes |= {"n_classes": n_classes, "format_version": version}
    if has_codes_for_labels(old.attributes | attributes):
        attributes["format_version"] = 3
    key = class_key(old.schema.has_typed_labels)
    keys = set(map(key, known))
    fresh = [quoted(label) for label in labels if key(label) not in keys]
    if fresh and old.schema.positive is None:
        notice(f"{new.name} has labels that are new to {old.name}: {listing(fresh)}.")
    return attributes


def _n_classes(labels: list[Label], old: Dataset, new: Dataset) -> int:
    """The rows of the old labels are not counted, since that would read them all."""
    census = Census(dict.fromkeys(labels, 0), {})
    both = Labels(census, None, f"{old.name} with {new.name}", (), old.schema.has_typed_labels)
    return len(both.for_storing(None).classes)


def _marks_of_batches(old: Dataset, new: Dataset, both: Dataset) -> list[list[Any]]:
    """For each batch of rows: its first row, and digests of its two ends. Warns of a repeat."""
    batches = old.attributes.get("batches") or [[0, *_ends(both, 0, old.n_rows)]]
    start, end = _ends(both, old.n_rows, both.n_rows)
    for first, known_start, known_end in batches:
        if start == known_start or end == known_end:
            warn(
                f"{new.name} seems to be in {old.name} already: it "
                f"{'begins' if start == known_start else 'ends'} as the batch from row {first:,} "
                "does. It is appended all the same, so those rows now count twice."
            )
            break
    return [*batches, [source_rows(old), start, end]]


def _ends(dataset: Dataset, start: int, stop: int) -> list[str]:
    n_rows = min(MARKED_ROWS, stop - start)
    if not dataset.is_sparse:
        n_rows = min(n_rows, max(MIB // dataset.row_bytes, 1))
    return [_digest(dataset, range(top, top + n_rows)) for top in (start, stop - n_rows)]


def _digest(dataset: Dataset, rows: range) -> str:
    """Of the non-zero features and the labels, which later appends leave as they are."""
    features = Pipeline(dataset).rows(rows).features
    if isinstance(features, CsrMatrix):
        _, columns, values = features.arrays
    else:
        cells = features.to_array().nonzero()
        columns, values = cells[1], features.to_array()[cells]
    facts = [columns.tolist(), values.tolist()]
    if encoder := dataset.schema.encoder:  # New terms move the columns that follow them.
        facts[0] = [encoder.feature_names[column] for column in facts[0]]
    if dataset.labels:
        names = dataset.attributes["labels"] if dataset.schema.positive is None else None
        stored = dataset.labels.read(rows.start, rows.stop).tolist()
        facts.append([label_key(names[value] if names else value) for value in stored])
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
