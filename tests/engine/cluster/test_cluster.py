import logging
import signal
import threading
from contextlib import contextmanager

import dask
import dask.array as da
import dask.dataframe as dd
import distributed
import numpy as np
import pandas as pd
import pytest
import zarr

import streamhs
from streamhs.data.pipeline import Pipeline
from streamhs.engine.cluster.admission import Admission
from streamhs.engine.cluster.connection import connected
from streamhs.inputs.opening import Request
from streamhs.model.file import save_model
from streamhs.support.events import watched_by
from streamhs.workflows.predict import predict_array


@pytest.fixture(scope="module")
def arrays(stores):
    group = zarr.open_group(stores["narrow"], mode="r")
    return group["X"][...], group["y"][...]


@contextmanager
def before_pass_two(action):
    @contextmanager
    def watcher(title, _):
        if title.startswith("Pass 2"):
            action()
        yield lambda _: None

    with watched_by(watcher):
        yield


def test_predict_and_score_run_on_the_workers(stores, arrays, expected, task_names, tmp_path):
    save_model(expected, tmp_path / "model.json")
    classifier = streamhs.load(tmp_path / "model.json")
    scores, accuracy = classifier.decision_function(arrays[0]), classifier.score(*arrays)
    assert not task_names()
    np.testing.assert_array_equal(classifier.decision_function(stores["narrow"]), scores)
    assert "read" in task_names()
    assert classifier.score(stores["narrow"]) == accuracy


def test_data_in_memory_stays_here(arrays, fit, expected, same_bits, task_names, caplog):
    with caplog.at_level(logging.INFO, "streamhs"):
        same_bits(fit(*arrays), expected)
    assert "not on the cluster" in caplog.text
    assert not task_names()


@pytest.mark.filterwarnings("ignore:Sending large graph")
@pytest.mark.parametrize("kind", ["array", "persisted array", "frame", "persisted frame"])
def test_dask_collections(kind, arrays, fit, same_bits, client):
    X, y = (values[:40_000] for values in arrays)
    if "array" in kind:
        lazy = da.from_array(X, (9000, 5)) * 1, da.from_array(y, 17_000)
    else:
        frame = dd.from_pandas(pd.DataFrame(X).assign(label=y), npartitions=3)
        frame = frame.persist() if "persisted" in kind else frame
        lazy = frame.drop(columns="label"), frame["label"]
    lazy = dask.persist(*lazy) if kind == "persisted array" else lazy
    model = fit(*lazy)
    same_bits(model, fit(X, y))
    scores = [predict_array(model, Request(data), np.ravel, "32MB", 1) for data in (lazy[0], X)]
    np.testing.assert_array_equal(scores[0].compute(), scores[1])


def test_errors_come_back_from_workers_as_they_are(fit, client, tmp_path):
    streamhs.generate(tmp_path / "s.zarr", 30_000, 16, memory="32MB")
    zarr.open_array(tmp_path / "s.zarr/X")[20_000, 3] = np.nan
    with pytest.raises(streamhs.InputError, match=r"X\[20000, 3\] is NaN"):
        fit(tmp_path / "s.zarr")
    (tmp_path / "s.zarr/X/c/2/0").write_bytes(b"short")
    with pytest.raises(streamhs.DamageError, match="X/c/2/0 has 5 bytes"):
        fit(tmp_path / "s.zarr")


def test_workers_that_join_finish_a_pass_whose_workers_all_died(
    stores, fit, expected, same_bits, client
):
    def die_at_the_next_span():
        import os

        from streamhs.data.pipeline import Pipeline

        Pipeline.blocks = lambda *_: os.kill(os.getpid(), signal.SIGKILL)

    first_workers = set(client.nthreads())
    with before_pass_two(lambda: client.run(die_at_the_next_span)):
        same_bits(fit(stores["narrow"]), expected)
    assert not first_workers & set(client.nthreads())


def test_a_worker_with_another_version_is_named(stores, fit, client):
    def set_version(number):
        from streamhs.support import version

        streamhs.__version__ = version.__version__ = number

    odd = max(client.nthreads())
    client.run(set_version, "0.0.1", workers=[odd])
    try:
        with pytest.raises(streamhs.ClusterError, match=f"Worker {odd} has streamhs 0.0.1"):
            fit(stores["narrow"])
        # One that joins in the middle of a pass has been asked nothing, so each task checks too.
        with pytest.raises(streamhs.ClusterError, match=f"Worker {odd} has streamhs 0.0.1"):
            client.submit(Admission([]).guarded, 1, int, workers=[odd]).result()
    finally:
        client.run(set_version, streamhs.__version__)


def test_a_worker_with_another_store_is_named(fit, client):
    url = "memory://each-process-has-its-own.zarr"
    streamhs.generate(url, 100, 3)
    with pytest.raises(streamhs.ClusterError, match=r"Worker tcp://.* does not see the same store"):
        fit(url)
    client.run(streamhs.generate, url, 100, 3, seed=1)
    with pytest.raises(streamhs.ClusterError, match=r"same store \(its chunks differ\)"):
        fit(url)


@pytest.mark.parametrize("at_first", [0, 1])
def test_no_workers_is_a_warning_and_then_an_error(at_first, stores, fit, threaded_cluster):
    with (
        threaded_cluster(n_workers=at_first) as cluster,
        distributed.Client(cluster) as client,
        before_pass_two(lambda: client.retire_workers(list(client.nthreads()))),
        dask.config.set({"streamhs.worker-timeout": "2s"}),
        pytest.warns(streamhs.StreamhsWarning, match=r"no workers. Waiting"),
        pytest.raises(streamhs.ClusterError, match="no workers after 2 s"),
    ):
        fit(stores["narrow"])


def test_an_adaptive_cluster_with_no_workers_gets_some(
    stores, fit, expected, same_bits, threaded_cluster
):
    with threaded_cluster(n_workers=0) as cluster, distributed.Client(cluster):
        cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=100)
        same_bits(fit(stores["narrow"]), expected)
        assert len(cluster.workers) == 1


@contextmanager
def stalling():
    """Gives a function that makes every read in this process hang until the block ends."""
    released = threading.Event()

    def stall(then=lambda: None):
        patch.setattr(Pipeline, "blocks", lambda *_: (then(), released.wait(), 1 / 0))

    with pytest.MonkeyPatch.context() as patch:
        try:
            yield stall
        finally:
            released.set()


def test_a_stalled_pass_is_a_warning_and_then_an_error(stores, fit, threaded_cluster):
    def stall_briefly():
        stall()
        dask.config.set({"streamhs.stall-timeout": "1s"})

    with (
        threaded_cluster(n_workers=1) as cluster,
        distributed.Client(cluster),
        dask.config.set({"streamhs.stall-timeout": "60s"}),
        stalling() as stall,
        before_pass_two(stall_briefly),
        pytest.warns(streamhs.StreamhsWarning, match=r"No task of the pass has finished. Waiting"),
        pytest.raises(streamhs.ClusterError, match=r"after 1 s.*streamhs.stall-timeout"),
    ):
        fit(stores["narrow"])


@pytest.mark.parametrize("when", ["between passes", "mid-pass"])
def test_a_lost_scheduler_keeps_the_checkpoint(
    when, stores, fit, expected, same_bits, threaded_cluster, tmp_path
):
    cluster = threaded_cluster(n_workers=1)

    def lose_scheduler():
        cluster.sync(cluster.scheduler.close)

    fault = lose_scheduler if when == "between passes" else lambda: stall(then=lose_scheduler)
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "2s"}),
        cluster,
        connected(cluster.scheduler_address, None, None),
        stalling() as stall,
        before_pass_two(fault),
        pytest.raises(streamhs.ClusterError, match="scheduler is gone"),
    ):
        fit(stores["narrow"], checkpoint=tmp_path / "fit.checkpoint")
    resumed = fit(stores["narrow"], checkpoint=tmp_path / "fit.checkpoint")
    same_bits(resumed, expected)
    assert resumed.training["passes"] == int(expected.training["passes"]) - 1


@pytest.mark.parametrize("address", ["tcp://127.0.0.1:{}", "tls://127.0.0.1:{}", "odd://127.0.0.1"])
def test_an_address_without_a_scheduler(address, free_port):
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "0.3s"}),
        pytest.raises(streamhs.ClusterError, match="Cannot connect to a dask scheduler at"),
        connected(address.format(free_port), None, None),
    ):
        pass
    with pytest.raises(ValueError, match="No clients found"):
        distributed.Client.current()


def test_tls_through_the_configuration_of_dask(
    stores, fit, expected, same_bits, threaded_cluster, tmp_path
):
    security, prefix = distributed.Security.temporary(), "distributed.comm.tls"
    (tmp_path / "cert.pem").write_text(security.tls_ca_file)
    (tmp_path / "key.pem").write_text(security.tls_client_key)
    settings = {
        f"{prefix}.ca-file": str(tmp_path / "cert.pem"),
        f"{prefix}.client.cert": str(tmp_path / "cert.pem"),
        f"{prefix}.client.key": str(tmp_path / "key.pem"),
    }
    with threaded_cluster(n_workers=1, protocol="tls://", security=security) as cluster:
        with dask.config.set(settings), connected(cluster.scheduler_address, None, None):
            same_bits(fit(stores["narrow"]), expected)
        assert "read" in cluster.scheduler.task_prefixes


@pytest.mark.parametrize("how", ["directly", "on a thread", "after seceding"])
def test_a_fit_inside_a_task_finishes(how, client, stores, fit, expected, same_bits, task_names):
    """Each of the cluster's threads is held by a fit."""

    def task(_):
        from concurrent.futures import ThreadPoolExecutor

        distributed.get_client()
        with dask.config.set({"streamhs.stall-timeout": "30s"}), ThreadPoolExecutor(1) as pool:
            if how == "on a thread":
                return pool.submit(fit, stores["narrow"]).result()
            if how == "after seceding":
                distributed.secede()
            return fit(stores["narrow"])

    for model in client.gather(client.map(task, range(2), pure=False)):
        same_bits(model, expected)
    assert (task_names() != {"task"}) == (how == "after seceding")
