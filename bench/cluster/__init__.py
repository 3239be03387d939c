"""Fits on a cluster whose hosts are network namespaces. Each module is one benchmark."""
