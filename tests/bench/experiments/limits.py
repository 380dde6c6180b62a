"""Memory, growth and idleness."""

from tests.bench.experiment import Case, Experiment
from tests.bench.experiments.writes import SHORT_COUNT
from tests.bench.workload import Workload
from tests.bench.workloads.blocks import Load
from tests.bench.workloads.files import MboxAppends
from tests.bench.workloads.limits import (
    BlockedWriters,
    Idle,
    LoadBesideReader,
    LoadBesideSyncs,
    Soak,
)
from tests.lab import GIB, KIB, MIB

SMALL_MEMORY = ("memory=32M",)


def slow_network(name: str, title: str, workload: Workload) -> Case:
    return Case(
        name,
        f"{title}, 10 times `memory`, at 50 MB/s",
        workload,
        runs=1,
        bytes_per_second=50_000_000,
        options=SMALL_MEMORY,
    )


MEMORY = Experiment(
    "memory",
    [
        Case(
            "sustained",
            "Cold writes of 2,048 bytes, 16 times `memory`",
            Load(count=262_144, size=2 * KIB, file_bytes=GIB, short_count=SHORT_COUNT),
            runs=1,
            options=SMALL_MEMORY,
        ),
        slow_network(
            "slow-partial",
            "Cold writes of 2,560 bytes",
            LoadBesideReader(count=131_072, size=2560, short_count=SHORT_COUNT),
        ),
        slow_network(
            "slow-stream",
            "A new file",
            LoadBesideReader(count=320, size=MIB, sequential=True, exists=False),
        ),
        Case(
            "blocked",
            "1,500 threads write 120 KB each to a frozen mount with `memory=8M`",
            BlockedWriters(count=1500, size=120_000),
            contenders=("bass",),
            runs=1,
            options=("memory=8M", "absorb=always"),
        ),
    ],
    figures=("rate", "peak_mib", "read_median_ms", "read_slowest_ms"),
)


def tenfold(name: str, what: str, usual: Workload, large: Workload) -> list[Case]:
    return [
        Case(name, f"{usual.count:,} {what}", usual, ("bass",), runs=1),
        Case(f"{name}-10x", f"{large.count:,} {what}", large, ("bass",), runs=1),
    ]


GROWTH = Experiment(
    "growth",
    [
        *tenfold(
            "ranges",
            "separate cold writes of 100 bytes",
            Load(count=100_000, size=100, slot=512),
            Load(count=1_000_000, size=100, slot=512),
        ),
        *tenfold(
            "files", "cold files appended to", MboxAppends(count=1500), MboxAppends(count=15_000)
        ),
    ],
    figures=("seconds", "peak_mib"),
)

STEADY = Experiment(
    "steady",
    [
        Case(
            "soak",
            "3,000 rounds of writes, reads, syncs and new files",
            Soak(count=3000, file_bytes=256 * MIB),
            contenders=("bass",),
            runs=1,
            options=SMALL_MEMORY,
        ),
        Case(
            "idle",
            "Five idle seconds after some writes",
            Idle(count=2000, size=512, file_bytes=16 * MIB),
            contenders=("bass",),
            runs=1,
        ),
    ],
    figures=("seconds", "descriptor_growth", "memory_growth_mib", "idle_cpu_percent"),
)

SLOW_DISK = Experiment(
    "slow-disk",
    [
        Case(
            f"depth-{depth}",
            f"Cold writes of 12 bytes; the disk does {reads}",
            LoadBesideSyncs(count=count, size=12, file_bytes=256 * MIB, short_count=600),
            contenders=("plain", "bass", "bass-stock"),
            runs=1,
            disk_read_us=5000,
            disk_depth=depth,
        )
        for depth, count, reads in ((1, 2000, "one read at a time"), (32, 40_000, "32 at once"))
    ],
    figures=("rate", "sync_slowest_ms", "drain_seconds"),
)

EXPERIMENTS = (SLOW_DISK, MEMORY, GROWTH, STEADY)
