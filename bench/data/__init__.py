"""The data that benchmarks of accuracy share."""
