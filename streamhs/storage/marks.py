"""What the root's `zarr.json` holds while a store's other files are changed.

The mark names its writer, and says how to undo the change.
"""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

Json = dict[str, Any]

APPENDING = "appending"
"""The attribute that lists the arrays and groups that an append is changing."""
WRITER = "marked_by"
BACKUP = "backed_up_by"
MARK_ATTRIBUTES = APPENDING, WRITER
# No reader of zarr opens a node of this type.
_REPLACING = "being replaced by streamhs"


def encoded(metadata: Json) -> bytes:
    return json.dumps(metadata, indent=2).encode()


def for_append(root: Json, members: Mapping[str, Json], changing: Iterable[str]) -> Json:
    """The old root, with a copy of its members' metadata, from which zarr opens the old rows."""
    copy = {"kind": "inline", "must_understand": False, "metadata": members}
    attributes = root["attributes"] | {APPENDING: sorted(changing)}
    return root | {"attributes": attributes, "consolidated_metadata": copy}


def for_replacement(backup_writer: str | None) -> Json:
    """Takes the name of the writer that copied the old store aside, if there was one."""
    return {"zarr_format": 3, "node_type": _REPLACING, "attributes": {BACKUP: backup_writer}}


def signed(mark: Json, writer: str) -> Json:
    return mark | {"attributes": mark["attributes"] | {WRITER: writer}}


def mark_in(root: bytes | None) -> Json | None:
    if not root or not (APPENDING.encode() in root or _REPLACING.encode() in root):
        return None  # A vocabulary can make it slow to parse.
    with suppress(ValueError, KeyError, TypeError):  # A damaged store can still be replaced.
        found: Json = json.loads(root)
        if found["node_type"] == _REPLACING:
            return found
        if APPENDING in found["attributes"] and found["consolidated_metadata"]:
            return found
    return None


def is_replacement(root: bytes | None) -> bool:
    return (mark_in(root) or {}).get("node_type") == _REPLACING


def before_append(mark: Json) -> tuple[Json, dict[str, Json | None]]:
    """The old root, and the old metadata of each member that changed. A new one has None."""
    members, attributes = mark["consolidated_metadata"]["metadata"], mark["attributes"]
    root = {key: value for key, value in mark.items() if key != "consolidated_metadata"}
    root["attributes"] = {k: v for k, v in attributes.items() if k not in MARK_ATTRIBUTES}
    within = (name for name in attributes[APPENDING] if ".." not in name)  # Never follow one out.
    return root, {name: members.get(name) for name in within}
