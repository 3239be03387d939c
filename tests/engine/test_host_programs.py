"""streamhs within a program that forks, or fits in several threads."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import dask.array
import distributed
import numpy as np
import pytest
from numba.core.compiler_lock import global_compiler_lock
from threadpoolctl import threadpool_info, threadpool_limits

import streamhs
from streamhs.engine.blas import one_blas_thread

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork")


def in_a_forked_child(work):
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(work()))
    child.start()
    sender.close()
    try:
        assert receiver.poll(120), "the child hangs"
        return receiver.recv()
    finally:
        child.kill()
        child.join()


@contextmanager
def held_by_another_thread(resource):
    with ThreadPoolExecutor(1) as other:
        other.submit(resource.__enter__).result()
        yield
        other.submit(resource.__exit__, None, None, None).result()


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def fit_and_predict(X, y=None):
    classifier = streamhs.HalfspaceClassifier("opgd", memory="32MB", n_jobs=2, max_passes=2)
    return np.asarray(classifier.fit(X, y).decision_function(X)).tobytes()


@pytest.mark.parametrize("kind", ["array", "dask array", "store", "bucket", "web"])
def test_a_forked_child_fits_and_predicts(kind, our_store, request):
    X, y, _ = streamhs.Oracle(features=16).sample(30_000)
    if kind == "bucket":
        data = [f"{request.getfixturevalue('bucket')}/s.zarr"]
        streamhs.generate(*data, 30_000, 16, memory="32MB")
    elif kind in ("store", "web"):
        store = our_store(compression="zstd")
        data = [store if kind == "store" else f"{request.getfixturevalue('site').url}/{store.name}"]
    else:
        data = [X if kind == "array" else dask.array.from_array(X, (10_000, 16)), y]
    expected = fit_and_predict(*data)
    assert in_a_forked_child(lambda: fit_and_predict(*data)) == expected


def test_a_forked_child_does_not_wait_for_its_parents_client(our_store):
    store = our_store()
    expected = fit_and_predict(store)
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with (
        distributed.LocalCluster(
            n_workers=0, processes=False, scheduler_kwargs={"dashboard": False}, **loopback
        ) as cluster,
        distributed.Client(cluster),
    ):
        assert in_a_forked_child(lambda: fit_and_predict(store)) == expected


def test_a_child_forked_during_another_threads_fit_gets_blas_back():
    with threadpool_limits(2, "blas"), held_by_another_thread(one_blas_thread):
        assert blas_threads() == {1}
        assert in_a_forked_child(blas_threads) == {2}


def test_a_child_forked_during_compilation_can_compile():
    compiling = threading.Event()

    def compile_for_a_while():
        with global_compiler_lock:
            compiling.set()
            threading.Event().wait(0.3)

    threading.Thread(target=compile_for_a_while).start()
    compiling.wait()
    assert in_a_forked_child(global_compiler_lock(lambda: "compiled")) == "compiled"


def test_blas_is_restored_by_a_thread_that_did_not_limit_it():
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as first:
        first.submit(one_blas_thread.__enter__).result()
        with one_blas_thread:
            first.submit(one_blas_thread.__exit__).result()
            assert blas_threads() == {1}
        assert blas_threads() == {2}


def test_concurrent_fits_leave_blas_as_they_found_it(table):
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: fit_and_predict(*table), range(4)))) == 1
        assert blas_threads() == {2}
