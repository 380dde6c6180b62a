"""The bytes that are sent when the data is far larger than `memory`."""

from tests.bench.contenders import BASELINE
from tests.bench.experiment import Case, Experiment
from tests.bench.workload import Workload
from tests.bench.workloads.blocks import DATA, Load
from tests.bench.workloads.copies import DatabasePages, FileCopy, TreeCopy
from tests.bench.workloads.mariadb import SysbenchToCheckpoint
from tests.bench.workloads.postgres import Pgbench
from tests.lab import KIB, MIB

MEMORY_MIB = 32
DATA_BYTES = 10 * MEMORY_MIB * MIB
PAGES = DATA_BYTES // (8 * KIB)


def tenfold(name: str, title: str, workload: Workload, *others: str) -> Case:
    contenders = (BASELINE, "bass", *others)
    return Case(name, title, workload, contenders, runs=1, options=(f"memory={MEMORY_MIB}M",))


def copy(name: str, title: str, workload: Workload) -> Case:
    return Case(name, title, workload, runs=1, options=("memory=64M",))


EXPERIMENT = Experiment(
    "large-data",
    [
        tenfold(
            "pages",
            "8 KiB pages with 110 changed bytes, read at random",
            DatabasePages(count=PAGES, file_bytes=DATA_BYTES),
        ),
        tenfold(
            "pages-scanned",
            "8 KiB pages with 110 changed bytes, read in order",
            DatabasePages(count=PAGES, file_bytes=DATA_BYTES, scanned=True),
        ),
        tenfold("postgresql", "PostgreSQL, from cold", Pgbench(count=6000, scale=22)),
        tenfold(
            "innodb",
            "InnoDB, from cold",
            SysbenchToCheckpoint(count=1000, engine="innodb", rows=1_400_000, choice="uniform"),
        ),
        tenfold(
            "cached-writes",
            "Writes of 100 bytes to cached pages",
            Load(count=10_000, size=100, file_bytes=DATA_BYTES, cached=True),
            "bass,bpf=off",
        ),
        copy(
            "cp",
            "`cp` of a cold file of 256 MiB",
            FileCopy(command=("cp", DATA, "copy"), file_bytes=256 * MIB),
        ),
        copy(
            "dd",
            "The same by reads and writes of 64 KiB",
            FileCopy(command=("dd", f"if={DATA}", "of=copy", "bs=64K"), file_bytes=256 * MIB),
        ),
        copy("cp-tree", "`cp -a` of 4,000 cold small files", TreeCopy(count=4000)),
    ],
    figures=("seconds", "sent", "sent_share", "bytes_share"),
)
