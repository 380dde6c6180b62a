"""What a workload is: how to prepare it, run it and check what it stored."""

import contextlib
import hashlib
import random
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from tests.lab import MIB, Network, Rig
from tests.lab.cgroup import MemoryLimit
from tests.lab.processes import Argument

# The directories at the root of each volume. No workload touches the second.
WORK_DIRECTORY, OTHER_DIRECTORY = "work", "other"

Contents = dict[str, str]  # a digest for each file, mailbox or the like


@dataclass
class Site:
    """Where a workload runs, and how many operations it does in a round."""

    rig: Rig
    root: Path
    count: int = 0
    direct_depth: int = 0  # use O_DIRECT, with this many writes in flight
    pids: Sequence[int] = ()  # the processes that serve `root`
    device: Path | None = None  # below the ext4 or XFS
    paths: Sequence[Network] = ()  # to the target, if there are several
    memory: MemoryLimit | None = None
    spare_bytes: int = 0  # memory that BASS would have taken, on a stack without it
    names_files: bool = False  # use `bassctl cache keep`
    launcher: tuple[Argument, ...] = ()  # `bassctl run`, for a contender that has it
    round: int = 0  # how many rounds the files have been through
    measured: bool = False  # true from the last round on
    notes: dict[str, float] = field(default_factory=dict)  # further figures for the sample

    @property
    def mountpoint(self) -> Path:
        return self.root.parent

    @property
    def wrapper(self) -> tuple[Argument, ...]:
        """Goes before the command of the program that uses the files."""
        return (*(self.memory.wrapper if self.memory else ()), *self.launcher)

    def generator(self) -> random.Random:
        """The same for every contender. No round repeats the choices or the data of another."""
        return random.Random(f"round {self.round}")


@dataclass(frozen=True)
class Work:
    operations: int
    seconds: float
    mean_us: float | None = None
    p99_us: float | None = None
    digest: str = ""  # of all that was read
    median_us: float | None = None


def digest_of(data: bytes) -> str:
    return hashlib.sha1(data).hexdigest()


def files_under(root: Path) -> list[Path]:
    return [path for path in root.rglob("*") if path.is_file()]


def read_through(path: Path) -> None:
    with path.open("rb", buffering=0) as file:
        while file.read(MIB):
            pass


def work_from(latencies_us: Sequence[float], seconds: float) -> Work:
    p99_us = sorted(latencies_us)[int(0.99 * len(latencies_us))]
    return Work(len(latencies_us), seconds, statistics.fmean(latencies_us), p99_us)


def repeat(site: Site, operation: Callable[[int], object], clients: int = 1) -> Work:
    return timed_calls(site.count, operation, clients)


def timed_calls(count: int, operation: Callable[[int], object], clients: int) -> Work:
    """Times `operation(0)`, `operation(1)` and so on, dealt out to `clients` threads."""

    def client(first: int) -> list[float]:
        latencies_us = []
        previous = time.perf_counter()
        for number in range(first, count, clients):
            operation(number)
            now = time.perf_counter()
            latencies_us.append((now - previous) * 1e6)
            previous = now
        return latencies_us

    started = time.perf_counter()
    if clients == 1:
        latencies_us = client(0)
    else:
        with ThreadPoolExecutor(clients) as pool:
            latencies_us = [each for some in pool.map(client, range(clients)) for each in some]
    return work_from(latencies_us, time.perf_counter() - started)


@dataclass(kw_only=True)
class Workload:
    """The methods are in the order of their use. Only `run` is timed."""

    count: int
    short_count: int = 0  # in place of `count` where partial writes wait, if that takes minutes

    def lacks(self) -> str:
        """What it needs that this machine does not have, and that no package list can bring."""
        return ""

    def prepare(self, rig: Rig, root: Path) -> None:
        """Makes the files that each sample then finds, cold."""

    @contextlib.contextmanager
    def session(self, site: Site) -> Iterator[None]:
        """Surrounds the rounds on one mount: opens files, runs servers."""
        yield

    def warm_up(self, site: Site) -> None:
        """For a warm case, brings all the data into the cache that the program relies on."""
        for path in files_under(site.root):
            read_through(path)

    def stage(self, site: Site) -> None:
        """Makes the input of the next round."""

    def run(self, site: Site) -> Work:
        raise NotImplementedError

    def check(self, stored: Site, rounds: Sequence[Work]) -> None:
        """The program's own checks of the LUN's files, which are mounted without BASS."""

    def reference(self) -> "Workload | None":
        """What must leave the same `contents` on tmpfs. None if no two runs are alike."""
        return self

    def contents(self, site: Site) -> Contents:
        def digest(path: Path) -> str:
            if path.is_dir():
                return "directory"
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha1").hexdigest()

        return {str(path.relative_to(site.root)): digest(path) for path in site.root.rglob("*")}
