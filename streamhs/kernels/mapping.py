"""The loops of a feature map. Each writes some columns of `out`, in that array's precision."""

import numpy as np

from streamhs.kernels.compiler import kernel
from streamhs.support.types import Array

# A bump is never below e to this power. Far smaller floats are subnormal, and slow to multiply.
LOWEST_EXPONENT = -40.0


@kernel
def write_ramps(X: Array, columns: Array, starts: Array, ends: Array, out: Array, at: int) -> None:
    """clip((x[column] − start) / (end − start), 0, 1), from column `at` on. X is float64."""
    slopes, values = 1 / (ends - starts), np.empty(len(columns))
    for i in range(len(X)):
        row, heights = X[i], out[i, at:]
        for j in range(len(columns)):  # Gathering first lets the arithmetic vectorise.
            values[j] = row[np.uint64(columns[j])]
        for j in range(len(columns)):
            heights[j] = min(max((values[j] - starts[j]) * slopes[j], 0.0), 1.0)


@kernel
def write_products(factors: Array, members: Array, out: Array, at: int) -> None:
    """The product of the three factors that each line of `members` names."""
    for i in range(len(factors)):
        row, products = factors[i], out[i, at:]
        for j in range(len(members)):
            products[j] = row[members[j, 0]] * row[members[j, 1]] * row[members[j, 2]]


@kernel
def to_exponents(dots: Array, points: Array, centre_lengths: Array, sharpness: Array) -> None:
    """Turn each point·centre into −sharpness·‖point − centre‖², in place."""
    lowest = dots.dtype.type(LOWEST_EXPONENT)
    for i in range(len(dots)):
        row, length = dots[i], dots.dtype.type(0)
        for value in points[i]:
            length += value * value
        for j in range(len(row)):
            row[j] = max(sharpness[j] * (row[j] + row[j] - length - centre_lengths[j]), lowest)


@kernel
def merged_rows(
    starts: Array, indices: Array, values: Array, is_kept: Array, dense: Array, places: Array
) -> tuple[Array, Array, Array]:
    """CSR rows: the entries of the kept columns, and then the non-zeros of `dense` at `places`."""
    size = np.count_nonzero(dense)
    for column in indices:
        size += is_kept[column]
    new_starts, new_indices = np.zeros(len(starts), np.int64), np.empty(size, np.int32)
    new_values, end = np.empty(size, dense.dtype), 0
    for i in range(len(dense)):
        for entry in range(starts[i], starts[i + 1]):
            if is_kept[indices[entry]]:
                new_indices[end], new_values[end] = indices[entry], values[entry]
                end += 1
        for j in range(len(places)):
            if dense[i, j]:
                new_indices[end], new_values[end] = places[j], dense[i, j]
                end += 1
        new_starts[i + 1] = end
    return new_starts, new_indices, new_values
