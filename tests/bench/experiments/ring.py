"""Programs under `bassctl run`."""

from tests.bench.contenders import BASELINE, NO_OVERLAY, RING
from tests.bench.experiment import Case, Experiment
from tests.bench.experiments.writes import SHORT_COUNT, cold_writes
from tests.bench.workload import Workload
from tests.bench.workloads.blocks import CallCost, Load
from tests.bench.workloads.mariadb import SysbenchAfterDroppedCache
from tests.bench.workloads.postmark import PostMark
from tests.bench.workloads.shared_log import SharedLog
from tests.bench.workloads.trees import Rsync
from tests.lab import GIB, MIB

WITH_AND_WITHOUT = (BASELINE, "bass", RING)

RING_WRITES = Experiment(
    "ring",
    [
        Case(
            "cold",
            "100,000 cold unaligned writes of 100 bytes",
            cold_writes(100),
            contenders=WITH_AND_WITHOUT,
        ),
        Case(
            "read-back",
            "20,000 such writes, each read back at once",
            Load(count=20_000, size=100, read_at_once=True, short_count=SHORT_COUNT),
            contenders=(BASELINE, RING),
        ),
        Case(
            "cached",
            "300,000 cached writes of 100 bytes",
            Load(count=300_000, size=100, file_bytes=64 * MIB, cached=True),
            contenders=("local", "bass,absorb=always", f"{RING},absorb=always"),
        ),
        Case(
            "myisam",
            "20,000 MyISAM inserts, with only the key buffer warm",
            SysbenchAfterDroppedCache(
                count=20_000, engine="myisam", script="oltp_insert", rows=1_000_000
            ),
            contenders=WITH_AND_WITHOUT,
            once=("local",),
            earlier_mount=True,
            memory_bytes=GIB,
        ),
    ],
    figures=("rate", "median_us", "p99_us", "cpu_us"),
)

RING_SYNCS = Experiment(
    "ring-syncs",
    [
        Case(
            "log",
            "16 threads append to one file and sync it, at 5 ms",
            SharedLog(count=800),
            contenders=WITH_AND_WITHOUT,
            once=(NO_OVERLAY,),
            rtt_us=5000,
        )
    ],
    figures=("round_trips", "rate"),
)


def elsewhere(name: str, title: str, workload: Workload) -> Case:
    """So small a difference takes many runs to show."""
    return Case(name, title, workload, contenders=("local", "local-run"), runs=9)


RING_ELSEWHERE = Experiment(
    "ring-elsewhere",
    [
        elsewhere("postmark", "20,000 PostMark transactions", PostMark(count=20_000)),
        elsewhere("rsync", "rsync of 3,000 files", Rsync(count=3000)),
    ],
    figures=("rate",),
)

RING_CALLS = Experiment(
    "ring-calls",
    [
        Case(
            call,
            f"Nothing but cached {call}s of 100 bytes",
            CallCost(count=1, call=call, file_bytes=8 * MIB, cached=True),
            contenders=("local-run",),
        )
        for call in ("read", "write")
    ],
    figures=("median_us", "added_ns", "added_percent"),
)

EXPERIMENTS = (RING_WRITES, RING_SYNCS, RING_ELSEWHERE, RING_CALLS)
