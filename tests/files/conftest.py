import itertools
import logging
from dataclasses import dataclass

import numpy as np
import pytest
import zarr
from scipy.sparse import csr_array

from streamhs.files.ingestion import ingest_files
from streamhs.files.options import ReadOptions
from streamhs.model.schema import Schema

ARRAYS = ("X", "y", "row", "weight")


def loaded(node):
    if isinstance(node, zarr.Array):
        return node[:]
    parts = tuple(node[name][:] for name in ("data", "indices", "indptr"))
    return csr_array(parts, shape=node.attrs["shape"])


@dataclass
class Ingested:
    X: np.ndarray
    y: np.ndarray | None
    row: np.ndarray | None
    weight: np.ndarray | None
    attributes: dict

    @property
    def schema(self):
        return Schema.from_json(self.attributes)

    @property
    def labels(self):
        """Each row's label, decoded."""
        names = self.attributes["labels"]
        return self.y.tolist() if names is None else [names[code] for code in self.y]


@pytest.fixture
def write(tmp_path):
    """Write text or bytes to a new file, and give its path."""
    numbers = itertools.count()

    def write(content, name=None):
        path = tmp_path / (name or f"file{next(numbers)}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def ingest(tmp_path, caplog):
    """Ingest files, in blocks as small as they ever are, and load the store."""
    caplog.set_level(logging.INFO, "streamhs")
    numbers = itertools.count()

    def ingest(*sources, like=None, labels=True, label_file=None, memory=32 * 10**6, **options):
        target = tmp_path / f"store{next(numbers)}.zarr"
        ingest_files(
            sources,
            target,
            ReadOptions(labels=label_file, **options),
            memory=memory,
            like=like,
            labels=labels,
        )
        group = zarr.open_group(target, mode="r")
        arrays = [loaded(group[name]) if name in group else None for name in ARRAYS]
        return Ingested(*arrays, dict(group.attrs))

    return ingest


@pytest.fixture
def read(write, ingest):
    """Ingest the content of one file."""
    return lambda content, **arguments: ingest(write(content), **arguments)
