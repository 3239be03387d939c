import json
import sys

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from sparse_rows import documents

import streamhs

pytestmark = pytest.mark.filterwarnings("ignore:.*zarr", "ignore:Consolidated")
GENES = [f"gene{j}" for j in range(1200)]


def convex():
    return streamhs.HalfspaceClassifier("convex", alpha=1e-2)


@pytest.fixture
def cells():
    X, codes, _ = documents(300, 1200, classes=3)
    kinds = pd.Categorical(np.array(["B", "NK", "T"])[codes], ["unused", "T", "NK", "B"])
    obs = pd.DataFrame({"kind": kinds, "sick": pd.array(codes == 0, "boolean"), "w": codes + 1.0})
    obs.index = obs.index.astype(str)
    return anndata.AnnData(X, obs, pd.DataFrame(index=GENES), obsm={"pca": X[:, -5:].toarray()})


def written(cells, path, version=3):
    with anndata.settings.override(zarr_write_format=version, allow_write_nullable_strings=True):
        cells.write_zarr(path)
    return path


@pytest.mark.parametrize(("version", "is_dense"), [(2, False), (3, False), (3, True)])
def test_it_is_read_in_place(version, is_dense, cells, tmp_path):
    cells.X = cells.X.toarray() if is_dense else cells.X
    path = written(cells, tmp_path / "cells.zarr", version)
    fitted = convex().fit(streamhs.source(path, label="kind", weight="w"))
    expected = convex().fit(cells.X, cells.obs["kind"], cells.obs["w"])
    np.testing.assert_array_equal(fitted.coef_, expected.coef_)
    assert (list(fitted.classes_), list(fitted.feature_names_in_)) == (["B", "NK", "T"], GENES)
    assert fitted.score(path) == expected.score(cells.X, cells.obs["kind"])


def test_genes_are_matched_by_name_and_other_matrices_can_be_chosen(cells, tmp_path):
    path = written(cells, tmp_path / "cells.zarr")
    fitted = convex().fit(streamhs.source(path, label="sick"))
    turned = written(cells[:, ::-1].copy(), tmp_path / "turned.zarr")
    np.testing.assert_allclose(*map(fitted.decision_function, (turned, path)), atol=1e-5)
    assert convex().fit(streamhs.source(path, label="kind", x_name="obsm/pca")).coef_.shape == (
        3,
        5,
    )


def test_it_can_be_rewritten_as_a_fast_store(cells, tmp_path, command):
    written(cells, tmp_path / "cells.zarr")
    facts = json.loads(command("ingest cells.zarr --label kind -o fast.zarr --json")[1])
    assert (facts["layout"], facts["label_name"], facts["mapped"]) == ("sparse", "kind", True)
    assert [entry["label"] for entry in facts["labels"]] == ["B", "NK", "T"]


def test_mistakes_get_their_remedy(cells, tmp_path):
    cells.obs.loc["7", "kind"] = None
    cells.layers["by_column"] = cells.X.tocsc()
    path = written(cells, tmp_path / "cells.zarr")
    for options, message in [
        ({}, "name the label .* with --label .*kind.*sick"),
        ({"label": "type"}, "'type' is not in obs"),
        ({"label": "kind"}, r"\[7\] is missing"),
        ({"label": "sick", "x_name": "layers/by_column"}, r"\(CSC\).*tocsr\(\)"),
    ]:
        with pytest.raises(streamhs.InputError, match=message):
            convex().fit(streamhs.source(path, **options))


def as_file(cells, path, **options):
    with anndata.settings.override(allow_write_nullable_strings=True):
        cells.write_h5ad(path, **options)
    return path


@pytest.mark.parametrize("save", [written, as_file])
def test_a_model_remembers_its_matrix(save, cells, tmp_path, command):
    cells.layers["counts"] = 50 * cells.X
    path = save(cells, tmp_path / "cells")
    fitted = convex().fit(streamhs.source(path, label="sick", x_name="layers/counts"))
    fitted.save(tmp_path / "m.json")
    assert command("predict m.json cells -o p.csv --id _index --keep kind")[0] == 0
    found = pd.read_csv(tmp_path / "p.csv", dtype={"_index": str})
    np.testing.assert_allclose(found.score, fitted.decision_function(50 * cells.X), atol=1e-4)
    assert (list(found["_index"]), list(found.kind)) == (
        list(cells.obs_names),
        list(cells.obs.kind),
    )
    del cells.layers["counts"]
    for data in (streamhs.source(path, x_name="X"), save(cells, tmp_path / "no layer")):
        with pytest.warns(streamhs.StreamhsWarning, match="AnnData's X, .* layers/counts"):
            scores = fitted.decision_function(data)
        np.testing.assert_allclose(scores, fitted.decision_function(cells.X), atol=1e-4)


@pytest.mark.filterwarnings("error::streamhs.StreamhsWarning")
@pytest.mark.parametrize("save", [written, as_file])
def test_nullable_numbers_are_weights(save, cells, tmp_path):
    cells.obs["w"] = cells.obs["w"].astype("Int64")
    streamhs.ingest(save(cells, tmp_path / "a"), tmp_path / "a.zarr", label="sick", weight="w")
    assert zarr.open_array(tmp_path / "a.zarr/weight", mode="r")[:].tolist() == list(cells.obs.w)
    cells.obs.loc["7", "w"] = None
    with pytest.raises(streamhs.InputError, match=r"7.* (missing|nan|NaN)"):
        streamhs.ingest(save(cells, tmp_path / "b"), tmp_path / "b.zarr", label="sick", weight="w")


@pytest.mark.parametrize("layout", ["tocsr", "tocsc", "toarray"])
def test_h5ad_files_are_streamed_into_a_store(layout, cells, tmp_path, rows_of):
    expected, kinds = cells.X.toarray(), cells.obs.kind.tolist()
    cells.obs.loc["7", "kind"] = None
    turned = as_file(cells[:, ::-1].copy(), tmp_path / "2.h5ad")
    cells.X = getattr(cells.X, layout)()
    paths = [as_file(cells, tmp_path / "1.h5ad", compression="gzip"), turned]
    with pytest.raises(streamhs.InputError, match=r"1\.h5ad, row 7: the label is missing"):
        streamhs.ingest(paths, tmp_path / "s.zarr", label="kind")
    options = {"label": "kind", "missing": "drop", "drop": "gene0", "memory": "32MB"}
    streamhs.ingest(paths, tmp_path / "s.zarr", **options)
    streamhs.ingest(turned, tmp_path / "s.zarr", append=True, **options)
    X, y = rows_of(tmp_path / "s.zarr")
    np.testing.assert_allclose(X, np.tile(np.delete(expected, 7, axis=0)[:, 1:], (3, 1)), 1e-6)
    assert list(y) == (kinds[:7] + kinds[8:]) * 3
    store = zarr.open_group(tmp_path / "s.zarr", mode="r")
    assert (store.attrs["feature_names"], store["row"][-1]) == (GENES[1:], 899)
    assert isinstance(store["X"], zarr.Array) == (layout == "toarray")


def test_a_panel_of_fewer_genes(cells, tmp_path):
    fitted = convex().fit(streamhs.source(as_file(cells, tmp_path / "all.h5ad"), label="kind"))
    panel = as_file(cells[:, 200:].copy(), tmp_path / "panel.h5ad")
    with pytest.warns(streamhs.StreamhsWarning, match="lacks 200 of the model's 1,200 columns"):
        scores = fitted.decision_function(streamhs.source(panel, missing="mean"))
    filled = cells.X.toarray()
    filled[:, :200] = filled[:, :200].mean(axis=0)
    np.testing.assert_allclose(scores, fitted.decision_function(filled), atol=1e-4)


def test_hdf5_files_that_cannot_be_read(cells, tmp_path, monkeypatch):
    path = as_file(cells, tmp_path / "cells.h5ad")
    (tmp_path / "short.h5ad").write_bytes(path.read_bytes()[:5000])
    h5py.File(tmp_path / "other.h5", "w").close()
    for name, message in (("short.h5ad", "cut short"), ("other.h5", "not one that AnnData")):
        with pytest.raises(streamhs.StreamhsError, match=message):
            streamhs.ingest(tmp_path / name, tmp_path / "s.zarr", label="kind")
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(streamhs.InputError, match="its h5ad extra"):
        streamhs.ingest(path, tmp_path / "s.zarr", label="kind")


def test_categories_as_anndata_0_7_wrote_them(cells, tmp_path, rows_of):
    with h5py.File(as_file(cells, tmp_path / "old.h5ad"), "a") as file:
        file.move("obs/kind/categories", "obs/__categories/kind")
        file.move("obs/kind/codes", "codes")
        del file["obs/kind"]
        file.move("codes", "obs/kind")
        file["obs/kind"].attrs["categories"] = file["obs/__categories/kind"].ref
    assert list(rows_of(streamhs.source(tmp_path / "old.h5ad", label="kind"))[1]) == list(
        cells.obs.kind
    )
