"""BASS on Ceph RBD, beside the fastest way to run ext4 there without it."""

from functools import partial

from tests.bench.contenders import contender_named
from tests.bench.experiment import Case, Experiment
from tests.bench.experiments.writes import SHORT_COUNT, cold_writes
from tests.bench.figures import TITLES, figure, ratio
from tests.bench.results import Results
from tests.bench.tables import markdown
from tests.bench.workload import Workload
from tests.bench.workloads.blocks import Load
from tests.bench.workloads.files import SyncedAppends
from tests.bench.workloads.sqlite import SqliteCommits
from tests.lab import MIB

FIGURES = ("rate", "bytes", "osd_cpu_us", "cpu_us")


def table(name: str, cases: list[Case], results: Results) -> str:
    rows = []
    for case in cases:
        measured = results.cases.get(f"{name}/{case.name}", {})
        rivals = [each for stack, each in measured.items() if not contender_named(stack).bass]
        fastest = max(rivals, key=lambda samples: figure("rate", samples).median, default=[])
        for index, (stack, samples) in enumerate(measured.items()):
            contender = contender_named(stack)
            rows.append(
                [
                    "" if index else case.title,
                    contender.title,
                    *(figure(each, samples).text() for each in FIGURES),
                    ratio("rate", samples, fastest).text("×", True) if contender.bass else "",
                ]
            )
    titles = (TITLES[each] for each in FIGURES)
    return markdown(["Work", "Stack", *titles, "Rate against the fastest other"], rows)


def experiment(name: str, cases: list[Case]) -> Experiment:
    return Experiment(name, cases, FIGURES, partial(table, name, cases))


def on_one_image(name: str, title: str, workload: Workload) -> Case:
    contenders = ("librbd", "librbd-uncached", "bass")
    return Case(name, title, workload, contenders, once=("rbd-fuse",), rbd_images=1)


RBD = experiment(
    "rbd",
    [
        on_one_image("cold", "100,000 cold unaligned writes of 100 bytes", cold_writes(100)),
        Case(
            "cold-far",
            "The same, at 2,000 µs",
            cold_writes(100),
            contenders=("librbd", "bass"),
            runs=1,
            rtt_us=2000,
            rbd_images=1,
        ),
        on_one_image(
            "sqlite-journal",
            "300 SQLite commits, rollback journal",
            SqliteCommits(count=300, journal_mode="DELETE"),
        ),
        on_one_image(
            "sqlite-wal",
            "700 SQLite commits, new WAL",
            SqliteCommits(count=700, journal_mode="WAL"),
        ),
        on_one_image(
            "log", "600 appends of 100 bytes, each with fdatasync", SyncedAppends(count=600)
        ),
        on_one_image(
            "write",
            "A new file of 512 MiB, 1 MiB at a time",
            Load(count=512, size=MIB, sequential=True, exists=False),
        ),
        on_one_image(
            "read",
            "Reading a cold file of 512 MiB, 1 MiB at a time",
            Load(count=512, size=MIB, sequential=True, write=False, read=True),
        ),
    ],
)

ON_EACH_VOLUME = Load(count=12_000, size=100, file_bytes=64 * MIB, short_count=SHORT_COUNT)

VOLUMES = experiment(
    "rbd-volumes",
    [
        Case(
            str(count),
            f"Cold unaligned writes of 100 bytes; volumes: {count}",
            ON_EACH_VOLUME,
            contenders=("librbd", "bass"),
            runs=1,
            rbd_images=count,
            lun_bytes=256 * MIB,
        )
        for count in (1, 2, 4, 8)
    ],
)

EXPERIMENTS = (RBD, VOLUMES)
