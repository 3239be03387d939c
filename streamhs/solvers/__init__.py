"""Solvers are short loops over passes. They never see storage or dask."""
