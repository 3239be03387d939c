"""Passes on dask.distributed, which is imported only when a cluster is used."""
