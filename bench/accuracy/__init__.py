"""The benchmarks of accuracy. Nothing here is timed."""
