import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr

import streamhs
from streamhs.api.estimator import model_of
from streamhs.workflows.lacking import column_weights

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "a": RNG.normal(5, 1, 400).round(2),
        "b": RNG.normal(-300, 100, 400).round(),
        "c": RNG.normal(size=400).round(2),
        "town": RNG.choice(["Oslo", "Rome"], 400),
        "note": [" ".join(RNG.choice(["good", "bad", "dull", "film"], 3)) for _ in range(400)],
    }
)
Y = (TABLE.a - 5 + (TABLE.b + 300) / 100 + (TABLE.town == "Oslo") > 0.5).to_numpy(int)
NUMBERS = TABLE[["a", "b", "c"]]
ENCODE = {"town": "category", "note": "text"}


def fit(X, y=None, **options):
    return streamhs.HalfspaceClassifier("convex", alpha=1e-3, **options).fit(X, y)


@pytest.fixture(scope="module")
def plain():
    return fit(NUMBERS, Y)


@pytest.fixture(scope="module")
def encoded():
    return fit(TABLE, Y, encode=ENCODE)


@pytest.fixture(scope="module")
def reviews():
    return fit(TABLE[["note"]], TABLE.note.str.contains("good"), encode={"note": "text"})


def filling(X):
    return streamhs.source(X, missing="mean")


def test_a_file_is_scored_in_batches_without_a_store(plain, tmp_path, monkeypatch):
    rows = pd.concat([NUMBERS] * 150, ignore_index=True)
    rows.loc[50_000, "b"] = 2**31 + 1  # Late, and float32 would round it.
    rows.loc[[7, 30_000], "a"] = np.nan
    rows.assign(id=rows.index).to_csv(tmp_path / "t.csv", index=False)
    NUMBERS.assign(label=Y).to_csv(tmp_path / "train.csv", index=False)
    clf = fit(tmp_path / "train.csv", memory="32MB")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    scores = clf.decision_function(streamhs.source(tmp_path / "t.csv", missing="drop"))
    expected = rows.dropna().to_numpy() @ clf.coef_[0] + clf.intercept_
    np.testing.assert_allclose(scores, expected, atol=1e-4, rtol=1e-12)


def test_a_model_without_means_scores_each_row_once(tmp_path):
    clf = fit(NUMBERS.to_numpy(), Y, memory="32MB")
    rows = pd.concat([NUMBERS] * 150, ignore_index=True)
    rows.loc[50_000, "a"] = np.nan
    rows.to_csv(tmp_path / "t.csv", index=False)
    with pytest.warns(streamhs.StreamhsWarning, match="holds no training means"):
        scores = clf.decision_function(filling(tmp_path / "t.csv"))
    np.testing.assert_allclose(scores, clf.decision_function(rows.fillna(rows.mean()).to_numpy()))


@pytest.mark.parametrize("kind", ["frame", "dicts", "csv", "dense", "sparse"])
def test_lacking_columns_take_their_training_means(kind, plain, tmp_path):
    X = NUMBERS[["c", "a"]]
    if kind == "dicts":
        X = X.to_dict("records")
    elif kind != "frame":
        X.assign(label=Y).to_csv(X := tmp_path / "t.csv", index=False)
    if kind in ("dense", "sparse"):
        streamhs.ingest(X, X := tmp_path / "t.zarr", layout=kind)
    with pytest.raises(streamhs.InputError, match=r"lacks 1.*'b'.*--missing mean"):
        plain.predict(X)
    with pytest.warns(streamhs.StreamhsWarning, match="lacks 1 of the model's 3 columns") as said:
        scores = plain.decision_function(filling(X))
    expected = plain.decision_function(NUMBERS.assign(b=NUMBERS.b.mean()))
    np.testing.assert_allclose(scores, expected, atol=1e-4)
    weights = np.abs(plain.coef_[0]) * NUMBERS.std()
    share = float(re.search(r"carry ([\d.]+)%", str(said[0].message))[1])
    assert share == pytest.approx(100 * weights["b"] / weights.sum(), abs=0.1)


@pytest.mark.parametrize("ending", ["csv", "zarr"])
def test_each_file_or_store_keeps_the_columns_that_it_has(ending, encoded, tmp_path):
    lacking, paths = (["a"], [], ["town", "c"], ["note", "town"]), []
    for number, names in enumerate(lacking):
        TABLE.drop(columns=names).assign(label=Y).to_csv(tmp_path / f"{number}.csv", index=False)
        paths.append(tmp_path / f"{number}.{ending}")
        if ending == "zarr":
            kinds = {name: kind for name, kind in ENCODE.items() if name not in names}
            streamhs.ingest(tmp_path / f"{number}.csv", paths[-1], encode=kinds)
    with pytest.warns(streamhs.StreamhsWarning, match="of the model's 5 columns") as said:
        scores = encoded.decision_function(filling(paths))
    assert sum("lacks" in str(warning.message) for warning in said) == 3
    fills = NUMBERS.mean().to_dict()
    whole = pd.concat(TABLE.assign(**{name: fills.get(name) for name in own}) for own in lacking)
    np.testing.assert_allclose(scores, encoded.decision_function(whole), atol=1e-4)


def test_a_wide_sparse_store_may_lack_most_columns(tmp_path):
    names = [f"gene{j}" for j in range(3000)]
    X = scipy.sparse.random_array((400, 3000), density=0.01, format="csr", random_state=0)
    for name, width in (("all", 3000), ("few", 100)):
        scipy.sparse.save_npz(tmp_path / "X.npz", X[:, :width])
        np.save(tmp_path / "y.npy", Y)
        streamhs.ingest(
            tmp_path / "X.npz", tmp_path / name, labels=tmp_path / "y.npy", layout="sparse"
        )
        zarr.open_group(tmp_path / name).attrs["feature_names"] = names[:width]
    clf = fit(tmp_path / "all", memory="32MB")
    with pytest.warns(streamhs.StreamhsWarning, match="lacks 2,900 of the model's 3,000"):
        scores = clf.decision_function(filling(tmp_path / "few"))
    filled = X.toarray()
    filled[:, 100:] = filled[:, 100:].mean(axis=0)
    np.testing.assert_allclose(scores, clf.decision_function(filled), atol=1e-4)


def test_columns_that_cannot_be_done_without(plain):
    with pytest.raises(streamhs.InputError, match=r"lacks 3 of the model's 3 columns.*right data"):
        plain.predict(filling(NUMBERS.add_prefix("other ")))
    model = model_of(plain)
    old = streamhs.HalfspaceClassifier()._adopt(
        replace(model, schema=replace(model.schema, reading={}))
    )
    with pytest.raises(streamhs.InputError, match="holds no training means"):
        old.predict(filling(NUMBERS[["a", "b"]]))


def test_the_weight_of_a_column_is_how_far_it_moves_the_scores(encoded):
    a, b, c, town, note = column_weights(model_of(encoded))
    assert min(a, b, town) > 3 * max(c, note)
    assert a == pytest.approx(b, rel=0.2)


@pytest.mark.parametrize("n_rows", [1, 400])
def test_a_list_of_dicts_is_a_table(n_rows, plain, encoded):
    rows = TABLE.iloc[:n_rows, ::-1].to_dict("records")
    for clf, X in ((plain, NUMBERS), (encoded, TABLE)):
        np.testing.assert_allclose(clf.predict_proba(rows), clf.predict_proba(X[:n_rows]))
    assert encoded.score(rows, Y[:n_rows]) == encoded.score(TABLE[:n_rows], Y[:n_rows])


def test_an_absent_key_is_a_missing_value(encoded):
    rows = TABLE[:2].to_dict("records")
    del rows[1]["town"]
    expected = encoded.decision_function(TABLE[:2].assign(town=[TABLE.town[0], None]))
    np.testing.assert_allclose(encoded.decision_function(rows), expected)
    del rows[1]["b"]
    with pytest.raises(streamhs.InputError, match="row 1, column 'b': the value is missing"):
        encoded.predict(rows)
    with pytest.raises(streamhs.InputError, match=r"X\[1\] is 5.*a dict"):
        encoded.predict([rows[0], 5])


@pytest.mark.parametrize(
    "sequence", [list, tuple, pd.Series, lambda texts: np.array(texts, object)]
)
def test_texts_for_a_model_of_one_text_column(sequence, reviews):
    texts = ["good film", "", ".", "*", "http://localhost:1/ is bad", "dull\0", None, "good " * 999]
    expected = reviews.decision_function(pd.DataFrame({"note": texts}))
    np.testing.assert_allclose(reviews.decision_function(sequence(texts)), expected)
    assert reviews.predict(["good"]).tolist() == [True]


def test_paths_stay_paths(reviews, encoded, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("good", "t.csv"):
        (tmp_path / name).write_text("note,id\nbad film,1\ndull,2\n")
    for X in ("good", ["good"], ["go*"], ["t.csv"]):
        assert reviews.predict(X).tolist() == [False, False]
    for clf, X in (
        (reviews, ["t.csv", "typo.csv"]),
        (reviews, "bad film"),
        (encoded, ["bad film"]),
    ):
        with pytest.raises(streamhs.StorageError, match="does not exist"):
            clf.predict(X)
    with pytest.warns(streamhs.StreamhsWarning, match=r"'t\.csv' is a file"):
        assert reviews.predict(["t.csv", "good film"])[1]
