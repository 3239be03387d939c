"""Whether the workers can write a store."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from streamhs.storage import objects
from streamhs.storage.drivers import Location
from streamhs.support.errors import StreamhsError
from streamhs.support.events import notice
from streamhs.support.paths import PathLike

if TYPE_CHECKING:
    from streamhs.engine.cluster.scheduler import Cluster


def is_shared(cluster: "Cluster", draft: str, inputs: Sequence[PathLike] = ()) -> bool:
    """Whether every worker sees these files, and a file that this process puts in the draft."""
    token = Location.of(draft) / "token"
    objects.write(token, b"")
    unseen = cluster.first_objection(partial(_first_unseen, [*inputs, token.url]))
    objects.remove(token)
    if unseen:
        what = "the output's folder" if unseen == token.url else unseen
        notice(
            f"Some workers cannot see {what}, so the rows pass through this process. Put it on a "
            "volume or in a bucket that they all share."
        )
    return not unseen


def _first_unseen(files: Sequence[PathLike]) -> str | None:
    for file in files:
        try:
            if Location.of(file).entry("read") is None:
                return str(file)
        except StreamhsError:
            return str(file)
    return None
