"""What a fit produces: coefficients, classes and probabilities, and the file that holds them."""

from streamhs.support.moved import classes_of

__getattr__ = classes_of("streamhs.model.fitted")  # Old pickles look for Model here.
