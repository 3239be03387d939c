"""Reads many small files in one call, so that threads do not queue for the GIL between them."""

import os

import numpy as np
from numba import types

from streamhs.kernels.compiler import kernel
from streamhs.support.types import Array

_ADDRESS = _SIZE = types.uintp
_fopen = types.ExternalFunction("fopen", _ADDRESS(_ADDRESS, _ADDRESS))
_fread = types.ExternalFunction("fread", _SIZE(_ADDRESS, _SIZE, _SIZE, _ADDRESS))
_fclose = types.ExternalFunction("fclose", types.intc(_ADDRESS))


def read_files(paths: list[str], bodies: Array, tail_bytes: int) -> Array:
    """Fill a row of `bodies` from each file, and return the `tail_bytes` that follow in each.

    It stops before the first file that cannot be read or has another length. The caller finds why.
    """
    strings = np.array([b"rb\0", *(os.fsencode(path) + b"\0" for path in paths)])
    # There is room for one byte more, which only a file that is too long can fill.
    tails = np.empty((len(paths), tail_bytes + 1), np.uint8)
    count = _read_files(strings.view(np.uint8).reshape(len(strings), -1), bodies, tails)
    return tails[:count, :-1]


@kernel
def _read_files(strings: Array, bodies: Array, tails: Array) -> int:
    mode, paths = strings[0], strings[1:]
    for k in range(len(paths)):
        file = _fopen(paths[k].ctypes.data, mode.ctypes.data)
        if not file:
            return k
        in_body = _fread(bodies[k].ctypes.data, 1, bodies.shape[1], file)
        in_tail = _fread(tails[k].ctypes.data, 1, tails.shape[1], file)
        _fclose(file)
        if in_body != bodies.shape[1] or in_tail != tails.shape[1] - 1:
            return k
    return len(paths)
