"""What `streamhs info` tells of some data."""

from dataclasses import dataclass
from typing import Any

from streamhs.data.block import Block
from streamhs.data.opening import Request
from streamhs.data.zarr_source import ZarrSource
from streamhs.engine.job import Job
from streamhs.engine.jobs import require_finite
from streamhs.engine.reading import read_labels, reading


def describe(
    request: Request, check: bool, memory: str | int, n_jobs: int | None
) -> dict[str, Any]:
    """Shape, layout and labels. With `check`, every chunk is verified and every value read."""
    with reading(request, memory, n_jobs, labels=None) as passes:
        dataset, source = passes.dataset, passes.dataset.features
        counts = read_labels(passes).counts() if dataset.labels else {}
        if check:
            passes.run(_Verify(), "checking")
        return {
            "rows": dataset.n_rows,
            "features": dataset.n_features,
            "dtype": source.dtype.name,
            "bytes": dataset.n_rows * dataset.n_features * source.dtype.itemsize,
            **(source.layout() if isinstance(source, ZarrSource) else {}),
            "format_version": dataset.attributes.get("format_version"),
            "feature_names": dataset.schema.feature_names,
            "label_name": dataset.schema.label_name,
            "labels": [{"label": label, "rows": rows} for label, rows in counts.items()],
            "dropped_rows": dataset.attributes.get("source_rows", dataset.n_rows) - dataset.n_rows,
            "planted": dataset.attributes.get("planted"),
            "checked": check,
        }


@dataclass(frozen=True)
class _Verify(Job[int]):
    """The pass checks the chunks, and this the values."""

    def map(self, block: Block) -> int:
        require_finite(block)
        return block.n_rows

    def combine(self, earlier: int, later: int) -> int:
        return earlier + later
