"""Opening and writing files."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from tests.lab import Mount, wait_for


@contextlib.contextmanager
def opened(path: Path, flags: int = os.O_RDWR, mode: int = 0o666) -> Iterator[int]:
    descriptor = os.open(path, flags, mode)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def store(path: Path, content: bytes, mode: int = 0o666) -> Path:
    """Makes a file whose blocks are allocated and on the disk."""
    with opened(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as descriptor:
        assert os.write(descriptor, content) == len(content)
        os.fchmod(descriptor, mode)
        os.fsync(descriptor)
    return path


def write_until_mailbox_is_on(mount: Mount) -> None:
    """The search for it runs beside the writes, and only a later one can prove it."""

    def is_on() -> bool:
        write_synced(mount, "proof", os.urandom(16))
        return mount.feature("mailbox") == "on"

    wait_for(is_on, "the mailbox to be on")


def write_synced(mount: Mount, name: str, data: bytes, offset: int = 0) -> None:
    with open(os.open(mount.path / name, os.O_RDWR | os.O_CREAT), "r+b", buffering=0) as file:
        assert os.pwrite(file.fileno(), data, offset) == len(data)
        os.fsync(file.fileno())
