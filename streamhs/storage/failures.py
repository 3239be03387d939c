"""What a failure of a disk, a network or a driver means, and whether to try again.

Every call to a driver goes through `ask`, so whatever it raises is known to be about storage, and
is never taken for damage to the bytes. Only the code that decodes them can report damage.
"""

import errno
import re
import ssl
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from enum import Enum, auto
from typing import Any, TypeVar

from streamhs.support.errors import DeniedError, MissingError, StorageError, StreamhsError
from streamhs.support.paths import PathLike, is_url

T = TypeVar("T")

RETRY_PAUSES = (0.1, 0.5, 2.0)  # Seconds. The driver's own retries come on top.

# Drivers share no base class for these: NoCredentialsError, RefreshError, AuthenticationException.
_CREDENTIAL_ERROR = re.compile("Credential|Authenticat|PermissionDenied|Token|RefreshError")
# The same call would fail again with these.
_MISUSE = (ValueError, TypeError, LookupError, AttributeError, RuntimeError, ImportError)


class Failure(Enum):
    DENIED = auto()
    MISSING = auto()
    UNREACHABLE = auto()
    """No answer, or a server that is busy or broken. Only this kind is tried again."""
    OTHER = auto()


def classify(error: BaseException, is_remote: bool = True) -> Failure:
    """The kind of a driver's error. The server's own status counts for more than its class."""
    chain = _causes(error)
    status = _status(chain)
    if status in (401, 403, 407) or any(map(_is_refusal, chain)):
        return Failure.DENIED
    if status in (404, 410):
        return Failure.MISSING
    if status in (408, 429) or (status and status >= 500 and status != 501):
        return Failure.UNREACHABLE
    if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in chain):
        return Failure.OTHER
    if any(isinstance(cause, ConnectionError | TimeoutError) for cause in chain):
        return Failure.UNREACHABLE
    if status:
        return Failure.OTHER
    # The first cause tells most: fsspec wraps every failure of HTTP in a FileNotFoundError.
    first = chain[-1]
    if isinstance(first, FileNotFoundError | NotADirectoryError):
        return Failure.MISSING
    if isinstance(error, FileNotFoundError) and isinstance(first, LookupError):
        return Failure.MISSING  # A driver that keeps its files in a dict.
    if not is_remote or isinstance(first, (*_MISUSE, IsADirectoryError, FileExistsError)):
        return Failure.OTHER
    is_local_fault = getattr(first, "errno", None) in (errno.ENOSPC, errno.EROFS, errno.EINVAL)
    return Failure.OTHER if is_local_fault else Failure.UNREACHABLE


def explained(error: Exception, location: PathLike, action: str) -> StorageError:
    """Our own error for a driver's, with the place, the kind of failure and its remedy."""
    is_remote, start = is_url(location), f"{location}: cannot {action} it"
    kind, cause = classify(error, is_remote), _cause_in_words(error)
    if kind is Failure.MISSING:
        if action == "read":
            return MissingError(f"{location} does not exist. Check the path.")
        return MissingError(f"{start}: its folder or bucket does not exist ({cause}). Create it.")
    if kind is Failure.DENIED:
        checks = (
            "the credentials, their expiry and their rights" if is_remote else "its permissions"
        )
        return DeniedError(f"{start}: access is denied ({cause}). Check {checks}.")
    if kind is Failure.UNREACHABLE:
        return StorageError(
            f"{start}: the server is unreachable or unavailable ({cause}). "
            "Check the address and the network, or try again later."
        )
    checks = "the URL and its driver's settings" if is_remote else "the path and its permissions"
    checks += ", and the free space" * (action == "write" and not is_remote)
    return StorageError(f"{start} ({cause}). Check {checks}.")


def ask(call: Callable[[], T], location: PathLike, action: str = "read") -> T:
    """The result of a call to a driver, which is made again while the server is unreachable."""
    pauses = iter(RETRY_PAUSES)
    while True:
        try:
            return call()
        except Exception as error:
            time.sleep(_pause_or_raise(error, pauses, location, action))


async def ask_async(call: Callable[[], Awaitable[T]], location: PathLike, action: str) -> T:
    pauses = iter(RETRY_PAUSES)
    while True:
        try:
            return await call()
        except Exception as error:
            import asyncio  # Slow to import, and local files never need it.

            await asyncio.sleep(_pause_or_raise(error, pauses, location, action))


def ask_once(call: Callable[[], T], location: PathLike, action: str) -> T:
    """Like `ask`, for a call that is not safe to repeat."""
    try:
        return call()
    except Exception as error:
        _pause_or_raise(error, iter(()), location, action)
        raise


@contextmanager
def storage_errors(location: PathLike, action: str) -> Iterator[None]:
    """Explain the operating system's errors within the block, as failures of `location`."""
    try:
        yield
    except StreamhsError:
        raise
    except OSError as error:
        raise explained(error, location, action) from error


def status_of(error: BaseException) -> int | None:
    """The HTTP status behind an error, ours or a driver's."""
    return _status(_causes(error))


def _pause_or_raise(
    error: Exception, pauses: Iterator[float], location: PathLike, action: str
) -> float:
    if isinstance(error, StreamhsError | MemoryError):
        raise error
    pause = next(pauses, None)
    if pause is None or classify(error, is_url(location)) is not Failure.UNREACHABLE:
        raise explained(error, location, action) from error
    return pause


def _causes(error: BaseException) -> list[BaseException]:
    chain = [error]
    while (cause := chain[-1].__cause__) is not None and cause not in chain:
        chain.append(cause)
    return chain


def _status(chain: list[BaseException]) -> int | None:
    """The HTTP status, wherever aiohttp, botocore, gcsfs, Azure's SDK or requests keeps it."""
    for error in chain:
        reply: Any = getattr(error, "response", None)
        if isinstance(reply, dict):
            found = [reply.get("ResponseMetadata", {}).get("HTTPStatusCode")]
        else:
            # Elsewhere `code` is no reply's status: aiohttp gives a cut download the code 400.
            is_http_error = type(error).__name__.lower() == "httperror"
            names = ["status", "status_code", *["code"] * is_http_error]
            found = [getattr(holder, name, None) for holder in (error, reply) for name in names]
        if status := next((s for s in found if isinstance(s, int) and 300 <= s < 600), None):
            return status
    return None


def _is_refusal(error: BaseException) -> bool:
    return (
        isinstance(error, PermissionError)
        or _CREDENTIAL_ERROR.search(type(error).__name__) is not None
        or str(error).startswith("Forbidden")  # gcsfs raises a plain OSError for a 403.
        or _is_bare_400_of_s3(error)
    )


def _is_bare_400_of_s3(error: BaseException) -> bool:
    """A reply to HEAD has no body, so this is all that S3 says of an expired token."""
    reply = getattr(error, "response", None)
    return isinstance(reply, dict) and reply.get("Error", {}).get("Code") == "400"


def _cause_in_words(error: BaseException) -> str:
    chain = _causes(error)
    if isinstance(error, FileNotFoundError) and len(chain) > 1:
        error = chain[1]
    # aiohttp's own text for a status holds the URL it was sent on to, which may be signed.
    said = getattr(error, "message", None) or getattr(error, "strerror", None) or error
    words, status = str(said).strip().rstrip(".") or type(error).__name__, _status(chain)
    if any(map(_is_bare_400_of_s3, chain)):
        words += ", as S3 answers an expired token"
    return words if status is None else f"HTTP {status}: {words}"
