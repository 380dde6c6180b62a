from pathlib import Path

import pytest

from tests.lab import Rig, run
from tests.lab.packages import packages


@pytest.fixture
def unpacked(rig: Rig) -> Path:
    """A root that holds the files of both packages."""
    root = rig.directory("root")
    for package in packages():
        run("dpkg-deb", "--extract", package, root)
    return root
