"""What a workload is: how to prepare it, run it and check what it stored."""

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tests.lab import LabError, Rig, run


@dataclass
class Site:
    """Where a workload runs, and how many operations it does."""

    rig: Rig
    root: Path
    count: int
    direct_depth: int = 0  # use O_DIRECT, with this many writes in flight
    pids: Sequence[int] = ()  # the processes that serve `root`
    notes: dict[str, float] = field(default_factory=dict)  # further figures for the sample


@dataclass(frozen=True)
class Work:
    operations: int
    seconds: float
    mean_us: float | None = None
    p99_us: float | None = None
    digest: str = ""  # of all that was read


def work_from(latencies_us: Sequence[float], seconds: float) -> Work:
    p99_us = sorted(latencies_us)[int(0.99 * len(latencies_us))]
    return Work(len(latencies_us), seconds, statistics.fmean(latencies_us), p99_us)


def repeat(site: Site, operation: Callable[[int], object]) -> Work:
    """Times `operation(0)`, `operation(1)` and so on."""
    latencies_us = []
    started = previous = time.perf_counter()
    for number in range(site.count):
        operation(number)
        now = time.perf_counter()
        latencies_us.append((now - previous) * 1e6)
        previous = now
    return work_from(latencies_us, previous - started)


@dataclass(kw_only=True)
class Workload:
    count: int
    short_count: int = 0  # in place of `count` where partial writes wait, if that takes minutes

    def prepare(self, rig: Rig, root: Path) -> None:
        """Makes the files that each run then finds, cold."""

    @contextlib.contextmanager
    def session(self, site: Site) -> Iterator[None]:
        """Surrounds the measurement: warms caches, runs servers."""
        yield

    def run(self, site: Site) -> Work:
        raise NotImplementedError

    def verify(self, stored: Site, work: Work, prepared: Path) -> None:
        """Checks the LUN's files, mounted without BASS, against the same work done on tmpfs."""
        expected = Site(stored.rig, stored.rig.directory("expected"), work.operations)
        run("cp", "-aT", prepared, expected.root)
        with self.session(expected):
            if self.run(expected).digest != work.digest:
                raise LabError("the workload read wrong data")
        run("diff", "-rq", "--exclude=lost+found", expected.root, stored.root)
