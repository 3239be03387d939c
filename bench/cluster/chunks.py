"""What the client and the scheduler spend on each chunk of a terabyte, whose rows nobody reads.

The chunks are links to one file. The cost model carries these figures on to larger stores.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import streamhs
from bench.cluster.cases import on_a_network
from bench.cluster.rig import rig_for
from bench.harness import GIB, Options, Record
from streamhs.data.pipeline import Pipeline
from streamhs.data.zarr.store_writer import CHUNK_BYTES
from streamhs.engine.gather import Checksum
from streamhs.engine.open_passes import open_passes
from streamhs.inputs.request import Request

FEATURES, WORKERS = 64, 2
CHUNK_ROWS = CHUNK_BYTES // (4 * FEATURES)


@on_a_network
def run(options: Options) -> Iterator[Record]:
    count = options.size(1e12 / GIB, 100) // CHUNK_BYTES
    with options.scratch() as folder, rig_for(None, WORKERS) as rig:
        _write_links(store := folder / "links.zarr", count)
        facts = {"bytes": count * CHUNK_BYTES, "chunks": 2 * count}
        for work, action in {"listing": _listed, "listing and a pass": _passed}.items():
            yield rig.begin(action, str(store))() | facts | {"work": work}


class _Unread(Pipeline):
    def blocks(self, *_: Any) -> Iterator[Any]:
        return iter(())


def _listed(store: str) -> Record:
    with open_passes(Request(store), "1GB", None):
        return {}


def _passed(store: str) -> Record:
    with open_passes(Request(store), "1GB", None) as passes:
        replace(passes, pipeline=_Unread(passes.dataset)).run(Checksum())
        return {}


def _write_links(store: Path, count: int) -> None:
    streamhs.generate(store, CHUNK_ROWS, FEATURES)
    for array in (store / "X", store / "y"):
        metadata = json.loads((array / "zarr.json").read_text())
        metadata["shape"][0] *= count
        (array / "zarr.json").write_text(json.dumps(metadata))
        for number in range(1, count):
            (array / "c" / str(number)).symlink_to("0")
