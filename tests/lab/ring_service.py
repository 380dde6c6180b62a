#!/usr/bin/python3
"""A service that writes, maps and syncs one file. It also runs in a guest.

Usage: ring_service.py FILE DONE. After its last sync it creates DONE, and waits with the file still
mapped, so that nothing but the syncs has stored anything.
"""

import mmap
import os
import random
import signal
import sys
from collections.abc import Callable
from pathlib import Path

PAGE = 4096
ORIGINAL = random.Random(1).randbytes(256 * PAGE)
WRITES, SYNCS = 1000, 4


def overwrite(content: bytearray, seed: int, write: Callable[[bytes, int], object]) -> None:
    rng = random.Random(seed)
    for _ in range(WRITES):
        offset = rng.randrange(len(content) - 100)
        content[offset : offset + 100] = data = rng.randbytes(100)
        write(data, offset)


def expected() -> bytes:
    content = bytearray(ORIGINAL)
    for seed in range(2 + SYNCS):
        overwrite(content, seed, lambda *_: None)
    return bytes(content)


def main(path: str, done: str) -> None:
    descriptor, content = os.open(path, os.O_RDWR), bytearray(ORIGINAL)

    def write(data: bytes, offset: int) -> None:
        assert os.pwrite(descriptor, data, offset) == len(data)

    def store(data: bytes, offset: int) -> None:
        mapping[offset : offset + len(data)] = data

    overwrite(content, 0, write)
    mapping = mmap.mmap(descriptor, 0)
    assert mapping[:] == content
    # The library asks for a ring again, and must see that the mapping keeps its pages.
    overwrite(content, 1, write)
    assert mapping[:] == content
    for seed in range(2, 2 + SYNCS):
        overwrite(content, seed, store)
        os.fsync(descriptor)
    Path(done).touch()
    signal.pause()


if __name__ == "__main__":
    main(*sys.argv[1:])
