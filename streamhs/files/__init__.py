"""From users' files and frames to a store, or to features in memory."""

from streamhs.files.conversion import convert_frame, ingest_files
from streamhs.files.options import ReadOptions

__all__ = ["ReadOptions", "convert_frame", "ingest_files"]
