"""The files that one run keeps beside a store while it writes, and how they are taken from it."""

import re
import shutil
from contextlib import suppress
from pathlib import Path

from streamhs.storage import objects
from streamhs.storage.drafts import draft_of, new_id
from streamhs.storage.drivers import Location
from streamhs.support.errors import MissingError, StorageError


class Writer:
    """Its name is MACHINE-PID-ID."""

    def __init__(self, store: Location, name: str) -> None:
        self.store, self.name, self.lock = store, name, store.hidden("lock")
        self.claim = self.lock / name
        self.heartbeat = self.lock / f"{name}.alive"
        """It outlives the claim while the writer has left something to clear up."""
        self.scratch = self.lock / f"{name}.scratch"
        """It is within the lock, so that deleting the lock by hand revokes it too."""
        own_id = name.rpartition("-")[2]
        self.draft, self.backup = draft_of(store, own_id), store.hidden(f"{own_id}.replaced")

    @staticmethod
    def is_name(text: object) -> bool:
        return isinstance(text, str) and re.fullmatch(r"\w+-\d+-\w+", text) is not None

    def confirm(self) -> None:
        """Raise unless this writer has held the lock without a break."""
        if self.claim.entry() is None:
            raise LostLockError(
                f"{self.store}: this run was held up for so long that its lock expired, and "
                "another run took over. See what the store holds now, and run again if need be."
            )

    def revoke(self) -> None:
        """Delete the folders from which it moves files into the store, and undo half a swap."""
        if not self.store.is_local:
            for folder in (self.draft, self.scratch):
                objects.remove_folder(folder)
            return
        lock, store = Path(self.lock.path), Path(self.store.path)
        lock.mkdir(exist_ok=True)  # It may have been deleted by hand.
        # Each goes in one step, or a half-deleted draft could be swapped in.
        for folder in (self.draft, self.scratch):
            with suppress(MissingError):
                objects.publish(folder, self.lock / f"{self.name}.{new_id()}")
        for revoked in lock.glob(f"{self.name}.*/"):
            if (old := revoked / "old").exists():
                old.rename(revoked / "deleted" if any(store.glob("*")) else store)
            shutil.rmtree(revoked, ignore_errors=True)  # The next writer tries again.

    def leave(self) -> None:
        """Remove the last traces of a writer that has cleared up after itself."""
        with suppress(StorageError):
            objects.remove(self.claim)
            objects.remove(self.heartbeat)
            if not self.lock.system.async_impl:
                with suppress(OSError):
                    self.lock.system.rmdir(self.lock.path)


class LostLockError(StorageError):
    """Another writer took this one for dead."""
