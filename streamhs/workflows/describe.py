"""What `streamhs info` tells of some data."""

from typing import Any

from streamhs.data.block import Block
from streamhs.data.zarr.zarr_reader import ZarrReader
from streamhs.engine.job import Job
from streamhs.engine.open_passes import open_passes, read_labels
from streamhs.inputs.opening import Request


def describe(
    request: Request, check: bool, memory: str | int, n_jobs: int | None
) -> dict[str, Any]:
    """Shape, layout and labels. With `check`, every chunk is verified and every value read."""
    with open_passes(request, memory, n_jobs, labels=None) as passes:
        dataset, reader = passes.dataset, passes.dataset.features
        counts = read_labels(passes).counts() if dataset.labels else {}
        if check:
            passes.run(_Verify(), "checking")
        return {
            "rows": dataset.n_rows,
            "features": dataset.n_features,
            "dtype": reader.dtype.name,
            "bytes": dataset.n_rows * dataset.n_features * reader.dtype.itemsize,
            **(reader.layout() if isinstance(reader, ZarrReader) else {}),
            "format_version": dataset.attributes.get("format_version"),
            "feature_names": dataset.schema.feature_names,
            "label_name": dataset.schema.label_name,
            "labels": [{"label": label, "rows": rows} for label, rows in counts.items()],
            "dropped_rows": dataset.attributes.get("source_rows", dataset.n_rows) - dataset.n_rows,
            "planted": dataset.attributes.get("planted"),
            "checked": check,
        }


class _Verify(Job[int]):
    """The pass checks the chunks, and this the values."""

    def map(self, block: Block) -> int:
        block.features.require_finite()
        return block.n_rows
