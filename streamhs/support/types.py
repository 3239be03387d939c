"""Short names for types."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
TEXT = np.dtypes.StringDType()
