import re
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.lab import Rig
from tests.lab.guest import BUILD, KERNELS, SHARED, Guest

TESTS = Path(__file__).parents[1]


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if item.path.is_relative_to(TESTS / "vm"):
            item.add_marker(pytest.mark.timeout(1200))


@pytest.fixture(params=KERNELS)
def guest(request: pytest.FixtureRequest, rig: Rig) -> Iterator[Guest]:
    """Running without systemd, with both packages installed and nothing else of the checkout."""
    packages = (BUILD / "deb").glob("*.deb")
    scripts = (TESTS / "lab/scribble.py", TESTS / "lab/transactions.py")
    guest = Guest(request.param, rig.directory("guest"), [*packages, *scripts])
    rig.defer(guest.kill)
    guest.boot(systemd=False)
    guest.run(f"dpkg -i {SHARED}/*.deb; ln -s {SHARED}/scribble.py /usr/local/bin/scribble")
    yield guest
    console = guest.console.read_text(errors="replace")
    print(console[-20000:])
    assert re.findall(".*(?:BUG:|WARNING: CPU|ordering cycle).*", console) == []
