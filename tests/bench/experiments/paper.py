"""The paper's applications, at its sizes, with less page cache than data."""

from tests.bench.contenders import NO_OVERLAY, RING
from tests.bench.experiment import Case, Experiment
from tests.bench.workload import Workload
from tests.bench.workloads.mariadb import SysbenchAfterDroppedCache
from tests.bench.workloads.mongodb import YcsbLoad
from tests.bench.workloads.postmark import PostMark
from tests.lab import GIB, MIB

# Its guest shared 10 Gigabit Ethernet equally with four others.
BYTES_PER_SECOND = 10**10 // 8 // 5


def as_in_paper(name: str, title: str, workload: Workload, memory_mib: int, paper: str) -> Case:
    return Case(
        name,
        f"{title}, in {memory_mib} MiB",
        workload,
        once=(RING, NO_OVERLAY),
        paper=paper,
        runs=1,
        bytes_per_second=BYTES_PER_SECOND,
        memory_bytes=memory_mib * MIB,
        # The volume's memory is outside the limit, so it must not be a second page cache.
        options=("memory=32M",),
        fs_options=("data=writeback",),
        lun_bytes=4 * GIB,
        time_limit_seconds=3600,
    )


EXPERIMENT = Experiment(
    "paper",
    [
        as_in_paper(
            "postmark",
            "PostMark: 400,000 transactions on 100,000 files",
            PostMark(count=400_000),
            memory_mib=512,
            paper="1.68×, 52% of the bytes",
        ),
        as_in_paper(
            "sysbench",
            "Sysbench: 200,000 MyISAM inserts by 20 threads",
            SysbenchAfterDroppedCache(
                count=200_000, engine="myisam", script="oltp_insert", rows=1_000_000, threads=20
            ),
            memory_mib=256,
            paper="1.8×, 79% of the bytes",
        ),
        as_in_paper(
            "ycsb",
            "YCSB: 750,000 MongoDB inserts",
            YcsbLoad(count=750_000),
            memory_mib=640,
            paper="1.34×, 41% of the bytes",
        ),
    ],
    figures=("rate", "bytes", "cpu_us", "peak_mib"),
    is_long=True,
)
