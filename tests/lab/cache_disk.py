"""A cache on a local disk, and data that is several times too large for the one in memory."""

import contextlib
import os
import random
import signal
from collections.abc import Iterator
from pathlib import Path

from tests.lab import KIB, MIB, Mount, Rig, Volume, wait_for
from tests.lab.contents import noise
from tests.lab.files import opened
from tests.lab.system import read_aligned

MEMORY = "memory=8M"  # under 1.5 MiB of it hold blocks, or 3.5 MiB without the overlay
DATA = noise(12 * MIB)
CHUNK = 64 * KIB


def read_back(volume: Volume, path: Path, content: bytes | bytearray) -> int:
    """Checks every byte, past the page cache and not as a stream. Returns the bytes fetched."""
    offsets = list(range(0, len(content), CHUNK))
    random.Random(0).shuffle(offsets)
    before = volume.network.traffic()
    with opened(path, os.O_RDONLY | os.O_DIRECT) as descriptor:
        for offset in offsets:
            is_right = read_aligned(descriptor, CHUNK, offset) == content[offset : offset + CHUNK]
            assert is_right, f"wrong data in the chunk at {offset}"
    return (volume.network.traffic() - before).received


def fill_cache(volume: Volume, path: Path, content: bytes | bytearray) -> None:
    """One pass may not do: what the disk cannot take at once is not cached."""

    wait_for(lambda: read_back(volume, path, content) < CHUNK, "a pass that fetches nothing")


def helper_of(pids: list[int]) -> int:
    """The bassd-cache of the mount that has these processes."""
    (helper,) = (
        int(child)
        for pid in pids
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        if Path(f"/proc/{child}/comm").read_text() == "bassd-cache\n"
    )
    return helper


@contextlib.contextmanager
def stopped(*pids: int) -> Iterator[None]:
    descriptors = [os.pidfd_open(pid) for pid in pids]
    for descriptor in descriptors:
        signal.pidfd_send_signal(descriptor, signal.SIGSTOP)
    try:
        yield
    finally:
        for descriptor in descriptors:
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(descriptor, signal.SIGCONT)
            os.close(descriptor)


class CachedMount:
    """A mount with cache=`directory`, whose file `path` should hold `content`."""

    def __init__(self, rig: Rig, directory: Path, *options: str, fs: str = "ext4") -> None:
        image = rig.image(fs)
        image.write_files({"data": DATA})
        self.volume = rig.volume(image)
        self.mount: Mount = rig.mount(self.volume, MEMORY, f"cache={directory}", *options)
        self.path = self.mount.path / "data"
        self.content = bytearray(DATA)

    def read_back(self) -> int:
        return read_back(self.volume, self.path, self.content)

    def fill(self) -> None:
        fill_cache(self.volume, self.path, self.content)

    def write(self, length: int, within: int = 0, seed: int = 1) -> None:
        """Changes the same part of every eighth chunk, and syncs."""
        with opened(self.path) as descriptor:
            for offset in range(within, len(self.content), 8 * CHUNK):
                data = self.content[offset : offset + length] = noise(length, offset + seed)
                assert os.pwrite(descriptor, data, offset) == length
            os.fsync(descriptor)

    def helper(self) -> int:
        return helper_of(self.mount.pids)

    def cache_file(self) -> Path:
        """It has no name but this."""
        links = Path(f"/proc/{self.helper()}/fd").iterdir()
        (link,) = (link for link in links if link.is_file() and link.stat().st_nlink == 0)
        return link

    def reason(self) -> str:
        return str(self.mount.status()["features"]["cache"]["reason"])

    def total(self, counter: str) -> int:
        return sum(each[counter] for each in self.mount.stats()["classes"].values())

    def finish(self) -> None:
        """Unmounts, and checks what is stored."""
        self.mount.umount()
        is_right = self.volume.image.read_file("data") == self.content
        assert is_right, "the image has wrong data"
        self.volume.image.fsck()
