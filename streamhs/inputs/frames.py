"""A frame of plain numbers is read in place. Any other is converted, as a file is."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from streamhs.files.options import ReadOptions
from streamhs.inputs.in_memory import column_names, holds_only_numbers, is_frame
from streamhs.model.schema import Schema
from streamhs.support.errors import InputError

if TYPE_CHECKING:
    from streamhs.files.formats.frames import FrameTable


def frame_to_convert(
    X: Any, options: ReadOptions, like: Schema | None, memory: int
) -> "FrameTable | None":
    """X as a table, if it is a frame with options, with vectors or with columns to encode."""
    if not is_frame(X):
        return None
    is_encoded = like.encoder if like else options.encodings and not holds_only_numbers(X)
    is_asked = is_encoded or options.kept or options.weight is not None
    is_asked = is_asked or options.beside(like).are_for_tables
    if not is_asked and (_has_features(X, like) or holds_only_numbers(X)):
        return None
    from streamhs.files.formats.frames import FrameTable

    table = FrameTable(X, memory)
    return table if is_asked or table.has_vectors else None


def _has_features(frame: Any, like: Schema | None) -> bool:
    names = like.feature_names if like else None
    return bool(names and {*names} <= {*(column_names(frame) or ())})


def has_label_column(options: ReadOptions, like: Schema | None) -> bool:
    """A frame's label is never guessed."""
    return options.label is not None or bool(options.labels or (like and like.label_name))


@contextmanager
def frame_remedies() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if " --" not in str(error):
            raise
        hint = "A frame takes such options as in streamhs.source(X, missing='mean')."
        raise type(error)(f"{error} {hint}") from None
