"""Small writes that the overlay holds, and the routes by which they leave."""

import contextlib
import json
import mmap
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tests.lab import Mount, Rig, wait_for
from tests.lab.contents import noise
from tests.lab.files import opened
from tests.lab.system import MAP_LOCKED, PAGE, Mapping

KEEP = "max-age=600"  # held bytes then stay until something has a reason to drain them
METADATA = 8 * PAGE  # what a file system may read at any time, such as its bitmaps


class CheckedFile:
    """An open file, and what it should contain."""

    def __init__(self, descriptor: int, content: bytes) -> None:
        self.descriptor, self.content = descriptor, bytearray(content)

    def write(self, data: bytes, offset: int) -> None:
        assert os.pwrite(self.descriptor, data, offset) == len(data)
        self.content += bytes(max(0, offset - len(self.content)))
        self.content[offset : offset + len(data)] = data

    def scatter(self, pages: range, length: int = 100, within: int = 1001) -> None:
        for page in pages:
            self.write(noise(length, page + 1), page * PAGE + within)

    def check(self) -> None:
        """Reads it all from the overlay, past the kernel's cache above that."""
        os.posix_fadvise(self.descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        assert os.pread(self.descriptor, len(self.content) + 1, 0) == self.content


@contextlib.contextmanager
def checked_file(path: Path, content: bytes) -> Iterator[CheckedFile]:
    with opened(path) as descriptor:
        yield CheckedFile(descriptor, content)


def open_files(rig: Rig, mount: Mount) -> dict[str, dict[str, Any]]:
    stats = json.loads(rig.bassctl("stats", mount.path, "--json", "--files").stdout)
    return {os.path.relpath(mount.path / file["path"], mount.path): file for file in stats["files"]}


def wait_until_settled(rig: Rig, mount: Mount) -> None:
    """The kernel tells the overlay of a close only after that has returned."""
    wait_for(lambda: not open_files(rig, mount), "the closes")
    mount.flush()


def routes(mount: Mount) -> dict[str, int]:
    """The bytes that took each route, leaving out the unused ones."""
    stats = mount.stats()
    taken = {route: stats[f"{route}_route_bytes"] for route in ("patch", "sector", "cache")}
    return {route: count for route, count in taken.items() if count}


def lower_file(mount: Mount, name: str) -> contextlib.AbstractContextManager[int]:
    """Opens, for reading, what lies below a file that is open."""
    links = Path(f"/proc/{mount.status()['pids'][0]}/fd")
    (link,) = (link for link in links.iterdir() if os.path.realpath(link).endswith(f"/{name}"))
    return opened(link, os.O_RDONLY)


def kept_in_cache(mount: Mount, name: str) -> Mapping:
    """Locks the pages below a file. Some machines evict clean pages with memory to spare."""
    with opened(mount.path / name, os.O_RDONLY), lower_file(mount, name) as lower:
        size = os.fstat(lower).st_size
        return Mapping(lower, size, writable=False, flags=mmap.MAP_SHARED | MAP_LOCKED)
