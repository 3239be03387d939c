import functools

import dask
import distributed
import pytest

import streamhs
from streamhs.inputs.opening import Request
from streamhs.solvers.settings import Settings
from streamhs.workflows.train import train

# Under a budget of 32MB, all are several times the working set and have dozens of spans.
SHAPES = {"narrow": (300_000, 12), "wide": (7000, 900), "long": (600_000, 6)}
LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
    "threads_per_worker": 1,
}


@pytest.fixture(scope="session")
def stores(tmp_path_factory):
    paths = {name: tmp_path_factory.mktemp("stores") / f"{name}.zarr" for name in SHAPES}
    for name, path in paths.items():
        streamhs.generate(path, *SHAPES[name], threshold=0.5, memory="32MB")
    return paths


@pytest.fixture(scope="session")
def fit():
    def run(*data, solver="opgd", n_jobs=None, checkpoint=None):
        settings = Settings(solver, memory="32MB", max_passes=5)
        return train(Request(*data), settings, n_jobs, checkpoint)

    return run


@pytest.fixture(scope="session")
def on_one_thread(stores, fit):
    """The model that every other way of running must give. Ask for it before any Client."""
    return functools.cache(lambda shape, solver: fit(stores[shape], solver=solver, n_jobs=1))


@pytest.fixture(scope="session")
def expected(on_one_thread):
    return on_one_thread("narrow", "opgd")


@pytest.fixture(scope="session")
def same_bits():
    def check(model, other):
        assert model.coef.tobytes() == other.coef.tobytes()
        assert (model.intercept, model.calibration) == (other.intercept, other.calibration)
        assert model.training["history"] == other.training["history"]

    return check


@pytest.fixture(scope="session")
def two_workers():
    """A Client of two worker processes, which are started again when they die. It is not active."""
    with (
        # Otherwise a worker that is down again 15 s after a kill is given up for good.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        distributed.LocalCluster(n_workers=2, **LOOPBACK) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(two_workers, expected):
    with distributed.Client(two_workers.scheduler.address) as client:
        client.wait_for_workers(2, timeout=120)
        yield client


@pytest.fixture
def fatal(client, tmp_path):
    """Kills the first worker that calls a method for a fourth time. Tells whether one did."""

    def arm(owner, name, death):
        import contextlib
        import itertools
        import os
        import signal

        method, calls = getattr(owner, name), itertools.count(1)

        def last_call(*arguments, **options):
            if next(calls) == 4:
                with contextlib.suppress(OSError):
                    death.mkdir()
                    os.kill(os.getpid(), signal.SIGKILL)
            return method(*arguments, **options)

        setattr(owner, name, last_call)

    def armed(owner, name):
        client.run(arm, owner, name, tmp_path / "death")
        return (tmp_path / "death").exists

    return armed


@pytest.fixture
def threaded_cluster():
    """Makes a cluster within this process, which starts and stops at once."""
    options = LOOPBACK | {"processes": False, "protocol": "tcp://"}
    return lambda **more: distributed.LocalCluster(**options | more)


@pytest.fixture
def task_names(client):
    """Tells which kinds of task the scheduler has run since the test began."""

    def counts(dask_scheduler):
        prefixes = dask_scheduler.task_prefixes
        return {name: prefix.state_counts["memory"] for name, prefix in prefixes.items()}

    before = client.run_on_scheduler(counts)
    return lambda: {
        name
        for name, count in client.run_on_scheduler(counts).items()
        if count > before.get(name, 0)
    }
