"""A model in service: how well its exports agree with it, its reasons, and what drift notices."""

import runpy
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
import pandas as pd
import zarr
from scipy import sparse
from sklearn.datasets import load_svmlight_file
from sklearn.feature_extraction.text import CountVectorizer

import streamhs
from bench.data.real import TABLES
from bench.harness import Options, Record

MOST_ROWS = 10_000
# Made-up requests, to stand for a service whose users change their language.
GERMAN = (
    "ich meine Karte ist nicht angekommen warum wurde die Zahlung abgelehnt wie kann das Konto "
    "sperren Überweisung fehlt in der App bitte helfen Sie mir Geld noch immer am Automaten so"
)


class Case(NamedTuple):
    name: str
    clf: streamhs.HalfspaceClassifier
    training: Any
    new: Any


def run(options: Options) -> Iterator[Record]:
    cases = {case.name: case for case in _cases(options.data)}
    with options.scratch() as folder:
        yield from (_agreement(case, folder) for case in cases.values())
    yield from _alarms(cases, most_rows=20_000 if options.quick else 1_000_000)
    yield from _changes(cases, options.data)


def _cases(folder: Path) -> Iterator[Case]:
    for name, (files, _) in TABLES.items():
        yield from _fitted(name, *_table([folder / "real" / file for file in files]), curved=True)
    for path in sorted((folder / "labelled").iterdir()):
        table = pd.read_csv(path / "table.csv.gz", keep_default_na=False)
        if (path / "embeddings.npy").exists():
            embeddings = np.load(path / "embeddings.npy")
            yield from _fitted(f"{path.name}, embeddings", embeddings, table["gold"])
        if "text" in table:
            yield from _fitted(
                f"{path.name}, text", table[["text"]], table["gold"], encode={"text": "text"}
            )
        if path.name == "adult":
            X = table.drop(columns=["gold", "split"])
            yield from _fitted("adult", X, table["gold"], curved=True, encode="auto")
    for name in ("heart_scale", "agaricus.txt.train"):
        yield from _fitted(name, *load_svmlight_file(folder / "formats" / name))


def _table(paths: list[Path]) -> tuple[pd.DataFrame, Any]:
    with Options(True, Path()).scratch() as scratch:
        streamhs.ingest(paths, scratch / "set.zarr")
        store = zarr.open_group(scratch / "set.zarr", mode="r")
        X = pd.DataFrame(store["X"][:].astype(float), columns=store.attrs["feature_names"])
        return X.rename(columns=lambda c: c if isinstance(c, str) else f"x{c}"), store["y"][:]


def _fitted(name: str, X: Any, y: Any, curved: bool = False, **options: Any) -> Iterator[Case]:
    """Half the rows, at random, train. The others are new."""
    first, second = np.array_split(np.random.default_rng(0).permutation(len(y)), 2)
    training, new = _rows(X, first[:MOST_ROWS]), _rows(X, second[:MOST_ROWS])
    for boundary in ("flat", "curved") if curved else ("flat",):
        clf = streamhs.HalfspaceClassifier(boundary=boundary, **options)
        clf.fit(training, np.asarray(y)[first[:MOST_ROWS]])
        yield Case(name + ", curved" * (boundary == "curved"), clf, training, new)


def _rows(X: Any, index: Any) -> Any:
    return X.iloc[index].reset_index(drop=True) if isinstance(X, pd.DataFrame) else X[index]


def _agreement(case: Case, folder: Path) -> Record:
    """The largest gaps in probability, and how many labels differ."""
    clf, X = case.clf, case.new
    labels, chances = clf.predict(X), clf.predict_proba(X)
    streamhs.export(clf, folder / "scorer.py")
    scorer = runpy.run_path(str(folder / "scorer.py"))
    rows = X.to_dict("records") if isinstance(X, pd.DataFrame) else X
    answers = {"light": (scorer["predict"](rows), scorer["predict_proba"](rows))}
    if not case.name.endswith("text"):
        streamhs.export(clf, folder / "model.onnx")
        answers["onnx"] = _in_runtime(folder / "model.onnx", X)
    record: Record = {"set": case.name, "rows": len(labels)}
    for name, (_, probabilities) in answers.items():
        record[f"{name}_gap"] = np.abs(probabilities - chances).max()
    record["other_labels"] = sum((found != labels).sum() for found, _ in answers.values())
    if not (clf.encode or case.name.endswith("curved")):
        record["effect_gap"] = _effect_gap(case)
    return record


def _in_runtime(path: Path, X: Any) -> list[Any]:
    session, feed = onnxruntime.InferenceSession(path), {}
    for given in session.get_inputs():
        cells = X[[given.name]] if isinstance(X, pd.DataFrame) else _dense(X)
        feed[given.name] = np.asarray(cells, object if "string" in given.type else float)
    return session.run(["label", "probabilities"], feed)


def _effect_gap(case: Case) -> float:
    """From the three largest of coefficient × (value − the typical value)."""
    clf, X = case.clf, _rows(case.new, slice(1000))
    weights = clf.coef_
    if len(weights) > 1:
        best, second = np.argsort(-clf.decision_function(X), axis=1).T[:2]
        weights = weights[best] - weights[second]
    exact = weights * (_dense(X) - clf._model.typical_row)
    exact = np.take_along_axis(exact, np.argsort(-np.abs(exact), axis=1)[:, :3], axis=1)
    table = streamhs.explain(clf, X)
    return np.abs(np.column_stack([table[f"effect_{k}"] for k in (1, 2, 3)]) - exact).max()


def _dense(X: Any) -> Any:
    return np.asarray(X.toarray() if sparse.issparse(X) else X, float)


def _alarms(cases: dict[str, Case], most_rows: int) -> Iterator[Record]:
    """Batches are drawn from the new rows, with repeats. Wide rows stop at a twentieth."""
    random = np.random.default_rng(0)
    for name in ("HTRU2", "Dry Bean", "adult", "banking77, text", "cifar10n, embeddings"):
        clf, new = cases[name].clf, cases[name].new
        most = most_rows // 20 if "," in name else most_rows
        sizes, alarms, warned = np.geomspace(100, most, 40).round().astype(int), 0, 0
        for size in sizes:
            batch = _rows(new, random.integers(new.shape[0], size=size))
            alarms += streamhs.drift(clf, batch).has_drifted
            warned += _is_warned_of(clf, batch)
        yield {
            "sound": name,
            "batches": len(sizes),
            "most_rows": most,
            "alarms": alarms,
            "warnings": warned,
        }


def _changes(cases: dict[str, Case], data: Path) -> Iterator[Record]:
    def noticed(change: str, case: Case, changed: Callable[[Any], Any]) -> Record:
        batch = changed(_rows(case.new, slice(1000)))
        named = streamhs.drift(case.clf, batch).drifted
        shown = ", ".join(named[:3]) + f" and {len(named) - 3} more" * (len(named) > 3)
        return {
            "change": change,
            "data": case.name,
            "named": shown,
            "warned": _is_warned_of(case.clf, batch),
        }

    def swapped(a: str, b: str) -> Callable[[Any], Any]:
        return lambda X: X.rename(columns={a: b, b: a})

    room, adult, random = cases["Occupancy"], cases["adult"], np.random.default_rng(0)
    yield noticed(
        "Temperature in °F", room, lambda X: X.assign(Temperature=X["Temperature"] * 1.8 + 32)
    )
    yield noticed(
        "capital_gain in cents", adult, lambda X: X.assign(capital_gain=X["capital_gain"] * 100)
    )
    yield noticed("age and hours_per_week swapped", adult, swapped("age", "hours_per_week"))
    yield noticed(
        "Temperature and Humidity swapped",
        cases["Occupancy, curved"],
        swapped("Temperature", "Humidity"),
    )
    yield noticed("education_num always 10", adult, lambda X: X.assign(education_num=10))
    yield noticed("occupation always Sales", adult, lambda X: X.assign(occupation="Sales"))
    german = [" ".join(random.choice(GERMAN.split(), 10)) for _ in range(1000)]
    yield noticed("German for English", cases["banking77, text"], lambda X: X.assign(text=german))
    news = pd.read_csv(data / "labelled" / "noisyag_news" / "table.csv.gz", keep_default_na=False)
    counts = CountVectorizer(min_df=5, dtype=float).fit_transform(news["text"])
    (logs,) = _fitted("noisyag_news, word counts", counts.log1p(), news["gold"])
    yield noticed("Raw counts for log counts", logs, lambda X: X.expm1())


def _is_warned_of(clf: streamhs.HalfspaceClassifier, X: Any) -> bool:
    with warnings.catch_warnings(record=True, action="always") as caught:
        clf.predict(X)
    return any("differ grossly" in str(warning.message) for warning in caught)
