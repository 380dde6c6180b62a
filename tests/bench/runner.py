"""Running experiments, with a line of progress for each sample."""

import itertools
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tests.bench.ceph import CephBench
from tests.bench.contenders import ADVISED, contender_named, is_advised
from tests.bench.experiment import Case, Experiment
from tests.bench.figures import figure
from tests.bench.measure import Bench
from tests.bench.results import Results, Sample, Samples
from tests.lab import Rig


def schedule(case: Case) -> list[str]:
    """Every other run is reversed, so that a drift in the machine's speed favours nobody."""
    order = [*case.contenders, *case.once]
    for run in range(1, case.runs):
        order += reversed(case.contenders) if run % 2 else case.contenders
    return order


def summary(sample: Sample) -> str:
    rate, each, sent = (figure(name, [sample]).text() for name in ("rate", "bytes", "sent"))
    done = f"{sample['operations']:,.0f} in {sample['seconds']:.2f} s"
    return f"{done}: {rate}/s, {each} bytes each, {sent} of them sent"


def counted(counters: Mapping[str, object], prefix: str = "") -> Iterator[str]:
    for name, value in counters.items():
        if isinstance(value, dict):
            yield from counted(value, f"{prefix}{name}.")
        elif type(value) is int and value:
            yield f"{prefix}{name}={value}"


class Runner:
    def __init__(self, experiments: Sequence[Experiment], scale: float, verbose: bool) -> None:
        self._cases = {each.key(case): case for each in experiments for case in each.cases}
        self._scale = scale
        self._verbose = verbose
        self._total = sum(len(schedule(case)) for case in self._cases.values())
        self._done = 0
        self._started = time.monotonic()
        self.failures: list[str] = []

    def run(self, results: Results, path: Path | None) -> None:
        """Saves after each case. A case that fails leaves no figures, and the rest go on."""
        for _, keys in itertools.groupby(self._cases, lambda key: id(self._cases[key].workload)):
            with Rig(huge_pages=True) as rig:
                bench = None  # neighbouring cases of one workload share its preparation
                for key in keys:
                    case = self._cases[key]
                    done_after = self._done + len(schedule(case))
                    kind = CephBench if case.rbd_images else Bench
                    try:
                        bench = bench or kind(rig, case.workload, self._scale)
                        results.cases[key] = self._run_case(bench, key, case)
                    except Exception as error:
                        print(f"FAILED\n{key}: {type(error).__name__}: {error}", file=sys.stderr)
                        results.cases.pop(key, None)
                        self.failures.append(key)
                    self._done = done_after
                    if path:
                        results.save(path)

    def _run_case(self, bench: Bench, key: str, case: Case) -> Samples:
        samples: Samples = {}
        advice = None
        for name in schedule(case):
            self._announce(f"{key} on {name}")
            if is_advised(name):
                advice = bench.advice(case) if advice is None else advice
                name = ",".join([ADVISED, *advice, *contender_named(name).options])
            sample = bench.sample(case, contender_named(name))
            samples.setdefault(name, []).append(sample)
            print(summary(sample), file=sys.stderr)
            if self._verbose and bench.counters:
                print("   ", *counted(bench.counters), file=sys.stderr)
        return samples

    def _announce(self, what: str) -> None:
        self._done += 1
        minutes, seconds = divmod(round(time.monotonic() - self._started), 60)
        progress = f"[{self._done}/{self._total} {minutes}:{seconds:02}]"
        print(progress, what, end=": ", file=sys.stderr, flush=True)
