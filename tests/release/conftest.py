import pytest

import streamhs

pytest.register_assert_rewrite("release.pins")


@pytest.fixture(scope="session")
def planted_store(tmp_path_factory):
    """Normal rows, enough of them for every part of the certificate."""
    store = tmp_path_factory.mktemp("release") / "planted.zarr"
    streamhs.generate(store, 3000, 3)
    return store


@pytest.fixture(scope="session")
def planted_fit(planted_store):
    return streamhs.HalfspaceClassifier().fit(planted_store)


@pytest.fixture(scope="session")
def planted_model(planted_store, planted_fit):
    path = planted_store.with_name("model.json")
    planted_fit.save(path)
    return path
