import json

import anndata
import numpy as np
import pandas as pd
import pytest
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
