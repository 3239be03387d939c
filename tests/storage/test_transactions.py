"""What reported success is never undone, and a reader sees a committed store or an error.

A run makes 50 to 200 calls. `pytest --every-schedule` stops a writer at each of them.
"""

import itertools
import random
import shutil
import uuid

import fsspec
import pytest
import zarr
from schedules import Killed, Run

import streamhs
from streamhs.data.pipeline import Pipeline
from streamhs.inputs.opening import Request, opened

pytestmark = [
    pytest.mark.usefixtures("gates"),
    pytest.mark.filterwarnings("ignore::streamhs.StreamhsWarning", "ignore:coroutine .* never"),
]

# Each row is known by its number. `large` outgrows the chunks and adds an array, for a dropped row.
BATCHES = {
    "first": range(1, 4),
    "small": range(10, 14),
    "other": range(20, 22),
    "large": range(100, 130),
    "last": range(200, 202),
}
WRITES = ["append small", "append large", "overwrite other", "rewrite"]
RIVALS = ["append other", "append small", "overwrite first", "rewrite"]


@pytest.fixture(scope="module")
def batches(tmp_path_factory):
    folder = tmp_path_factory.mktemp("batches")
    for name, numbers in BATCHES.items():
        lines = ["a,label", *(f"{n},{n % 2}" for n in numbers), *["0,"] * (name == "large")]
        (folder / "t.csv").write_text("\n".join(lines))
        streamhs.ingest(folder / "t.csv", folder / name, missing="drop")
    return folder


class World:
    """A store in a place of its own, and the runs that were started on it."""

    def __init__(self, place, batches, exists=True):
        self.place, self._batches = f"{place}/{uuid.uuid4().hex}", batches
        self.store, self.writers = f"{self.place}/s.zarr", []
        self.system = fsspec.url_to_fs(self.place, use_listings_cache=False)[0]
        self._first = tuple(BATCHES["first"]) * exists
        self.system.makedirs(self.place, exist_ok=True)
        if exists:
            self.system.put(str(batches / "first"), self.store, recursive=True)

    def writer(self, write):
        self.writers.append((write, Run(self.place, self._write, write)))
        return self.writers[-1][1]

    def reader(self):
        return Run(self.place, self.rows)

    def rows(self):
        with opened(Request(self.store), 10**8) as dataset:
            X = Pipeline(dataset).rows(range(dataset.n_rows)).features.to_array()[:, 0]
            y, numbers = dataset.labels.read(0, len(X)), dataset.row_numbers([len(X) - 1])
            for reader in dataset.readers:
                reader.check_unchanged()
        assert ((y > 0) == X % 2).all() and numbers[0] >= len(X) - 1
        return tuple(X.tolist())

    def delete_lock(self):
        if self.system.exists(lock := f"{self.place}/.s.zarr.lock"):
            self.system.rm(lock, recursive=True)

    def check_reader(self, run):
        if run.advance().error is None:
            assert run.result in self._outcomes(required=[])
        elif not isinstance(run.error, streamhs.StreamhsError):
            raise run.error

    def check_end(self):
        """One more append must find all that reported success, and leave nothing else behind."""
        for _, run in self.writers:
            if not isinstance(run.advance().error, streamhs.StorageError | Killed | None):
                raise run.error
        self._write("append last")
        rows, successes = self.rows(), [w for w in self.writers if w[1].error is None]
        assert rows[-2:] == tuple(BATCHES["last"])
        assert rows[:-2] in self._outcomes(successes)
        assert tuple(zarr.open_group(self.store, mode="r")["X"][:, 0]) == rows
        return rows[:-2]

    def names(self):
        return [path.rpartition("/")[2] for path in self.system.ls(self.place, detail=False)]

    def _write(self, write):
        verb, _, batch = write.partition(" ")
        source = self._batches / batch if batch else self.store
        mode = "append" if verb == "append" else "overwrite"
        streamhs.ingest(source, self.store, **{mode: True})

    def _outcomes(self, required):
        """The rows after the writers in any order. One that did not report success may count."""
        for count in range(len(self.writers) + 1):
            for order in itertools.permutations(self.writers, count):
                rows = self._first
                for verb, _, batch in (write.partition(" ") for write, _ in order):
                    rows = (() if verb == "overwrite" else rows) + tuple(BATCHES.get(batch, ()))
                if all(writer in order for writer in required):
                    yield rows


@pytest.fixture(params=["disk", "s3"])
def place(request, tmp_path):
    yield request.getfixturevalue("bucket") if request.param == "s3" else str(tmp_path)
    shutil.rmtree(tmp_path)


@pytest.fixture
def some(request, place):
    """Picks from many cases: all if asked, or else a few, and fewer for the slow server."""

    def pick(cases, on_disk, on_s3):
        if request.config.getoption("--every-schedule"):
            return cases()
        if not (count := on_s3 if place.startswith("s3") else on_disk):
            pytest.skip("needs --every-schedule")
        return random.Random(request.node.name).sample(cases(), count)

    return pick


@pytest.mark.parametrize("write", [*WRITES, "create"])
def test_a_writer_is_stopped_at_any_call_and_another_takes_over(write, place, batches, some):
    exists = write != "create"
    write, rivals = (write, RIVALS) if exists else ("overwrite small", RIVALS[:3])

    def calls():
        return range(World(place, batches, exists).writer(write).advance().n_calls)

    for n_calls in some(calls, on_disk=4, on_s3=int(write == "overwrite other")):
        print("stopped after", n_calls)
        world, choose = World(place, batches, exists), random.Random(n_calls).choice
        stopped = world.writer(write).advance(n_calls)
        if write.startswith("append"):  # An append never keeps readers out.
            assert world.rows()[:3] == tuple(zarr.open_group(world.store, mode="r")["X"][:3, 0])
        world.check_reader(world.reader())
        if choose([False, False, True]):
            stopped.kill()
        assert world.writer(choose(rivals)).advance().error is None
        world.check_end()
        assert world.names() == ["s.zarr"]


def test_two_writers_and_a_reader_in_any_order(place, batches, some):
    for seed in some(lambda: range(30 if place.startswith("s3") else 300), on_disk=8, on_s3=1):
        print("seed", seed)
        world, dice = World(place, batches), random.Random(seed)
        writers = [world.writer(dice.choice(writes)) for writes in (WRITES, RIVALS)]
        reader = world.reader()
        writers[0].advance(dice.randrange(80 if place.startswith("s3") else 200))
        while not all(run.has_ended for run in writers):
            run = dice.choice([*writers, reader]).advance(dice.choice([1, 1, 3, 10, 30]))
            if run is not reader and dice.random() < 0.02:
                run.kill()
            if reader.has_ended:
                world.check_reader(reader)
                reader = world.reader()
        world.check_reader(reader)
        world.check_end()


@pytest.mark.parametrize(
    ("write", "late", "rival", "conditions"),
    [
        ("append small", "PUT /s.zarr/zarr.json? mark", "overwrite first", "honoured"),
        ("append small", "PUT /s.zarr/X/c/1/0?", "append other", "ignored"),
    ],
)
def test_a_request_that_arrives_after_the_next_commit(
    write, late, rival, conditions, bucket, server, batches
):
    world, server.app.conditions = World(bucket, batches), conditions

    def meanwhile():
        world.delete_lock()
        world.writer(rival).advance()

    server.app.delay(late, meanwhile)
    assert "another run took over" in str(world.writer(write).advance().error)
    assert world.writers[1][1].error is None
    assert len(world.check_end()) == (3 if rival == "overwrite first" else 5)


def test_a_late_deletion_spares_the_same_bytes_written_again(bucket, server, batches):
    world = World(bucket, batches, exists=False)
    world.writer("overwrite large").advance()
    server.app.delay("DELETE /s.zarr/row/c/0", lambda: world.writer("overwrite large").advance())
    assert "another run took over" in str(world.writer("overwrite first").advance().error)
    assert world.check_end() == tuple(BATCHES["large"])


def test_a_commit_whose_reply_is_lost_still_reports_success(bucket, server, batches):
    world = World(bucket, batches)
    server.app.fail("PUT /s.zarr/zarr.json? .partial", 1, after_applying=True)
    assert world.writer("append small").advance().error is None
    assert (server.app.failed, len(world.rows())) == (1, 7)


def test_a_root_that_another_program_changed_is_not_overwritten(bucket, server, batches):
    world = World(bucket, batches)
    server.app.delay("PUT .partial/", lambda: zarr.open_group(world.store).attrs.update(note=1))
    assert isinstance(world.writer("append small").advance().error, streamhs.StorageError)
    assert (zarr.open_group(world.store, mode="r").attrs["note"], len(world.rows())) == (1, 3)


def test_a_server_that_refuses_conditions_is_written_without(bucket, server, batches):
    world, server.app.conditions = World(bucket, batches, exists=False), "refused"
    for write in ("overwrite large", "overwrite first"):
        assert world.writer(write).advance().error is None
    assert world.rows() == tuple(BATCHES["first"])
