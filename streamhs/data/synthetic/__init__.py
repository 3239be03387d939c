"""Generated data: normal rows, a planted model, and an adversary's labels."""

from streamhs.support.moved import classes_of

ADVERSARIES = ("random", "margin", "pull", "far", "one-sided", "band", "wedge")
CLUSTER_ADVERSARIES = ("random", "uniform", "neighbour", "far")

__getattr__ = classes_of("streamhs.data.synthetic.oracle")  # Old pickles look for Oracle here.
