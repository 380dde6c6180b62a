"""Reads that the page cache cannot serve, and BASS's cache can."""

from tests.bench.contenders import BASELINE, CACHE_DIRECTORY
from tests.bench.experiment import Case, Experiment
from tests.bench.workload import Workload
from tests.bench.workloads.blocks import Load
from tests.bench.workloads.rereads import (
    QueryAfterIndexBuild,
    SearchAfterBackup,
    SteadyDeliveries,
    SteadyWhisper,
)
from tests.lab import GIB, KIB, MIB

RTT_US = 1000
MEMORY_BYTES = 8 * MIB
NO_LIMIT = 4 * GIB  # a cgroup only so that its page cache can be dropped


def on_disk(size: str, stack: str = "bass") -> str:
    return f"{stack},{CACHE_DIRECTORY},cache-size={size}"


def steady(name: str, title: str, workload: Workload, working_set_mib: int, own_mib: int) -> Case:
    """Both sizes were measured on the baseline with no limit: its caches, and the program's own."""
    return Case(
        name,
        f"{title} in steady state",
        workload,
        (BASELINE, on_disk("192M")),
        once=("bass,cache=off",),
        rtt_us=RTT_US,
        staged_nearby=True,
        agent_bytes=MEMORY_BYTES,
        memory_bytes=working_set_mib * MIB // 4 + own_mib * MIB,
    )


EXPERIMENT = Experiment(
    "cache",
    [
        Case(
            "search",
            "A search of 3,000 small files, after a backup",
            SearchAfterBackup(count=3000, backup_bytes=4 * (96 * MIB + MEMORY_BYTES)),
            (BASELINE, on_disk("96M") + ",bpf=off", on_disk("96M")),
            by_recency=on_disk("96M") + ",bpf=off",
            rtt_us=RTT_US,
            staged_nearby=True,
            agent_bytes=MEMORY_BYTES,
            memory_bytes=NO_LIMIT,
        ),
        Case(
            "query",
            "A query after an index build, with a buffer pool of 16 MiB",
            QueryAfterIndexBuild(parts=40_000, buffer_pool_bytes=16 * MIB),
            (BASELINE, on_disk("48M"), on_disk("48M", "bass-keep")),
            by_recency=on_disk("48M"),
            rtt_us=RTT_US,
            staged_nearby=True,
            agent_bytes=MEMORY_BYTES,
        ),
        steady("carbon", "carbon", SteadyWhisper(count=2400), working_set_mib=88, own_mib=2),
        steady(
            "dovecot",
            "Dovecot's deliveries",
            SteadyDeliveries(count=200, users=1000, messages=3, format="mdbox"),
            working_set_mib=84,
            own_mib=5,
        ),
        Case(
            "100g",
            "1 GiB read at random, with 4,096 MiB of `memory`",
            Load(count=8192, size=128 * KIB, file_bytes=GIB, write=False, read=True),
            (on_disk("100G"),),
            runs=1,
            agent_bytes=4 * GIB,
        ),
    ],
    figures=("rate", "bytes", "bytes_share", "page_cache_mib", "peak_mib"),
)
