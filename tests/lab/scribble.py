#!/usr/bin/python3
"""The job that BASS is for: small writes all over a file. Seeded, so that the result is known.

scribble.py PATH SEED [--sync] writes to a file that holds `ORIGINAL`; scribble.py PATH makes one.
"""

import os
import random
import sys
from collections.abc import Iterator

WRITES = 200
WRITE_SIZE = 100
PAGE_SIZE = 4096
ORIGINAL = random.Random(0).randbytes(4 << 20)


def writes(seed: int) -> Iterator[tuple[int, bytes]]:
    """Each falls inside a page of its own."""
    generator = random.Random(seed)
    for page in generator.sample(range(len(ORIGINAL) // PAGE_SIZE), WRITES):
        offset = page * PAGE_SIZE + generator.randrange(PAGE_SIZE - WRITE_SIZE)
        yield offset, generator.randbytes(WRITE_SIZE)


def scribble(path: str | os.PathLike[str], seed: int, sync: bool = True) -> None:
    with open(path, "r+b", buffering=0) as file:
        for offset, data in writes(seed):
            os.pwrite(file.fileno(), data, offset)
        if sync:
            os.fsync(file.fileno())


def expected(*seeds: int) -> bytes:
    content = bytearray(ORIGINAL)
    for seed in seeds:
        for offset, data in writes(seed):
            content[offset : offset + len(data)] = data
    return bytes(content)


if __name__ == "__main__":
    if len(sys.argv) == 2:
        with open(sys.argv[1], "wb") as new:
            new.write(ORIGINAL)
    else:
        scribble(sys.argv[1], int(sys.argv[2]), "--sync" in sys.argv)
