"""Work that shows whether the agent stays within bounds."""

import contextlib
import os
import random
import resource
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tests.bench import usage
from tests.bench.workload import Site, Work, Workload, repeat
from tests.bench.workloads.blocks import DATA, PAGE, Load, OneFile, make_random_file
from tests.bench.workloads.files import append
from tests.lab import MIB, LabError, Rig
from tests.lab.files import opened

BYSTANDER = "bystander"
BYSTANDER_BYTES = 32 * MIB


@contextlib.contextmanager
def bystander(
    task: Callable[[Path, threading.Event], list[float]], site: Site
) -> Iterator[Future[list[float]]]:
    """Runs `task` on a file of its own until the block ends."""
    stop = threading.Event()
    with ThreadPoolExecutor() as pool:
        try:
            yield pool.submit(task, site.root / BYSTANDER, stop)
        finally:
            stop.set()


def read_cold_pages(path: Path, stop: threading.Event) -> list[float]:
    """Reads a new page every 20 ms until told to stop, and returns each read's milliseconds."""
    pages = list(range(BYSTANDER_BYTES // PAGE))
    random.Random(1).shuffle(pages)
    latencies_ms = []
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        for page in pages:
            started = time.perf_counter()
            os.pread(file.fileno(), PAGE, page * PAGE)
            latencies_ms.append((time.perf_counter() - started) * 1000)
            if stop.wait(0.02):
                break
    return latencies_ms


@dataclass(kw_only=True)
class LoadBesideReader(Load):
    def prepare(self, rig: Rig, root: Path) -> None:
        super().prepare(rig, root)
        make_random_file(root / BYSTANDER, BYSTANDER_BYTES)

    def run(self, site: Site) -> Work:
        with bystander(read_cold_pages, site) as reader:
            work = super().run(site)
        site.notes["read_median_ms"] = statistics.median(reader.result())
        site.notes["read_slowest_ms"] = max(reader.result())
        return work


def sync_now_and_then(path: Path, stop: threading.Event) -> list[float]:
    """Rewrites and syncs a page twice a second until told to stop; returns the milliseconds."""
    latencies_ms = []
    with opened(path) as file:
        while True:
            started = time.perf_counter()
            os.pwrite(file, bytes(PAGE), 0)
            os.fsync(file)
            latencies_ms.append((time.perf_counter() - started) * 1000)
            if stop.wait(0.5):
                return latencies_ms


@dataclass(kw_only=True)
class LoadBesideSyncs(Load):
    def prepare(self, rig: Rig, root: Path) -> None:
        super().prepare(rig, root)
        make_random_file(root / BYSTANDER, MIB)

    def run(self, site: Site) -> Work:
        with bystander(sync_now_and_then, site) as syncer:
            work = super().run(site)
        site.notes["drain_seconds"] = work.seconds - work.operations * (work.mean_us or 0) / 1e6
        site.notes["sync_slowest_ms"] = max(syncer.result())
        return work


@dataclass(kw_only=True)
class BlockedWriters(Workload):
    """On a frozen mount, each thread writes to a file of its own, and another file is read."""

    size: int
    frozen_seconds: float = 2

    def prepare(self, rig: Rig, root: Path) -> None:
        make_random_file(root / BYSTANDER, BYSTANDER_BYTES)
        for number in range(self.count):
            (root / str(number)).write_bytes(bytes(PAGE))

    def run(self, site: Site) -> Work:
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        data, stop = random.Random(1).randbytes(self.size), threading.Event()
        with contextlib.ExitStack() as stack:
            paths = [site.root / str(number) for number in range(site.count)]
            files = [stack.enter_context(opened(path)) for path in paths]
            pool = stack.enter_context(ThreadPoolExecutor(site.count + 1))
            with self._frozen(site):
                reader = pool.submit(read_cold_pages, site.root / BYSTANDER, stop)
                writes = [pool.submit(os.pwrite, file, data, 0) for file in files]
                time.sleep(self.frozen_seconds)
                stop.set()
            thawed = time.perf_counter()
            if {write.result() for write in writes} != {self.size}:
                raise LabError("a write was short")
            seconds = time.perf_counter() - thawed
        site.notes["read_median_ms"] = statistics.median(reader.result())
        site.notes["read_slowest_ms"] = max(reader.result())
        return Work(site.count, seconds)

    @staticmethod
    @contextlib.contextmanager
    def _frozen(site: Site) -> Iterator[None]:
        """Not on the tmpfs that gives the expected result."""
        if site.pids:
            site.rig.bassctl("freeze", site.mountpoint)
        try:
            yield
        finally:
            if site.pids:
                site.rig.bassctl("thaw", site.mountpoint)


@dataclass(kw_only=True)
class Soak(OneFile):
    """Rounds of partial writes, reads, syncs and short-lived files.

    Growth is taken over the last two thirds, by when the bounded caches have filled.
    """

    def run(self, site: Site) -> Work:
        generator = random.Random(1)
        readings = []

        def one_round(number: int) -> None:
            with (site.root / DATA).open("r+b", buffering=0) as file:
                for _ in range(50):
                    offset = generator.randrange(self.file_bytes - PAGE)
                    os.pwrite(file.fileno(), generator.randbytes(300), offset)
                os.pread(file.fileno(), PAGE, offset)
                append(site.root / f"new{number}", generator.randbytes(6000))
                os.fsync(file)
            (site.root / f"new{number}").rename(site.root / f"kept{number % 100}")
            if number in (site.count // 3, site.count - 1):
                readings.append(self._settled_usage(site))

        work = repeat(site, one_round)
        site.notes["descriptor_growth"] = readings[-1][0] - readings[0][0]
        site.notes["memory_growth_mib"] = readings[-1][1] - readings[0][1]
        return work

    @staticmethod
    def _settled_usage(site: Site) -> tuple[int, float]:
        # The kernel tells FUSE of closed files in the background.
        time.sleep(0.2)
        return len(usage.descriptors(site.pids)), usage.memory_mib(site.pids, "VmRSS")


@dataclass(kw_only=True)
class Idle(Load):
    """Writes, then watches the processes do nothing."""

    idle_seconds: float = 5

    def run(self, site: Site) -> Work:
        work = super().run(site)
        if site.pids:
            time.sleep(1)
            before = usage.cpu_seconds(site.pids)
            time.sleep(self.idle_seconds)
            used = usage.cpu_seconds(site.pids) - before
            site.notes["idle_cpu_percent"] = 100 * used / self.idle_seconds
        return work
