"""Two fio jobs, on plain iSCSI and on BASS."""

import contextlib
import itertools
import sys
import threading
from collections.abc import Iterator

from tests.bench.contenders import BASELINE, contender_named
from tests.bench.experiment import USUAL_RTT_US, Case
from tests.bench.figures import figure, ratio
from tests.bench.measure import Bench
from tests.bench.results import Sample
from tests.bench.tables import markdown
from tests.bench.workloads.blocks import FioRandomWrites
from tests.lab import MIB, Rig

CASES = (
    Case(
        "cold",
        "50,000 cold 512-byte writes",
        FioRandomWrites(count=50_000, size=512),
    ),
    Case(
        "cached",
        "2,000 cached 100-byte writes",
        FioRandomWrites(count=2000, size=100, file_bytes=64 * MIB, cached=True),
    ),
)
HEADER = ("Random writes", "Stack", "Writes/s", "Mean µs", "p99 µs", "Bytes/write", "Speed-up")


@contextlib.contextmanager
def progress(step: str) -> Iterator[None]:
    """Names a step, and adds a dot every other second while it lasts."""
    finished = threading.Event()

    def tick() -> None:
        while not finished.wait(2):
            print(".", end="", file=sys.stderr, flush=True)

    print(f"{step} .", end="", file=sys.stderr, flush=True)
    threading.Thread(target=tick, daemon=True).start()
    try:
        yield
    finally:
        finished.set()
    print(" done", file=sys.stderr)


def compare(case: Case) -> list[list[str]]:
    samples: dict[str, list[Sample]] = {}
    with Rig(huge_pages=True) as rig:
        with progress(f"{case.title}: preparing the file"):
            bench = Bench(rig, case.workload)
        for contender in map(contender_named, case.contenders):
            with progress(f"{case.title}: {contender.title}"):
                samples[contender.title] = [bench.sample(case, contender)]
            if (done := samples[contender.title][0]["operations"]) < case.workload.count:
                print(f"  (stopped at its time limit, after {done:,.0f})", file=sys.stderr)
    baseline = samples[contender_named(BASELINE).title]
    return [
        [
            "" if index else case.title,
            title,
            *(figure(name, sample).text() for name in ("rate", "mean_us", "p99_us", "bytes")),
            ratio("rate", sample, baseline).text("×"),
        ]
        for index, (title, sample) in enumerate(samples.items())
    ]


def demo() -> None:
    print(f"fio on ext4 on a private iSCSI target, {USUAL_RTT_US} µs away.", file=sys.stderr)
    rows = list(itertools.chain.from_iterable(map(compare, CASES)))
    print(f"\n{markdown(HEADER, rows)}")
    print("Rates include the final fsync. Bytes are iSCSI's, in both directions.")
    print("Each LUN was then mounted without BASS: the data is right, and e2fsck finds no fault.")
