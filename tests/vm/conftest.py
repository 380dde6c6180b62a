import re
import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.lab import Rig
from tests.lab.guest import BUILD, KERNELS, SHARED, Guest

TESTS = Path(__file__).parents[1]
WITHOUT_SYSTEMD = ("test_alua.py", "test_kernels.py", "test_lio.py", "test_quotas.py")


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if item.path.is_relative_to(TESTS / "vm"):
            item.add_marker(pytest.mark.timeout(1200))
    # With the short tests last, the workers end together.
    items.sort(key=lambda item: item.path.parent.name == "vm" and item.path.name in WITHOUT_SYSTEMD)


@pytest.fixture(scope="session")
def root_with_packages(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Path]:
    """Both packages are installed, and nothing else of the checkout."""
    packages = (BUILD / "deb").glob("*.deb")
    scripts = (TESTS / f"lab/{name}.py" for name in ("scribble", "transactions", "ring_service"))
    guest = Guest(KERNELS[0], tmp_path_factory.mktemp("guest"), [*packages, *scripts])
    try:
        guest.boot(systemd=False)
        guest.run(f"dpkg -i {SHARED}/*.deb; ln -s {SHARED}/scribble.py /usr/local/bin/scribble")
        guest.freeze_and_kill()
    finally:
        guest.kill()
    yield guest.disk
    shutil.rmtree(guest.directory)


@pytest.fixture(params=KERNELS)
def guest(request: pytest.FixtureRequest, rig: Rig, root_with_packages: Path) -> Iterator[Guest]:
    """Running without systemd, with both packages installed."""
    guest = Guest(request.param, rig.directory("guest"), root=root_with_packages)
    rig.defer(guest.kill)
    guest.boot(systemd=False)
    yield guest
    console = guest.console.read_text(errors="replace")
    print(console[-20000:])
    assert re.findall(".*(?:BUG:|WARNING: CPU|ordering cycle).*", console) == []
