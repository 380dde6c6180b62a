"""A memory cgroup of our own, to give programs less page cache than they have data."""

import contextlib
import errno
import math
import os
import tempfile
import time
from pathlib import Path

from tests.lab.processes import Argument, LabError, run, wait_for

FORGET_SECONDS = 0.1  # for a FUSE server to let go of the inodes that the kernel has dropped


def _own_cgroup() -> tuple[Path, bool]:
    """This process's memory cgroup, and whether it is of version 1."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    paths = dict(line.split(":", 2)[1:] for line in lines)
    is_v1 = "memory" in paths
    kind = ("--types=cgroup", "--options=memory") if is_v1 else ("--types=cgroup2",)
    mount = run("findmnt", "--first-only", "-no", "TARGET,FSROOT", *kind).stdout.split()
    return mount[0] / Path(paths["memory" if is_v1 else ""]).relative_to(mount[1]), is_v1


class MemoryLimit:
    """Bounds the memory, page cache included, of the processes that are put under it."""

    def __init__(self, limit_bytes: int) -> None:
        self._home, self._is_v1 = _own_cgroup()
        # In version 2, no cgroup but the root has both processes and limited children.
        beside = not self._is_v1 and (self._home / "memory.max").exists()
        parent = self._home.parent if beside else self._home
        limit = "memory.limit_in_bytes" if self._is_v1 else "memory.max"
        try:
            self.path = Path(tempfile.mkdtemp(prefix="bass-lab-", dir=parent))
        except OSError as error:
            raise LabError(f"cannot make a cgroup in {parent}: {error.strerror}") from error
        if not (self.path / limit).exists():
            self.path.rmdir()
            raise LabError(f"{parent} gives no memory controller to its children")
        (self.path / limit).write_text(str(limit_bytes))

    @property
    def wrapper(self) -> tuple[Argument, ...]:
        """Goes before a command that is to run under the limit."""
        return ("sh", "-c", 'echo $$ >"$0" && exec "$@"', self.path / "cgroup.procs")

    def add(self, pid: int) -> None:
        """What the process already has is not counted."""
        (self.path / "cgroup.procs").write_text(str(pid))

    def page_cache_bytes(self) -> int:
        counts = dict(map(str.split, (self.path / "memory.stat").read_text().splitlines()))
        return int(counts["cache" if self._is_v1 else "file"]) - int(counts["shmem"])

    def drop_page_cache(self) -> None:
        """Names and inodes too. Those below a FUSE mount come free only after those above."""
        usage = self.path / ("memory.usage_in_bytes" if self._is_v1 else "memory.current")
        before = math.inf
        while (now := int(usage.read_text())) < before:
            before = now
            self._reclaim()
            time.sleep(FORGET_SECONDS)

    def _reclaim(self) -> None:
        name = "memory.force_empty" if self._is_v1 else "memory.reclaim"
        # Version 2 says EAGAIN when it has reclaimed all that it can.
        with contextlib.suppress(BlockingIOError), (self.path / name).open("wb", 0) as file:
            os.write(file.fileno(), b"1T")

    def remove(self) -> None:
        """Any process that is left returns to the cgroup that it came from."""
        wait_for(self._try_to_remove, f"{self.path} to be empty")

    def _try_to_remove(self) -> bool:
        for pid in (self.path / "cgroup.procs").read_text().split():
            with contextlib.suppress(ProcessLookupError):
                (self._home / "cgroup.procs").write_text(pid)
        try:
            self.path.rmdir()
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
        return not self.path.exists()
