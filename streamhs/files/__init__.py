"""From users' files and frames to batches of features, and from those to a store."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamhs.files.options import ReadOptions

if TYPE_CHECKING:
    from streamhs.files.ingestion import ingest_files

__all__ = ["ReadOptions", "ingest_files"]


def __getattr__(name: str) -> Any:
    """Writing a store imports zarr and Numba, which a prediction from a file does without."""
    if name != "ingest_files":
        raise AttributeError(name)
    return import_module("streamhs.files.ingestion").ingest_files
