"""Starting a cluster takes seconds, so the tests of a process share one."""

import pytest

from tests.conftest import open_rig
from tests.lab.ceph import Cluster
from tests.lab.cold_file import cold_image

session_rig = pytest.fixture(open_rig, name="session_rig", scope="session")


@pytest.fixture(scope="session")
def shared_cluster(session_rig):
    return Cluster(session_rig)


@pytest.fixture
def cluster(shared_cluster):
    yield shared_cluster
    shared_cluster.resume()


@pytest.fixture
def image(cluster, rig):
    """ext4 with one file, named cold."""
    return cluster.store(cold_image(rig))
