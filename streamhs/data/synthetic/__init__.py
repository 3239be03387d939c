"""Generated data: normal rows, a planted halfspace, and an adversary's labels."""

from streamhs.support.moved import classes_of

ADVERSARIES = ("random", "margin", "pull", "far", "one-sided", "band", "wedge")

__getattr__ = classes_of("streamhs.data.synthetic.oracle")  # Old pickles look for Oracle here.
