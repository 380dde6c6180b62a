"""What programs do, one kind of step at a time: commits, appends, and work on names."""

from tests.bench.contenders import NO_OVERLAY
from tests.bench.experiment import Case, Experiment
from tests.bench.workload import OTHER_DIRECTORY, Workload
from tests.bench.workloads.files import (
    ConcurrentSyncs,
    Creates,
    MaildirDeliveries,
    MboxAppends,
    Metadata,
    SyncedAppends,
)
from tests.bench.workloads.postmark import PostMark
from tests.bench.workloads.sqlite import SqliteCommits
from tests.bench.workloads.trees import Du

BESIDE_OVERLAY = f"bass,overlay={OTHER_DIRECTORY}"
EACH_OFF = ("bass,barriers=off", "bass,bpf=off", "bass,diff=off", "bass,compress=off", NO_OVERLAY)


def commits(name: str, title: str, workload: Workload) -> Case:
    return Case(name, title, workload, once=(*EACH_OFF, "bass-stock"))


def names(name: str, title: str, workload: Workload) -> Case:
    return Case(name, title, workload, ("plain", "bass", BESIDE_OVERLAY), once=(NO_OVERLAY,))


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
        *(
            Case(
                name,
                f"3,000 synced writes by 16 threads, to {title}",
                ConcurrentSyncs(count=3000, files=files),
                once=(NO_OVERLAY,),
            )
            for name, title, files in (("many-logs", "a file each", 16), ("one-log", "one file", 1))
        ),
        Case("maildir", "300 deliveries to cold maildirs", MaildirDeliveries(count=300)),
        Case(
            "mbox", "500 appends to cold files, each with fsync", MboxAppends(count=500, sync=True)
        ),
    ],
)

SYNCS = Experiment(
    "syncs",
    [
        Case(
            fs,
            f"100 appends on {title}, each with fdatasync, at 5 ms",
            SyncedAppends(count=100),
            contenders=(f"plain{suffix}", f"bass{suffix}"),
            rtt_us=5000,
        )
        for fs, title, suffix in (("ext4", "ext4", ""), ("xfs", "XFS", "-xfs"))
    ],
    figures=("round_trips", "rate"),
)

FILES = Experiment(
    "files",
    [
        Case(
            "mbox",
            "300 bytes appended to each of 1,500 cold files",
            MboxAppends(count=1500),
            once=("bass-stock", "bass-directory"),
        ),
        names("create", "10,000 small files made", Creates(count=10_000)),
        names("rename", "5,000 small files made and renamed", Metadata(count=5000)),
        names("du", "`du` of a cold tree of 10,000 files", Du(count=10_000)),
        names("postmark", "20,000 PostMark transactions, all cached", PostMark(count=20_000)),
    ],
)

EXPERIMENTS = (COMMITS, SYNCS, FILES)
