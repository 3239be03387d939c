"""A client, a scheduler, one-thread workers and an S3 server, each on a host of its own."""

import asyncio
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, partialmethod
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any
from unittest.mock import patch

import dask
import distributed
import psutil
import s3fs  # noqa: F401  (so that no forked process has to import it)

from bench.cluster import bucket
from bench.cluster.network import FORK, Host, Network, private_network
from bench.harness import Record
from streamhs.data.zarr.nodes import open_array
from streamhs.engine.cluster.graph import ClusterGraph
from streamhs.engine.cluster.scheduler import Cluster
from streamhs.storage.drivers import is_store

PORT = 8786
SETTINGS = {"distributed.worker.profile.enabled": False}
# Dozens of workers that wait for slow links would spend a core on watching their own clocks.
IDLING = {f"distributed.admin.{name}.interval": "2s" for name in ("tick", "system-monitor")}
NO_DASHBOARD = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}


@dataclass
class Rig:
    network: Network
    client: Host
    scheduler: tuple[Host, BaseProcess]
    workers: list[tuple[Host, BaseProcess]]
    endpoint: str
    sent: Any
    """The bytes that each host has fetched from the S3 server."""

    def begin(self, action: Callable[[str], Record], store: str) -> Callable[[], Record]:
        """Starts an action on the client. Gives a function that waits for its record."""
        answers, answer = FORK.Pipe(duplex=False)

        def run() -> None:
            _prepare(self.endpoint)
            answer.send(self._measured(action, store) if self.workers else action(store))

        self.network.start(self.client, run)
        answer.close()
        return answers.recv

    def _measured(self, action: Callable[[str], Record], store: str) -> Record:
        with distributed.Client(f"{self.scheduler[0].address}:{PORT}", timeout=120) as client:
            client.wait_for_workers(len(self.workers), timeout=120)
            client.run(_connect, store)
            _connect(store)
            received = self.client.received_bytes()
            with self._staging() as stages, self._counting() as used:
                record = action(store)
            used["client_received"] = self.client.received_bytes() - received
        return record | used | {"workers": len(self.workers), "stages": stages}

    @contextmanager
    def _counting(self) -> Iterator[Record]:
        def cpu(process: BaseProcess) -> float:
            return sum(psutil.Process(process.pid).cpu_times()[:2])

        def counters() -> Record:
            return {
                "seconds": time.perf_counter(),
                "client_cpu": time.process_time(),
                "scheduler_cpu": cpu(self.scheduler[1]),
                "workers_cpu": sum(cpu(process) for _, process in self.workers),
                "workers_fetched": sum(self.sent[host.number] for host, _ in self.workers),
            }

        before, used = counters(), {}
        yield used
        used |= {name: round(value - before[name], 3) for name, value in counters().items()}

    @contextmanager
    def _staging(self) -> Iterator[list[Record]]:
        """A record of each graph: a pass, part of one, or some waves."""
        stages: list[Record] = []
        reduce, step, computed, tasks = Cluster.reduce, Cluster.step, Cluster._computed, [0]

        def staged(cluster: Cluster, method: Any, work: Any, parts: Any, *others: Any) -> Any:
            with self._counting() as used:
                result = method(cluster, work, parts, *others)
            stages.append(
                {name: used[name] for name in ("seconds", "workers_cpu", "workers_fetched")}
                | {"job": type(work.job).__name__, "tasks": tasks[0]}
                | {"waves" if method is step else "spans": len(parts)}
                | {"state": work.job.footprint(work.block_rows).result}
            )
            return result

        def counted(cluster: Cluster, graph: ClusterGraph, *others: Any) -> Any:
            tasks[0] = len(graph.tasks)
            return computed(cluster, graph, *others)

        methods = {"reduce": partialmethod(staged, reduce), "step": partialmethod(staged, step)}
        with patch.multiple(Cluster, _computed=counted, **methods):
            yield stages


@contextmanager
def rig_for(folder: Path | None, n_workers: int, link_rate: float | None = None) -> Iterator[Rig]:
    """The S3 server has `folder` as a bucket. `link_rate` limits each worker, in bytes a second."""
    with private_network() as network, dask.config.set(IDLING if link_rate else {}):
        client, scheduler, server = (network.new_host() for _ in range(3))
        sent, endpoint = FORK.Array("q", 256), f"http://{server.address}:{bucket.PORT}"
        if folder:
            network.start(server, partial(bucket.serve, folder, server.address, sent))

        def started(host: Host, kind: Any, *arguments: Any, **options: Any) -> Any:
            node = partial(kind, *arguments, host=host.address, **NO_DASHBOARD, **options)
            return host, network.start(host, partial(_run_node, node, endpoint))

        head, workers = started(scheduler, distributed.Scheduler, port=PORT), []
        for host in [network.new_host() for _ in range(n_workers)]:
            if link_rate:
                host.limit(link_rate)
            address = f"{scheduler.address}:{PORT}"
            workers.append(started(host, distributed.Worker, address, nthreads=1, memory_limit=0))
        yield Rig(network, client, head, workers, endpoint, sent)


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
