"""From users' files and frames to batches of features, and from those to a store."""

from streamhs.files.ingestion import ingest_files
from streamhs.files.options import ReadOptions

__all__ = ["ReadOptions", "ingest_files"]
