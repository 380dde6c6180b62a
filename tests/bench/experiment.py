"""What an experiment is: cases to measure, and goals to hold the figures against."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from tests.bench.results import Results
from tests.bench.workload import Workload

USUAL_RTT_US = 300


@dataclass(frozen=True)
class Goal:
    """A bound on a figure of tests/bench/figures.py, or on its ratio to that of another sample."""

    figure: str
    relation: Literal["at least", "at most"]
    bound: float
    contender: str = "bass"
    versus: str | None = None  # another contender in the same case
    versus_case: str | None = None  # the same contender in another case


def faster(times: float, contender: str = "bass") -> Goal:
    return Goal("rate", "at least", times, contender, versus="legacy")


def bytes_each(limit: float, contender: str = "bass") -> Goal:
    return Goal("bytes", "at most", limit, contender)


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    workload: Workload
    contenders: Sequence[str] = ("legacy", "bass")  # in each run; the first is the baseline
    once: Sequence[str] = ()  # in the first run only
    goals: Sequence[Goal] = ()
    paper: str = ""  # what the paper measured for the like
    runs: int = 3
    rtt_us: int = USUAL_RTT_US
    bytes_per_second: int = 0
    options: tuple[str, ...] = ()  # for every BASS contender


@dataclass(frozen=True)
class Experiment:
    name: str
    cases: Sequence[Case]
    figures: Sequence[str] = ("rate", "bytes", "p99_us", "cpu_us")
    table: Callable[[Results], str] | None = None  # Markdown, in place of the usual table

    def key(self, case: Case) -> str:
        return f"{self.name}/{case.name}"
