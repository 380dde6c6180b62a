"""Removes each guard of the safety rules from a copy of the sources, and sees its test fail."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

from tests.guards.table import ROOT, Guard, StaleGuard, load

WORK = ROOT / "build" / "guards"
TREE = WORK / "tree"
BUILD_INPUTS = ("Makefile", "packaging/**/*", "tests/*/*.mk", "*/*.mk", "[a-z]*/**/*.[ch]")

# How pytest words a check that failed. Any other exception, or a time-out, may be the test's fault.
FAILED_CHECKS = (
    "assert ",
    "AssertionError",
    "Failed: DID NOT RAISE",
    "tests.lab.processes.LabError",
)


class Unproven(Exception):
    """The run does not show that the test depends on the guard."""


def copy_sources(replaced: dict[str, str]) -> None:
    """Writes only what differs, so that make rebuilds only that."""
    names = {path.relative_to(ROOT) for pattern in BUILD_INPUTS for path in ROOT.glob(pattern)}
    names = {name for name in names if name.parts[0] != "build" and (ROOT / name).is_file()}
    for name in names:
        text, copy = replaced.get(str(name)) or (ROOT / name).read_text(), TREE / name
        if not copy.exists() or copy.read_text() != text:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_text(text)
            copy.chmod((ROOT / name).stat().st_mode)
    for copy in TREE.rglob("*.c"):
        if copy.relative_to(TREE) not in names:
            copy.unlink()


def run_logged(command: list[str], log: Path, **env: str) -> int:
    with log.open("w") as output:
        return subprocess.call(
            command, cwd=ROOT, env=os.environ | env, stdout=output, stderr=subprocess.STDOUT
        )


def build(replaced: dict[str, str], log: Path, *targets: str) -> None:
    copy_sources(replaced)
    # Without its guard, code may have unused names. An assertion must not do the test's work.
    make = ["make", "-C", str(TREE), f"-j{os.cpu_count()}", "BUILD=build", "CFLAGS=-O2 -w -DNDEBUG"]
    if run_logged([*make, *targets], log) != 0:
        raise Unproven("the build failed")


def run_tests(tests: list[str], log: Path) -> str | None:
    """Returns pytest's words for the first failure, if there is one."""
    report = WORK / "report.xml"
    report.unlink(missing_ok=True)
    # With CI set, pytest would spend minutes on the difference between two files' contents.
    pytest = [sys.executable, "-m", "pytest", "-x", "--assert=plain", f"--junitxml={report}"]
    paths = [f"tests/{test}" for test in tests]
    status = run_logged([*pytest, *paths], log, BASS_BUILD=str(TREE / "build"))
    results = ElementTree.parse(report) if report.exists() else None
    if results and (failure := results.find(".//failure")) is not None:
        return failure.get("message", "").partition("\n")[0]
    if status != 0 or not results or results.find(".//skipped") is not None:
        raise Unproven("a test is missing, was skipped, or could not be set up")
    return None


def check_intact(guards: list[Guard], log: Path) -> None:
    """A test that fails anyway would seem to notice everything."""
    build({}, log, "all", "lab-tools", "simulator")
    if failure := run_tests(sorted({guard.test for guard in guards}), log):
        raise Unproven(f"a test fails with every guard in place: {failure}")


def check_removal(guard: Guard, log: Path) -> None:
    build(guard.mutated_sources(), log, "all", "simulator")
    failure = run_tests([guard.test], log)
    if failure is None:
        raise Unproven(f"{guard.test} passes without {guard.removes}")
    if not failure.startswith(FAILED_CHECKS):
        raise Unproven(f"the test broke before any of its checks failed: {failure}")


def is_noticed(guard: Guard) -> bool:
    log, started = WORK / f"{guard.name}.log", time.monotonic()
    try:
        check_removal(guard, log)
    except StaleGuard as problem:
        print(f"STALE     {problem}", flush=True)
        return False
    except Unproven as problem:
        print(f"UNPROVEN  {guard.name}: {problem}; see {log.relative_to(ROOT)}", flush=True)
        return False
    seconds = time.monotonic() - started
    print(f"noticed   {guard.name} (rule {guard.rule}, {seconds:.0f} s)", flush=True)
    return True


def choose_guards() -> list[Guard]:
    parser = argparse.ArgumentParser(prog="python3 -m tests.guards", description=__doc__)
    parser.add_argument("guard", nargs="*", help="a guard's name or a rule's number (default: all)")
    wanted, guards = set(parser.parse_args().guard), load()
    if unknown := wanted - {word for guard in guards for word in (guard.name, str(guard.rule))}:
        parser.error(f"tests/guards/ has no {', '.join(sorted(unknown))}")
    return [guard for guard in guards if not wanted or wanted & {guard.name, str(guard.rule)}]


def main() -> int:
    guards, log = choose_guards(), WORK / "intact.log"
    WORK.mkdir(parents=True, exist_ok=True)
    print("running the tests with every guard in place", flush=True)
    try:
        check_intact(guards, log)
    except Unproven as problem:
        print(f"{problem}; see {log.relative_to(ROOT)}")
        return 1
    noticed = sum(is_noticed(guard) for guard in guards)
    print(f"the tests noticed {noticed} of {len(guards)} removals")
    return 0 if noticed == len(guards) else 1


if __name__ == "__main__":
    sys.exit(main())
