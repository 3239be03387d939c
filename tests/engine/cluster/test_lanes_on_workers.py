"""Workers take the steps for many classes and for sparse rows, and no mishap changes a bit."""

import dask.array as da
import numpy as np
import pytest
import zarr
from sparse_rows import documents, write_store

import streamhs
from streamhs.engine.cluster.scheduler import Cluster
from streamhs.inputs.opening import Request
from streamhs.solvers.default.step import Step
from streamhs.solvers.settings import Settings
from streamhs.workflows.train import train

pytestmark = pytest.mark.filterwarnings("ignore::streamhs.StreamhsWarning")
both_shapes = pytest.mark.parametrize("shape", ["classes", "sparse"])


def fitted(*data, solver="auto", n_jobs=None, checkpoint=None):
    settings = Settings(solver, memory="32MB", max_passes=2, lanes=5 if solver == "auto" else None)
    return train(Request(*data), settings, n_jobs, checkpoint)


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """Each shape's store, and the model that one thread gives."""
    folder = tmp_path_factory.mktemp("lanes")
    streamhs.generate(folder / "classes.zarr", 30_000, 96, classes=60, memory="32MB")
    write_store(folder / "sparse.zarr", *documents(70_000, 8192, flipped=0.1)[:2])
    stores = {shape: folder / f"{shape}.zarr" for shape in ("classes", "sparse")}
    return {shape: (store, fitted(store, n_jobs=1)) for shape, store in stores.items()}


def assert_same(model, other):
    assert model.coef.tobytes() == other.coef.tobytes()
    assert np.array_equal(model.intercept, other.intercept)
    assert model.training["history"] == other.training["history"]


@both_shapes
def test_workers_step_and_merge_and_one_may_die_in_a_wave(shape, cases, task_names, fatal):
    (store, expected), has_died = cases[shape], fatal(Step, "map_lane")
    assert_same(fitted(store), expected)
    assert has_died()
    assert "merge" in task_names()


@both_shapes
def test_threads_finish_what_workers_began(shape, cases, two_workers, tmp_path, monkeypatch):
    (store, expected), step, calls = cases[shape], Cluster.step, []

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return step(*arguments)

    monkeypatch.setattr(Cluster, "step", interrupted)
    with two_workers.as_current(), pytest.raises(KeyboardInterrupt):
        fitted(store, checkpoint=tmp_path / "fit.checkpoint")
    resumed = fitted(store, n_jobs=2, checkpoint=tmp_path / "fit.checkpoint")
    assert_same(resumed, expected)
    assert resumed.training["passes"] < expected.training["passes"] - 0.4


def test_a_dask_array_of_many_classes(cases, two_workers):
    group = zarr.open_group(cases["classes"][0], mode="r")
    lazy = da.from_zarr(group["X"]), group["y"][...]
    expected = fitted(*lazy, n_jobs=2)
    with two_workers.as_current():
        assert_same(fitted(*lazy), expected)


def test_the_convex_solver_on_many_classes(cases, two_workers):
    expected = fitted(cases["classes"][0], solver="convex", n_jobs=1)
    with two_workers.as_current():
        assert_same(fitted(cases["classes"][0], solver="convex"), expected)
