"""A file of counters that one process raises, while another checks them without a lock.

A counter is a run of equal bytes, so that a read which meets a write still sees each byte old or
new. After each counter comes a spare byte, which the writer leaves alone.
"""

import mmap
import os
import time
from pathlib import Path

CELL = 64
COUNTERS = 4096
SIZE = CELL * COUNTERS
SPARES = slice(CELL - 1, SIZE, CELL)
MOST_WRITES = 255 * COUNTERS
STOP = -1


class Board:
    """Shared memory, in which the writer announces its writes, and is told how far it may go."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("a+b") as file:
            file.truncate(mmap.PAGESIZE)
            self._words = memoryview(mmap.mmap(file.fileno(), 0)).cast("i")

    @property
    def written(self) -> int:
        return self._words[0]

    @property
    def allowed(self) -> int:
        return self._words[1]

    def announce(self, written: int) -> None:
        self._words[0] = written

    def allow(self, writes: int) -> None:
        assert writes <= MOST_WRITES
        self._words[1] = writes


def raise_counters(descriptor: int, board_path: Path) -> None:
    """Raises each in turn, until the board says STOP."""
    board = Board(board_path)
    while (allowed := board.allowed) != STOP:
        if board.written >= allowed:
            time.sleep(0.001)
            continue
        laps, counter = divmod(board.written, COUNTERS)
        os.pwrite(descriptor, bytes([laps + 1]) * (CELL - 1), counter * CELL)
        board.announce(board.written + 1)


def assert_between(content: bytes, fewest_writes: int, most_writes: int) -> None:
    """By the first and the last byte of each counter."""
    for place in (0, CELL - 2):
        values = content[place:SIZE:CELL]
        bounds = zip(_after(fewest_writes), values, _after(most_writes), strict=True)
        wrong = [
            index for index, (low, value, high) in enumerate(bounds) if not low <= value <= high
        ]
        assert not wrong, f"after {fewest_writes} to {most_writes} writes"


def _after(writes: int) -> bytes:
    laps, ahead = divmod(writes, COUNTERS)
    return bytes([laps + 1]) * ahead + bytes([laps]) * (COUNTERS - ahead)
