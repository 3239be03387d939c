"""Compiled functions from arrays to sums. They are serial and release the GIL; they do no I/O."""
