"""What `streamhs info` tells of some data."""

from typing import Any

from streamhs.data.block import Block
from streamhs.data.sparse_reader import SparseReader
from streamhs.engine.job import Job
from streamhs.engine.open_passes import open_passes, read_labels
from streamhs.inputs.request import Request


def describe(
    request: Request, check: bool, memory: str | int, n_jobs: int | None
) -> dict[str, Any]:
    """Shape, layout and labels. With `check`, every chunk is verified and every value read."""
    with open_passes(request, memory, n_jobs, labels=None, make_dense=lambda _: False) as passes:
        dataset, reader = passes.dataset, passes.dataset.features
        counts = read_labels(passes).counts() if dataset.labels else {}
        if check:
            passes.run(_Verify(), "checking")
        n_values = reader.n_values if isinstance(reader, SparseReader) else None
        n_bytes = dataset.n_rows * dataset.n_features * reader.dtype.itemsize
        if n_values is not None:
            n_bytes = n_values * (reader.dtype.itemsize + 4) + 8 * (dataset.n_rows + 1)
        return {
            "rows": dataset.n_rows,
            "features": dataset.n_features,
            "dtype": reader.dtype.name,
            "bytes": n_bytes,
            **reader.layout(),
            "format_version": dataset.attributes.get("format_version"),
            "feature_names": dataset.schema.feature_names,
            "label_name": dataset.schema.label_name,
            "labels": [{"label": label, "rows": rows} for label, rows in counts.items()],
            "dropped_rows": dataset.attributes.get("source_rows", dataset.n_rows) - dataset.n_rows,
            "planted": dataset.attributes.get("planted"),
            "checked": check,
            "layout": "dense" if n_values is None else "sparse",
            "stored_values": n_values,
            **({"stores": len(reader.parts)} if len(reader.parts) > 1 else {}),
            "kept": list(dataset.kept),
            "roles": dict(dataset.schema.roles),
        }


class _Verify(Job[int]):
    """The pass checks the chunks, and this the values."""

    def map(self, block: Block) -> int:
        block.features.require_finite()
        return block.n_rows
