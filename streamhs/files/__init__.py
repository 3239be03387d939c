"""From users' CSV, Parquet, LIBSVM, ARFF and .npy files to a store."""

from streamhs.files.conversion import ingest_files
from streamhs.files.options import ReadOptions

__all__ = ["ReadOptions", "ingest_files"]
