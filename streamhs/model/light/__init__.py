"""Scores rows with NumPy alone. The product does so for a few rows, and `export` ships the code."""
