"""A program writes through its ring, while one without the library uses the same file.

The other program is the test. It opens the file for a moment each time, or shares the writer's
open, as a child does. Then no OPEN warns bassd of it.
"""

import contextlib
import os
import random

import pytest

from tests.lab import counters, wait_for
from tests.lab.background import PATIENCE, background
from tests.lab.contents import noise
from tests.lab.files import opened
from tests.lab.marks import long
from tests.lab.preloaded import preloaded
from tests.lab.stack import Setup, Stack
from tests.lab.system import PAGE, Mapping

SEED = int(os.environ.get("BASS_SEED", 1))
EXT4, XFS = Setup("ext4", "mailbox", "always"), Setup("xfs", "directory", "always")
TURNS, LOOKS, RESTARTS = 400, 300, 2

on_each_sharing = pytest.mark.parametrize(
    ("setup", "sharing"),
    [(EXT4, "same open"), (XFS, "own opens"), long(EXT4, "own opens"), long(XFS, "same open")],
    ids=str,
)


class SharedFile:
    """`writer` makes calls under `bassctl run`, where the file is open as `descriptor`."""

    def __init__(self, stack: Stack, sharing: str) -> None:
        self.path, self.is_same_open = stack.root / "file", sharing == "same open"
        if self.is_same_open:
            self.descriptor = os.open(self.path, os.O_RDWR)
            self.writer = preloaded(stack.rig, eager=True, inherits=[self.descriptor])
        else:
            self.writer = preloaded(stack.rig, eager=True)
            self.descriptor = self.writer(os.open, self.path, os.O_RDWR)

    def visit(self):
        return contextlib.nullcontext(self.descriptor) if self.is_same_open else opened(self.path)

    def truncate(self, size: int) -> None:
        os.truncate(self.descriptor if self.is_same_open else self.path, size)

    def close(self) -> None:
        self.writer(os.close, self.descriptor)
        if self.is_same_open:
            os.close(self.descriptor)


def stack_with_file(rig, setup: Setup, content: bytes) -> Stack:
    stack = Stack(rig, setup)
    stack.image.write_files({"file": content})
    return stack


def assert_rings_were_used(stack: Stack, writes: int, grants: int) -> None:
    stats = stack.bass.stats()
    assert stats["ring_writes"] > writes and stats["ring_grants"] > grants
    assert stats["damaged_rings"] == stats["drain_errors"] == 0


class Turns:
    """The other program's turns. Each call of the writer has returned before one begins."""

    def __init__(self, file: SharedFile, model: bytearray, rng: random.Random) -> None:
        self.file, self.model, self.rng = file, model, rng

    def change(self) -> tuple[bytes, int]:
        """Enters a small write in the model. A few reach beyond the end."""
        data = self.rng.randbytes(self.rng.choice((1, 100, 100, 1000, PAGE - 1)))
        offset = self.rng.randrange(len(self.model))
        self.model[offset : offset + len(data)] = data
        return data, offset

    def let_the_writer_write(self) -> None:
        writer, descriptor = self.file.writer, self.file.descriptor
        for _ in range(self.rng.randint(2, 16)):
            data, offset = self.change()
            assert writer(os.pwrite, descriptor, data, offset) == len(data)
            if self.rng.random() < 0.2:
                start = max(0, offset - self.rng.choice((0, 50)))
                found = writer(os.pread, descriptor, len(data), start)
                assert found == self.model[start : start + len(data)]

    def read(self) -> None:
        with self.file.visit() as descriptor:
            for _ in range(2):
                assert os.pread(descriptor, len(self.model) + 1, 0) == self.model
                self.let_the_writer_write()

    def write(self) -> None:
        with self.file.visit() as descriptor:
            os.pwrite(descriptor, *self.change())

    def map(self) -> None:
        """The mapping outlives its descriptor, and has no page when the writer goes on."""
        with self.file.visit() as descriptor:
            mapping = Mapping(descriptor, len(self.model))
        with mapping:
            for _ in range(2):
                self.let_the_writer_write()
                assert mapping.load(0, mapping.length) == self.model[: mapping.length]
                offset = self.rng.randrange(mapping.length - 100)
                self.model[offset : offset + 100] = data = self.rng.randbytes(100)
                mapping.store(offset, data)

    def truncate(self) -> None:
        size = self.rng.randrange(4 * PAGE, 32 * PAGE)
        self.file.truncate(size)
        self.model[:] = self.model[:size].ljust(size, b"\0")

    def stat(self) -> None:
        assert self.file.path.stat().st_size == len(self.model)

    def sync(self) -> None:
        with self.file.visit() as descriptor:
            os.fdatasync(descriptor)


@on_each_sharing
def test_in_turns_both_see_every_byte(rig, setup, sharing):
    rng, model = random.Random(SEED), bytearray(noise(32 * PAGE))
    with stack_with_file(rig, setup, model) as stack:
        with contextlib.closing(SharedFile(stack, sharing)) as file:
            turns = Turns(file, model, rng)
            kinds = (turns.read, turns.write, turns.map, turns.truncate, turns.stat, turns.sync)
            order = rng.choices(kinds, k=TURNS) + [stack.bass.restart] * RESTARTS
            rng.shuffle(order)
            for take_turn in order:
                take_turn()
                turns.let_the_writer_write()
        assert_rings_were_used(stack, writes=TURNS, grants=TURNS // 4)
    assert stack.image.read_file("file") == model


class Looks:
    """The other program's ways to get at the counters. It keeps the spare bytes for itself."""

    def __init__(self, file: SharedFile, rng: random.Random) -> None:
        self.file, self.rng, self.spares = file, rng, bytearray(counters.COUNTERS)

    def read(self) -> bytes:
        with self.file.visit() as descriptor:
            return os.pread(descriptor, counters.SIZE, 0)

    def store_and_load(self) -> bytes:
        """A stale page that is written back would undo the writer's bytes."""
        with self.file.visit() as descriptor, Mapping(descriptor, counters.SIZE) as mapping:
            for cell in self.rng.sample(range(counters.COUNTERS), 8):
                self.spares[cell] = value = self.rng.randrange(256)
                mapping.store(counters.SPARES.start + cell * counters.CELL, bytes([value]))
            return mapping.load(0, counters.SIZE)

    def truncate_and_read(self) -> bytes:
        self.file.truncate(counters.SIZE + self.rng.randrange(2 * PAGE))
        return self.read()


@on_each_sharing
def test_in_a_race_no_counter_is_seen_behind_what_was_announced(rig, setup, sharing):
    rng, board = random.Random(SEED), counters.Board(rig.directory() / "board")
    lead = counters.MOST_WRITES // (LOOKS + 2)

    def let_the_writer_get_going() -> None:
        start = board.written
        board.allow(start + lead)
        wait_for(lambda: board.written > start + 20 or writing.done(), "the writer", PATIENCE)

    with stack_with_file(rig, setup, bytes(counters.SIZE)) as stack:
        with contextlib.closing(SharedFile(stack, sharing)) as file:
            looks = Looks(file, rng)
            kinds = (looks.read, looks.store_and_load, looks.truncate_and_read)

            def restart_and_read() -> bytes:
                stack.bass.restart()
                return looks.read()

            order = rng.choices(kinds, k=LOOKS - RESTARTS) + [restart_and_read] * RESTARTS
            rng.shuffle(order)
            writing = background(file.writer, counters.raise_counters, file.descriptor, board.path)
            try:
                for look in order:
                    let_the_writer_get_going()
                    announced = board.written
                    content = look()
                    counters.assert_between(content, announced, board.written + 1)
                    assert content[counters.SPARES] == looks.spares
            finally:
                board.allow(counters.STOP)
                writing.result(PATIENCE)
        assert_rings_were_used(stack, writes=5 * LOOKS, grants=LOOKS // 4)
    content = stack.image.read_file("file")
    counters.assert_between(content, board.written, board.written)
    assert content[counters.SPARES] == looks.spares
