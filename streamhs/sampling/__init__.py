"""Samples that stand for all the rows: the pilot, held-out rows and whitening."""
