"""The README's first commands, each on a fresh machine. Only `make test-readme` runs these."""

import os
import shlex

import pytest

from tests.lab.fresh_machine import FreshMachine
from tests.lab.manual import readme_blocks

TIME_LIMIT = 3600


@pytest.mark.timeout(TIME_LIMIT + 120)
@pytest.mark.parametrize("line", readme_blocks()[0], ids=lambda line: line.split()[1])
def test_installs_what_it_needs(rig, line):
    machine = FreshMachine(rig)
    machine.boot()
    selection = shlex.quote(os.environ.get("README_PYTEST_ARGS", ""))
    # CI makes a test that lacks something fail, where it might skip.
    print(machine.run(f"CI=true PYTEST_ARGS={selection} {line}", timeout=TIME_LIMIT).stdout)
