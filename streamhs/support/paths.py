"""The names of files and stores: local paths and URLs."""

import os
import re
from pathlib import Path

from streamhs.support.errors import InputError

PathLike = str | os.PathLike[str]

_SECRET_IN_URL = re.compile(
    r"://[^/@]*:[^/]*@|https?://[^/]*@|[?&][^=&/]*(sig|token|credential|secret|key|pass)[^=&/]*=",
    re.IGNORECASE,
)


def is_url(location: PathLike) -> bool:
    return re.match(r"(?!file://)[A-Za-z][\w+.-]+(://|::)", os.fspath(location)) is not None


def absolute(location: PathLike) -> str:
    """A name for `location` that means the same in any process, and is safe to show."""
    text = os.fspath(location)
    if not is_url(text):
        return str(Path(text.removeprefix("file://")).expanduser().resolve())
    if _SECRET_IN_URL.search(text):
        raise InputError(
            "The URL holds a password or token, which would be copied into tasks and messages. "
            "Put the credentials in the environment instead."
        )
    return text.rstrip("/")
