"""A LUN that `bassctl attach` has made a block device."""

import contextlib
import fcntl
import json
import mmap
import os
import struct
from collections.abc import Iterator
from typing import Any

from tests.lab import KIB, MIB, Rig
from tests.lab.contents import BLOCK, marked

AT = MIB
# So large that it goes to the data LUN even where there is a mailbox.
LARGE = 256 * KIB
BLKDISCARD = 0x1277


class Device:
    """An attached LUN: the volume with no file system or cache above it."""

    def __init__(self, rig: Rig, path: str, fd: int) -> None:
        self.path, self._rig, self._fd = path, rig, fd

    def write(self, offset: int, data: bytes) -> None:
        with mmap.mmap(-1, len(data)) as aligned:
            aligned.write(data)
            assert os.pwrite(self._fd, aligned, offset) == len(data)

    def read(self, offset: int, length: int = BLOCK) -> bytes:
        with mmap.mmap(-1, length) as aligned:
            assert os.preadv(self._fd, [aligned], offset) == length
            return aligned.read()

    def discard(self, offset: int, length: int) -> None:
        fcntl.ioctl(self._fd, BLKDISCARD, struct.pack("QQ", offset, length))

    def sync(self) -> None:
        os.fsync(self._fd)

    def pids(self) -> list[int]:
        return list(json.loads(self._rig.bassctl("status", self.path, "--json").stdout)["pids"])

    def stats(self) -> dict[str, Any]:
        return dict(json.loads(self._rig.bassctl("stats", self.path, "--json").stdout))


@contextlib.contextmanager
def attached(rig: Rig, url: str, *options: str, detach: bool = True) -> Iterator[Device]:
    path = rig.bassctl("attach", url, "-o", ",".join(options) or "defaults").stdout.strip()
    with open(os.open(path, os.O_RDWR | os.O_DIRECT), "rb", buffering=0) as file:
        yield Device(rig, path, file.fileno())
    if detach:
        rig.bassctl("detach", path)


@contextlib.contextmanager
def in_use(rig: Rig, url: str, *options: str, detach: bool = True) -> Iterator[Device]:
    """Past the first write, which takes a way of its own to prove the mailbox."""
    with attached(rig, url, *options, detach=detach) as device:
        device.write(2 * AT, marked(b"first"))
        device.sync()
        yield device
