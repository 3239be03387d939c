"""A forked child inherits dask's thread pools and Client, but not the threads that serve them.

Work that is handed to either would wait for ever. dask is never imported here, as it is slow to.
"""

import os
import sys
import threading
from typing import Any

_parents_clients: list[Any] = []


def reset_dask_in_children() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_reset_dask)


def active_client() -> Any:
    """The current `distributed.Client`, if this process made it."""
    # Nobody has a Client without having imported distributed.
    client_class = getattr(sys.modules.get("distributed"), "Client", None)
    try:
        client = client_class and client_class.current()
    except ValueError:
        return None
    return None if client in _parents_clients else client


def _reset_dask() -> None:
    threaded: Any = sys.modules.get("dask.threaded")
    if hasattr(threaded, "pools"):
        threaded.pools.clear()
        threaded.default_pool, threaded.pools_lock = None, threading.Lock()
    if (client := active_client()) is not None:
        _parents_clients.append(client)
