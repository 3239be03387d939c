"""The timed benchmarks. They need a quiet machine."""
