"""Real programs."""

from tests.bench.experiment import Case, Experiment
from tests.bench.workload import Workload
from tests.bench.workloads.databases import MyisamInserts, Pgbench, SqliteCommits
from tests.bench.workloads.files import MboxAppends, Metadata, PostMark, SyncedAppends, Whisper

NO_OVERLAY = "bass,overlay=off"
EACH_OFF = ("bass,bpf=off", "bass,diff=off", "bass,compress=off", NO_OVERLAY, "bass-stock")


def commits(name: str, title: str, workload: Workload) -> Case:
    return Case(name, title, workload, once=EACH_OFF)


def server(name: str, title: str, workload: Workload, paper: str = "") -> Case:
    return Case(
        name,
        title,
        workload,
        contenders=("plain", "bass", NO_OVERLAY),
        once=("bass,compress=off",),
        paper=paper,
    )


COMMITS = Experiment(
    "commits",
    [
        commits(
            "sqlite-journal",
            "300 SQLite commits, rollback journal",
            SqliteCommits(count=300, journal_mode="DELETE"),
        ),
        commits(
            "sqlite-wal",
            "700 SQLite commits, new WAL",
            SqliteCommits(count=700, journal_mode="WAL"),
        ),
        Case(
            "sqlite-wal-reused",
            "1,000 SQLite commits and a checkpoint, reused WAL",
            SqliteCommits(count=1000, journal_mode="WAL", earlier_commits=1100),
        ),
        commits("log", "600 appends of 100 bytes, each with fdatasync", SyncedAppends(count=600)),
    ],
)

APPLICATIONS = Experiment(
    "applications",
    [
        Case(
            "mbox",
            "300 bytes appended to each of 1,500 cold files",
            MboxAppends(count=1500),
            once=("bass-stock", "bass-directory"),
        ),
        Case("whisper", "A point in each of 1,000 cold whisper files", Whisper(count=1000)),
        Case(
            "myisam",
            "5,000 sysbench inserts, MyISAM",
            MyisamInserts(count=5000),
            paper="1.8×, 79% of the bytes",
        ),
        server("pgbench", "3,000 pgbench transactions, 4 clients", Pgbench(count=3000)),
        server(
            "postmark",
            "20,000 PostMark transactions",
            PostMark(count=20_000),
            "1.68×, 52% of the bytes",
        ),
        Case(
            "metadata",
            "10,000 small files made and renamed",
            Metadata(count=10_000),
            contenders=("plain", "bass", NO_OVERLAY),
        ),
    ],
)

EXPERIMENTS = (COMMITS, APPLICATIONS)
