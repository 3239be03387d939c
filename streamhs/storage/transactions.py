"""The one way in which a store is created, replaced or appended to.

1. Take the lock. Revoke the drafts of writers that have ended, and undo what they left half done.
2. Write the new files into a draft. Any process may, since nothing there is read yet.
3. Mark the root's `zarr.json`, move the files in, and move the new root in. That is the commit.

A lock cannot stop a paused writer, or a request that the network delivers late. So nothing is ever
written into a store: it is renamed or copied there from the writer's own folders. The next writer
first deletes those folders, which makes each late request of the last one fail. On S3, the root is
also changed, and a file deleted, only on condition that it is as this writer last saw it.
"""

import glob
import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path, PurePosixPath

from streamhs.storage import marks, objects
from streamhs.storage.drivers import METADATA, Entry, Location
from streamhs.storage.failures import storage_errors
from streamhs.storage.listing import files_by_key
from streamhs.storage.locks import locked
from streamhs.storage.marks import Json
from streamhs.storage.targets import check_store_target, refuse_linked_folders
from streamhs.storage.writers import LostLockError, Writer
from streamhs.support.errors import StorageError
from streamhs.support.events import warn
from streamhs.support.paths import PathLike


@contextmanager
def transaction(target: PathLike, overwrite: bool) -> Iterator["Transaction"]:
    """Be the only writer of a store. If the block fails, the store is left as it was."""
    check_store_target(target, overwrite)
    store, change = Location.of(target), None
    try:
        with storage_errors(target, "write"), _begun(store) as change:
            check_store_target(target, overwrite)
            _mention_other_drafts(store)
            yield change
    finally:
        if change and change.is_half_done:
            # Undo it as the next writer, which also revokes our own requests under way.
            with suppress(StorageError), _begun(store):
                pass


@contextmanager
def _begun(store: Location) -> Iterator["Transaction"]:
    is_clear = False
    try:
        with locked(store) as (writer, ended):
            change = Transaction(writer)
            try:
                change.take_over_from(ended)
                yield change
            except Exception:
                _blame_lost_lock(writer)
                raise
            finally:
                is_clear = not change.is_half_done and _cleared_up_after(writer)
    finally:
        if is_clear:
            writer.leave()


class Transaction:
    def __init__(self, writer: Writer) -> None:
        self._writer, self.store = writer, writer.store
        self.draft = writer.draft
        """Where the new files go, under the keys that they will have. It must get a root."""
        self.is_half_done = False
        self._scratch, self._restored = writer.scratch, writer.scratch / "restored"
        self._root: bytes | None = None
        self._root_entry: Entry | None = None

    def replace(self, overwrite: bool) -> None:
        """Commit the draft as the whole store."""
        check_store_target(self.store.url, overwrite)  # Other programs take no lock.
        if self.store.is_local:
            self._swap_folders()
            return
        old = files_by_key(self.store)
        _copy(old, self.store, self._writer.backup)
        self._commit(marks.for_replacement(self._writer.name if old else None), self.draft, old)

    def extend(self, members: Mapping[str, Json], unused: Collection[str]) -> None:
        """Commit the draft as an append, whose chunks keep the values of all the old rows.

        `members` has the old metadata of each array and group. The `unused` keys are deleted.
        """
        ending = f"/{METADATA}"
        changing = [k.removesuffix(ending) for k in files_by_key(self.draft) if k.endswith(ending)]
        mark = marks.for_append(json.loads(self._root or b""), members, changing)
        self._commit(mark, self.draft, unused)

    def take_over_from(self, ended: list[Writer]) -> None:
        """Leave the store at its last commit, with nothing on its way that could change it."""
        for writer in ended:
            writer.revoke()
        self._read_root()
        if mark := marks.mark_in(self._root):
            self._writer.confirm()  # Or the mark could be that of a later writer.
            named = [mark["attributes"].get(role) for role in (marks.WRITER, marks.BACKUP)]
            last, saver = (Writer(self.store, n) if Writer.is_name(n) else None for n in named)
            if last and last.name not in {writer.name for writer in ended}:  # Its lock was deleted.
                objects.remove(last.claim)
                self.take_over_from([*ended, last, *filter(None, [saver])])
                return
            if marks.is_replacement(self._root):
                self._undo_replacement(mark, saver)
            else:
                self._undo_append(mark)
            objects.remove_folder(self._restored)
            self._read_root()
        if ended:
            self._writer.confirm()  # Or the root could be a later writer's, who needs a backup.
        for writer in ended:
            objects.remove_folder(writer.backup)
            objects.remove(writer.heartbeat)

    def _undo_append(self, mark: Json) -> None:
        root, members = marks.before_append(mark)
        objects.write(self._restored / METADATA, marks.encoded(root))
        added = tuple(f"{name}/" for name, metadata in members.items() if metadata is None)
        for name, metadata in members.items():
            if metadata is not None:
                objects.write(self._restored / f"{name}/{METADATA}", marks.encoded(metadata))
        refuse_linked_folders(self.store)
        self._commit(
            mark, self._restored, [k for k in files_by_key(self.store) if k.startswith(added)]
        )

    def _undo_replacement(self, mark: Json, saver: Writer | None) -> None:
        present = files_by_key(self.store)
        unchanged: set[str] = set()
        if saver:
            if not (old := files_by_key(saver.backup)):
                return  # The backup was deleted by hand. The store can only be overwritten.
            tags = {key: entry["ETag"] for key, entry in present.items() if "ETag" in entry}
            unchanged = {k for k in old.keys() & tags.keys() if old[k].get("ETag") == tags[k]}
            _copy(old.keys() - unchanged, saver.backup, self._restored)
        self._commit(mark, self._restored, present.keys() - unchanged)

    def _commit(self, mark: Json, source: Location, unwanted: Collection[str]) -> None:
        """Move in all the files of `source`, and delete the unwanted keys that it lacks."""
        keys, mark_file = files_by_key(source).keys(), self._scratch / "mark"
        objects.write(mark_file, marks.encoded(marks.signed(mark, self._writer.name)))
        # Nothing is written after this, so whoever takes over will find all there is to revoke.
        with self._changing_store():
            self._move_in_root(mark_file)
            self._delete(sorted(set(unwanted) - keys - {METADATA}))
            metadata = {key for key in keys if key.endswith(METADATA)}
            self._move_in(source, keys - metadata)
            self._move_in(source, metadata - {METADATA})
            if METADATA in keys:
                self._move_in_root(source / METADATA)
            else:
                self._delete([METADATA])

    @contextmanager
    def _changing_store(self) -> Iterator[None]:
        self._writer.confirm()
        self.is_half_done = True
        yield
        self.is_half_done = False

    def _read_root(self) -> None:
        root = self.store / METADATA
        self._root_entry = root.entry()
        self._root = None if self._root_entry is None else objects.read(root)

    def _move_in_root(self, file: Location) -> None:
        root = self.store / METADATA
        _make_folders(self.store, [METADATA])
        try:
            objects.publish(file, root, **objects.unless_changed(root, self._root_entry))
        except StorageError:
            # If the reply to a request is lost, its repetition fails the condition.
            wanted = objects.read(file)
            if wanted is None or wanted != objects.read(root):
                raise
        if file.name != METADATA:
            self._root_entry = root.entry()

    def _move_in(self, source: Location, keys: Collection[str]) -> None:
        _make_folders(self.store, keys)
        objects.for_each(lambda key: objects.publish(source / key, self.store / key), keys, source)

    def _delete(self, keys: Collection[str]) -> None:
        """A late deletion must spare what a later writer has put there, even the same bytes."""
        store, mark_file = self.store, self._scratch / "mark"

        def delete(key: str) -> None:
            file = store / key
            if store.is_local:
                objects.publish(file, self._scratch / "deleted-file")
            elif objects.has_conditions(store):
                objects.publish(mark_file, file)  # No other writer's file has these bytes.
                entry = file.entry()
                self._writer.confirm()
                objects.remove(file, **objects.unless_changed(file, entry))
            else:
                self._writer.confirm()
                objects.remove(file)

        objects.for_each(delete, keys, store)
        for member in {key.partition("/")[0] for key in keys if "/" in key}:
            objects.remove_empty_folders(store / member)

    def _swap_folders(self) -> None:
        """A disk can rename a whole folder, so it needs no mark. `revoke` undoes half a swap."""
        store, scratch = Path(self.store.path), Path(self._scratch.path)
        scratch.mkdir(parents=True, exist_ok=True)
        is_taken = store.exists()
        with self._changing_store():
            if is_taken:
                store.rename(scratch / "old")
            Path(self.draft.path).rename(store)
        with suppress(FileNotFoundError):  # A half-deleted store must never be put back.
            (scratch / "old").rename(scratch / "deleted")


def _blame_lost_lock(writer: Writer) -> None:
    """A writer that was replaced meets all kinds of errors, whose own advice would be false."""
    try:
        writer.confirm()
    except StorageError as error:
        if isinstance(error, LostLockError):
            raise


def _cleared_up_after(writer: Writer) -> bool:
    try:
        writer.revoke()
        objects.remove_folder(writer.backup)
    except OSError as error:
        warn(f"A temporary copy may remain beside {writer.store} until it is next written. {error}")
        return False
    return True


def _copy(keys: Collection[str], source: Location, target: Location) -> None:
    objects.for_each(lambda key: objects.copy(source / key, target / key), keys, source)


def _make_folders(store: Location, keys: Collection[str]) -> None:
    """On a disk, never the store's own: a later writer may be swapping it just now."""
    if store.system.async_impl:
        return
    for folder in sorted({parent for key in keys for parent in PurePosixPath(key).parents}):
        place = store / str(folder) if folder.name else store
        if not store.is_local:
            place.ask(partial(store.system.makedirs, exist_ok=True))
        elif folder.name:
            Path(place.path).mkdir(exist_ok=True)


def _mention_other_drafts(store: Location) -> None:
    """Such as release 0.2.0 left, whose lock did not name them."""
    if store.is_local:
        path = Path(store.path)
        for draft in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
            warn(f"{draft} is another run's unfinished output. If that run has ended, delete it.")
