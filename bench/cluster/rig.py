"""A client, a scheduler, one-thread workers and an S3 server, each on a host of its own."""

import asyncio
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from multiprocessing.process import BaseProcess
from typing import Any
from unittest.mock import patch

import dask
import distributed
import psutil
import s3fs  # noqa: F401  (so that no forked process has to import it)

from bench.cluster import bucket
from bench.cluster.cases import Case
from bench.cluster.network import FORK, Host, Network, private_network
from bench.harness import Record
from streamhs.data.zarr.nodes import open_array
from streamhs.engine.cluster.graph import ClusterGraph
from streamhs.engine.cluster.scheduler import Cluster
from streamhs.storage.drivers import is_store
from streamhs.support.events import Watcher, watched_by

PORT = 8786
SETTINGS = {"distributed.worker.profile.enabled": False}
NO_DASHBOARD = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}


@dataclass
class Rig:
    case: Case
    network: Network
    client: Host
    scheduler: tuple[Host, BaseProcess]
    workers: list[tuple[Host, BaseProcess]]
    endpoint: str
    sent: Any
    """The bytes that each host has fetched from the S3 server."""

    def begin_fit(
        self, from_s3: bool = True, watcher: Watcher | None = None, **options: Any
    ) -> Callable[[], tuple[Any, Record]]:
        """Starts a fit. Gives a function that waits for its model and its measures."""
        answers, answer = FORK.Pipe(duplex=False)
        data = self.url if from_s3 else None

        def fit() -> None:
            _prepare(self.endpoint)
            with distributed.Client(f"{self.scheduler[0].address}:{PORT}", timeout=120) as client:
                client.wait_for_workers(len(self.workers), timeout=120)
                if data:
                    client.run(_connect, data)
                    _connect(data)
                before = self._counters()
                with _counting() as counts, watched_by(watcher):
                    model, record = self.case.fitted(data, **options)
                used = {name: value - before[name] for name, value in self._counters().items()}
            answer.send(
                (model, self.case.facts | {"workers": len(self.workers)} | record | used | counts)
            )

        self.network.start(self.client, fit)
        answer.close()
        return answers.recv

    def fit_on_threads(self, **options: Any) -> Record:
        """From S3 too, since rows are sampled and dealt in another way where chunks come whole."""
        answers, answer = FORK.Pipe(duplex=False)

        def fit() -> None:
            _prepare(self.endpoint)
            answer.send(self.case.fitted(self.url, **options)[1])

        self.network.start(self.client, fit)
        answer.close()
        return answers.recv()

    @property
    def url(self) -> str:
        return f"s3://stores/{self.case.store.name}"

    def _counters(self) -> Record:
        def cpu(process: BaseProcess) -> float:
            return sum(psutil.Process(process.pid).cpu_times()[:2])

        return {
            "client_received": self.client.received_bytes(),
            "client_fetched": self.sent[self.client.number],
            "workers_fetched": sum(self.sent[host.number] for host, _ in self.workers),
            "scheduler_cpu": cpu(self.scheduler[1]),
            "workers_cpu": sum(cpu(process) for _, process in self.workers),
        }


@contextmanager
def rig_for(case: Case, n_workers: int, link_rate: float | None = None) -> Iterator[Rig]:
    """`link_rate` limits each worker's link, in bytes a second. Other links have no limit."""
    with private_network() as network:
        client, scheduler, server = (network.new_host() for _ in range(3))
        sent, endpoint = FORK.Array("q", 256), f"http://{server.address}:{bucket.PORT}"
        network.start(server, partial(bucket.serve, case.store.parents[1], server.address, sent))

        def started(host: Host, kind: Any, *arguments: Any, **options: Any) -> Any:
            node = partial(kind, *arguments, host=host.address, **NO_DASHBOARD, **options)
            return host, network.start(host, partial(_run_node, node, endpoint))

        head, workers = started(scheduler, distributed.Scheduler, port=PORT), []
        for host in [network.new_host() for _ in range(n_workers)]:
            if link_rate:
                host.limit(link_rate)
            address = f"{scheduler.address}:{PORT}"
            workers.append(started(host, distributed.Worker, address, nthreads=1, memory_limit=0))
        yield Rig(case, network, client, head, workers, endpoint, sent)


def _prepare(endpoint: str) -> None:
    os.environ |= {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    dask.config.set(SETTINGS)
    logging.disable(logging.CRITICAL)


def _connect(store: str) -> None:
    """A process that has run a fit before has its S3 sessions already."""
    is_store(store)
    open_array(store, "y")


def _run_node(make: Callable[[], Any], endpoint: str) -> None:
    async def run() -> None:
        async with make() as node:
            await node.finished()

    _prepare(endpoint)
    asyncio.run(run())


@contextmanager
def _counting() -> Iterator[Record]:
    """Counts the tasks, and for passes and for waves how many there are and their states' bytes."""
    counts: Any = Counter(dict.fromkeys(["tasks", "sums", "sum_bytes", "waves", "wave_bytes"], 0))
    reduce, step, computed = Cluster.reduce, Cluster.step, Cluster._computed

    def counted_reduce(cluster: Cluster, work: Any, *others: Any) -> Any:
        counts.update(sums=1, sum_bytes=work.job.footprint(work.block_rows).result)
        return reduce(cluster, work, *others)

    def counted_step(cluster: Cluster, work: Any, waves: Any, *others: Any) -> Any:
        size = work.job.footprint(work.block_rows).result
        counts.update(waves=len(waves), wave_bytes=len(waves) * size)
        return step(cluster, work, waves, *others)

    def counted_graph(cluster: Cluster, graph: ClusterGraph, *others: Any) -> Any:
        counts.update(tasks=len(graph.tasks))
        return computed(cluster, graph, *others)

    with patch.multiple(Cluster, reduce=counted_reduce, step=counted_step, _computed=counted_graph):
        yield counts
