"""The errors a user can act on. Each message gives the value, the cause and the remedy."""


class StreamhsError(Exception):
    """The base of every error that streamhs raises on purpose."""


class InputError(StreamhsError, ValueError):
    """An option, a table or a model file holds something that cannot be used."""


class BudgetError(InputError):
    """The job cannot run within `memory`."""

    need = 0
    """The budget that its message names, in bytes, where a later check may have to raise it."""


class StorageError(StreamhsError, OSError):
    """A path is missing, taken, unreadable or unwritable."""


class MissingError(StorageError, FileNotFoundError):
    """The disk or the server answered, and said that nothing has this name."""


class DeniedError(StorageError):
    """The disk or the server refused, or there are no credentials to ask it with."""


class DamageError(StorageError):
    """Stored bytes are missing or corrupt, or changed while they were being read."""


class ClusterError(StreamhsError, OSError):
    """The dask cluster cannot do the work."""


class StreamhsWarning(UserWarning):
    """The work went on, but the result may not be what was meant."""
