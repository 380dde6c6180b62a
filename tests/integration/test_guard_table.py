"""The table in tests/guards/ keeps up with the code. `make test-guards` runs it."""

import sys

from tests.guards.table import ROOT, StaleGuard, load
from tests.lab import run


def test_every_guard_is_still_in_the_sources_and_has_its_test():
    guards, problems = load(), []
    files = sorted({f"tests/{guard.test.partition('::')[0]}" for guard in guards})
    collect = (sys.executable, "-m", "pytest", "--collect-only", "-q", "-m", "not long")
    listing = run(*collect, *files, cwd=ROOT).stdout
    tests = {name for line in listing.splitlines() for name in (line, line.partition("[")[0])}
    for guard in guards:
        try:
            guard.mutated_sources()
        except StaleGuard as problem:
            problems.append(str(problem))
        if f"tests/{guard.test}" not in tests:
            problems.append(f"{guard.name}: there is no test {guard.test}, or it is marked long")
    assert not problems, "\n".join(problems)
    assert {guard.rule for guard in guards} == set(range(1, 16))
