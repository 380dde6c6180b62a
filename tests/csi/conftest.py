import pytest

from tests.lab import Rig
from tests.lab.csi import Plugin


@pytest.fixture
def plugin(rig: Rig) -> Plugin:
    return Plugin(rig)
