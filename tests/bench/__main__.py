"""Measures BASS against its rivals. docs/performance.md gives the method."""

import argparse
import re
import signal
import sys
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from tests.bench import demo, publish, tables
from tests.bench.contenders import STACKS, contender_named
from tests.bench.experiment import Case, Experiment
from tests.bench.experiments import EXPERIMENTS
from tests.bench.results import Results
from tests.bench.runner import Runner
from tests.lab import BUILD, LabError, host

RESULTS = BUILD / "bench-results.json"
FIRST_RELEASE_NAMES = {
    "applications": "programs",
    "applications/mbox": "files/mbox",
    "applications/whisper": "programs/whisper-cold-300us",
    "applications/myisam": "programs/myisam-cold-300us",
    "applications/pgbench": "programs/postgresql-warm-300us",
    "applications/postmark": "files/postmark",
    "applications/metadata": "files/rename",
}


def todays_name(contender: str) -> str:
    """The paper, and the first release, call the baseline "legacy"."""
    return re.sub("^legacy", "plain", contender)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 -m tests.bench", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("list", help="name the experiments and their cases")
    commands.add_parser("demo", help="compare BASS and plain iSCSI on two fio jobs")
    commands.add_parser("publish", help=f"merge {RESULTS.name} into docs/performance.md")
    run = commands.add_parser(
        "run",
        help=f"measure, and merge the samples into {RESULTS.name}",
        epilog="A run that is varied by any option but -v is printed but not kept.",
    )
    run.add_argument(
        "names",
        nargs="*",
        type=lambda name: FIRST_RELEASE_NAMES.get(name, name),
        metavar="EXPERIMENT[/CASE]",
        help="wildcards are allowed; default: all but `paper`",
    )
    run.add_argument(
        "--on",
        action="append",
        type=todays_name,
        metavar="STACK[,OPTION...]",
        help=f"a contender, in place of the usual; repeatable. Stacks: {', '.join(STACKS)}",
    )
    run.add_argument("--runs", type=int, help="paired runs of each case")
    run.add_argument("--scale", type=float, help="the share of each case's operations to do")
    run.add_argument("--rtt", type=int, metavar="MICROSECONDS", help="the added round trip")
    run.add_argument(
        "--first-mount", action="store_true", help="leave out the earlier mount of a cold case"
    )
    run.add_argument("-v", "--verbose", action="store_true", help="show BASS's counters")
    return parser.parse_args()


def vary(case: Case, arguments: argparse.Namespace) -> Case:
    if arguments.on:
        case = replace(case, contenders=arguments.on, once=())
    if arguments.first_mount:
        case = replace(case, earlier_mount=False)
    rtt_us = case.rtt_us if arguments.rtt is None else arguments.rtt
    return replace(case, runs=arguments.runs or case.runs, rtt_us=rtt_us)


def choose(arguments: argparse.Namespace) -> list[Experiment]:
    for name in arguments.on or ():
        contender_named(name)
    if arguments.scale is not None and not 0 < arguments.scale <= 1:
        raise ValueError("--scale must be above 0, and at most 1")
    if (arguments.runs is not None and arguments.runs < 1) or (arguments.rtt or 0) < 0:
        raise ValueError("--runs must be at least 1, and --rtt at least 0")
    unknown, chosen = set(arguments.names), []
    for experiment in EXPERIMENTS:
        cases = []
        for case in experiment.cases:
            key = experiment.key(case)
            asked = {n for n in arguments.names if n == experiment.name or fnmatchcase(key, n)}
            unknown -= asked
            if not asked and (arguments.names or experiment.is_long):
                continue
            if not (lacking := case.workload.lacks()):
                cases.append(vary(case, arguments))
            elif key in asked:
                raise ValueError(f"{key} needs {lacking}")
            else:
                print(f"{key} is left out: it needs {lacking}.", file=sys.stderr)
        if cases:
            chosen.append(replace(experiment, cases=cases))
    if unknown:
        raise ValueError(
            f"no experiment is called {min(unknown)!r}; see `python3 -m tests.bench list`"
        )
    return chosen


def run_experiments(arguments: argparse.Namespace) -> None:
    experiments = choose(arguments)
    varied = arguments.on or arguments.runs or arguments.scale or arguments.first_mount
    path: Path | None = None if varied or arguments.rtt is not None else RESULTS
    results = Results.load(path) if path else Results()
    runner = Runner(experiments, arguments.scale or 1, arguments.verbose)
    runner.run(results, path)
    for experiment in experiments:
        print(f"\n{tables.experiment_table(experiment, results)}", end="")
    if runner.failures:
        raise LabError(f"failed: {' '.join(runner.failures)}")


def interrupt_once(*_: object) -> None:
    """A second Ctrl-C must not interrupt the cleaning up."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    raise KeyboardInterrupt


def main(arguments: argparse.Namespace) -> None:
    if arguments.command == "list":
        for experiment in EXPERIMENTS:
            for case in experiment.cases:
                print(f"{experiment.key(case):36} {case.title}")
    elif arguments.command == "publish":
        publish.publish(RESULTS)
    elif reason := host.why_unusable():
        raise LabError(f"the lab cannot run here: {reason}")
    else:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, interrupt_once)
        host.isolate_mounts()
        if arguments.command == "demo":
            demo.demo()
        else:
            run_experiments(arguments)


if __name__ == "__main__":
    try:
        main(parse_arguments())
    except (LabError, ValueError, OSError) as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        print("\nInterrupted; everything has been taken down.", file=sys.stderr)
        sys.exit(130)
