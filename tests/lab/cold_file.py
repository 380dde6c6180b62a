"""One file that nothing has read yet, and one small change to it."""

import contextlib
import os
import random
from collections.abc import Iterator
from pathlib import Path

from tests.lab import MIB, Image, Rig

COLD = random.Random(1).randbytes(MIB)
CHANGE = b"changed" * 10
CHANGE_AT = 300_001
CHANGED = COLD[:CHANGE_AT] + CHANGE + COLD[CHANGE_AT + len(CHANGE) :]


def cold_image(rig: Rig, fs: str = "ext4") -> Image:
    """An image with one file, named cold."""
    image = rig.image(fs)
    image.write_files({"cold": COLD})
    return image


@contextlib.contextmanager
def held_change(root: Path) -> Iterator[int]:
    """Writes a few bytes to the cold file and keeps it open, so that they stay held."""
    descriptor = os.open(root / "cold", os.O_RDWR)
    try:
        os.pwrite(descriptor, CHANGE, CHANGE_AT)
        yield descriptor
    finally:
        with contextlib.suppress(OSError):
            os.close(descriptor)
