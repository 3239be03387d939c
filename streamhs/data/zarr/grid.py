"""Where the chunks of a zarr array begin and end, whether or not they are all one size."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, product
from typing import Any


class Grid:
    """An object is what the store holds under one key: a shard, or else a chunk."""

    def __init__(self, array: Any) -> None:
        self._shape: tuple[int, ...] = array.shape
        self._starts: list[Sequence[int]]
        try:
            self.chunks: tuple[int, ...] = array.chunks
            """The shape of the largest chunk."""
            self.shards: tuple[int, ...] | None = array.shards
        except NotImplementedError:  # A rectilinear grid, which zarr has from 3.2 on.
            self.is_regular, self.shards = False, None
            self.chunks = tuple(map(max, array.read_chunk_sizes))
            self._starts = [[0, *accumulate(sizes[:-1])] for sizes in array.write_chunk_sizes]
        else:
            self.is_regular = True
            steps = zip(self._shape, self.shards or self.chunks, strict=True)
            self._starts = [range(0, length, step) for length, step in steps]

    @property
    def counts(self) -> tuple[int, ...]:
        """Of the objects along each axis."""
        return tuple(map(len, self._starts))

    def objects(self, start: int = 0, stop: int | None = None) -> Iterator[tuple[int, ...]]:
        """The coordinates of the objects that hold rows start to stop."""
        tops, *others = self._starts
        last = len(tops) if stop is None else bisect_left(tops, stop)
        down = range(bisect_right(tops, start) - 1, last)
        return product(down, *(range(len(starts)) for starts in others))

    def region(self, coords: tuple[int, ...]) -> tuple[slice, ...]:
        """The part of the array that an object holds."""
        axes = zip(coords, self._starts, self._shape, strict=True)
        return tuple(slice(s[i], s[i + 1] if i + 1 < len(s) else n) for i, s, n in axes)
