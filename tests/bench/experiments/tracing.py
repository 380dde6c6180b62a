"""The eBPF programs: how well the probe predicts, and what the hooks cost."""

from dataclasses import replace

from tests.bench.contenders import contender_named
from tests.bench.experiment import Case, Experiment
from tests.bench.figures import figure, number, ratio
from tests.bench.results import Results
from tests.bench.tables import markdown
from tests.bench.workload import Workload
from tests.bench.workloads.blocks import Load
from tests.bench.workloads.files import MboxAppends
from tests.bench.workloads.sqlite import SqliteCommits
from tests.bench.workloads.tracing import HookCost, LoadOnSinglePages, Predicted
from tests.lab import MIB

# The probe's name for each contender's kind of source.
SOURCES = {"bass": "mailbox", "bass-stock": "stock_target", "bass-directory": "directory"}
LOCAL = ("local", "local-xfs")


def predicted(name: str, title: str, workload: Workload) -> Case:
    probed = Predicted(count=workload.count, inner=workload)
    return Case(name, title, probed, contenders=("plain", *SOURCES), runs=1)


def percent(share: float) -> str:
    return f"{round(100 * share)}%"


def prediction_table(results: Results) -> str:
    rows = []
    for case in PREDICTION.cases:
        key = PREDICTION.key(case)
        plain = results.samples(key, "plain")
        for index, (name, source) in enumerate(SOURCES.items() if plain else ()):
            said, samples = plain[0], results.samples(key, name)
            least, most = (percent(said[f"{source}_{end}"]) for end in ("bytes", "bytes_at_best"))
            rows.append(
                [
                    "" if index else case.title,
                    "" if index else ("no", "maybe", "yes")[int(said["answer"])],
                    contender_named(name).title,
                    least if least == most else f"{least} to {most}",
                    percent(1 - ratio("bytes", samples, plain).median),
                    percent(said["blocked_seconds"] / said["seconds"]),
                    percent(1 - ratio("seconds", samples, plain).median),
                ]
            )
    header = ["Work", "Helps?", "Stack", "Bytes saved, predicted", "measured"]
    return markdown([*header, "Time blocked", "Time saved"], rows, text_columns=3)


PREDICTION = Experiment(
    "probe",
    [
        predicted("cold", "1,500 cold 100-byte writes", Load(count=1500, size=100)),
        predicted("mbox", "Appends to 1,000 cold files", MboxAppends(count=1000)),
        predicted(
            "sqlite", "500 SQLite commits, WAL", SqliteCommits(count=500, journal_mode="WAL")
        ),
        predicted(
            "stream",
            "A new 128 MiB file, streamed",
            Load(count=128, size=MIB, sequential=True, exists=False),
        ),
    ],
    table=prediction_table,
)


def hooked(name: str, title: str, load: Load) -> Case:
    workload = HookCost(count=load.count, inner=replace(load, file_bytes=128 * MIB, cached=True))
    return Case(name, title, workload, LOCAL, runs=1, rtt_us=0)


def cost_table(results: Results) -> str:
    rows = [
        [
            case.title,
            contender_named(name).fs,
            *(
                number(figure(each, samples).median)
                for each in ("plain_us", "hints_us", "probe_us")
            ),
        ]
        for case in HOOK_COST.cases
        for name, samples in results.cases.get(HOOK_COST.key(case), {}).items()
    ]
    return markdown(["Cached write", "File system", "µs", "Hints add", "The probe adds"], rows)


HOOK_COST = Experiment(
    "hooks",
    [
        hooked("100", "100 bytes", Load(count=30_000, size=100)),
        hooked("4k", "4 KiB", Load(count=30_000, size=4096)),
        hooked("1m", "1 MiB", Load(count=128, size=MIB)),
        hooked("1m-pages", "1 MiB over single pages", LoadOnSinglePages(count=128, size=MIB)),
    ],
    table=cost_table,
)

EXPERIMENTS = (PREDICTION, HOOK_COST)
