"""What an experiment is: the cases to measure, and the figures to show of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tests.bench.contenders import BASELINE
from tests.bench.results import Results
from tests.bench.workload import Workload
from tests.lab import GIB, MIB

USUAL_RTT_US = 300


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    workload: Workload
    contenders: Sequence[str] = (BASELINE, "bass")  # in each run; the first is the baseline
    once: Sequence[str] = ()  # in the first run only
    by_recency: str = ""  # the contender whose cache has no hints, as a second baseline
    paper: str = ""  # what the paper measured for the like
    runs: int = 3
    share: float = 1  # of the workload's operations
    earlier_mount: bool = False  # an unmeasured round comes first, on a mount of its own
    warm: bool = False  # the data is read, and an unmeasured round comes first on the same mount
    rtt_us: int = USUAL_RTT_US
    staged_nearby: bool = False  # the round trip is added only for the measured round
    bytes_per_second: int = 0
    spare_path: bool = False  # BASS gets a second portal, as far away as the first
    disk_read_us: int = 0  # with this, the LUN is a block device whose reads take so long
    disk_depth: int = 0  # and which works on so many at once
    options: tuple[str, ...] = ()  # for every BASS contender
    fs_options: tuple[str, ...] = ()  # for every contender's ext4 or XFS
    memory_bytes: int = 0  # for the program and its page cache; see `Site.wrapper`
    agent_bytes: int = 0  # BASS's `memory`. Without BASS, the program gets as much more
    rbd_images: int = 0  # in place of a LUN; the workload runs on all of them at once
    lun_bytes: int = 2 * GIB
    time_limit_seconds: int = 180  # for one sample

    @property
    def bass_options(self) -> tuple[str, ...]:
        memory = (f"memory={self.agent_bytes // MIB}M",) if self.agent_bytes else ()
        return (*memory, *self.options)


@dataclass(frozen=True)
class Experiment:
    name: str
    cases: Sequence[Case]
    figures: Sequence[str] = ("rate", "bytes", "p99_us", "cpu_us")
    table: Callable[[Results], str] | None = None  # Markdown, in place of the usual table
    is_long: bool = False  # it runs only when it is named

    def key(self, case: Case) -> str:
        return f"{self.name}/{case.name}"
