"""How long programs pause for a restart or a failover."""

from tests.bench.experiment import Case, Experiment
from tests.bench.workloads.failovers import Failovers
from tests.bench.workloads.restarts import Restarts
from tests.lab import MIB, Network
from tests.lab.paths import unplug

FIGURES = ("pause_median_ms", "pause_longest_ms")

RESTART = Experiment(
    "restart",
    [
        Case(
            name,
            f"{inodes:,} cached inodes, {open_files:,} open files",
            Restarts(count=10, inodes=inodes, open_files=open_files),
            contenders=("bass",),
            runs=1,
        )
        for name, inodes, open_files in (("few", 100, 10), ("many", 100_000, 10_000))
    ],
    figures=FIGURES,
)

FAILOVER = Experiment(
    "failover",
    [
        Case(
            f"{name}-{write_bytes}",
            f"{title}, writes of {size}",
            Failovers(count=9, write_bytes=write_bytes, fault=fault),
            contenders=("bass",),
            runs=1,
            spare_path=True,
        )
        for name, title, fault in (
            ("reset", "The connection is reset", unplug),
            ("silent", "The path stops forwarding", Network.stall),
        )
        for size, write_bytes in (("100 bytes", 100), ("8 MiB", 8 * MIB))
    ],
    figures=FIGURES,
)

EXPERIMENTS = (RESTART, FAILOVER)
