"""Stores that a cluster's workers write, each into the client's draft. The client commits it."""
