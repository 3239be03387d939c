"""Benchmarks to run on your own disks and clusters: python -m bench --help."""
