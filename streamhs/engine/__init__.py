"""Runs passes: blocks go through a job, and dask reduces the results."""
