"""How long programs pause while `bassctl restart` hands their mount over."""

import contextlib
import os
import resource
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tests.bench.workload import Site, Work, Workload
from tests.bench.workloads.blocks import DATA, PAGE, make_random_file
from tests.lab import MIB, Rig
from tests.lab.commands import status_of
from tests.lab.files import opened

FILES_IN_A_DIRECTORY = 1000
DATA_BYTES = 256 * MIB


@dataclass(kw_only=True)
class Restarts(Workload):
    """A program makes cold writes as fast as it can, and syncs every hundredth."""

    inodes: int
    open_files: int

    def _paths(self, root: Path) -> Iterator[Path]:
        for number in range(self.inodes):
            yield root / str(number // FILES_IN_A_DIRECTORY) / str(number)

    def prepare(self, rig: Rig, root: Path) -> None:
        make_random_file(root / DATA, DATA_BYTES)
        for path in self._paths(root):
            path.parent.mkdir(exist_ok=True)
            path.touch()

    @contextlib.contextmanager
    def session(self, site: Site) -> Iterator[None]:
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        with contextlib.ExitStack() as files:
            for number, path in enumerate(self._paths(site.root)):
                path.stat()
                if number < self.open_files:
                    files.enter_context(opened(path))
            yield

    def run(self, site: Site) -> Work:
        rng, started = site.generator(), time.perf_counter()
        pauses_ms = []
        with opened(site.root / DATA) as file, ThreadPoolExecutor() as pool:
            for _ in range(site.count):
                restart = pool.submit(site.rig.bassctl, "restart", site.mountpoint)
                longest, calls = 0.0, 0
                while not restart.done():
                    before = time.perf_counter()
                    os.pwrite(file, rng.randbytes(100), rng.randrange(DATA_BYTES // PAGE) * PAGE)
                    if (calls := calls + 1) % 100 == 0:
                        os.fsync(file)
                    longest = max(longest, time.perf_counter() - before)
                restart.result()
                pauses_ms.append(longest * 1000)
        site.pids = status_of(site.rig, site.mountpoint)["pids"]
        site.notes["pause_median_ms"] = statistics.median(pauses_ms)
        site.notes["pause_longest_ms"] = max(pauses_ms)
        return Work(site.count, time.perf_counter() - started)

    def reference(self) -> None:
        return None
