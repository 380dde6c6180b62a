from collections.abc import Callable
from dataclasses import dataclass

import pytest

from tests.conftest import open_rig
from tests.lab import MIB, Image, Rig
from tests.lab.ceph import Cluster
from tests.lab.csi import CsiVolume, Plugin, StorageClass, ceph_secrets, static

session_rig = pytest.fixture(open_rig, name="session_rig", scope="session")


@pytest.fixture
def plugin(rig: Rig) -> Plugin:
    return Plugin(rig)


@pytest.fixture(scope="session")
def cluster(session_rig: Rig) -> Cluster:
    return Cluster(session_rig)


@pytest.fixture(scope="session")
def secrets(cluster: Cluster) -> dict[str, str]:
    """Of a user with the rights that the manual asks for."""
    cluster.add_user("kubernetes")
    return ceph_secrets(cluster, "kubernetes")


@pytest.fixture
def storage(plugin: Plugin, cluster: Cluster, secrets: dict[str, str]) -> StorageClass:
    return StorageClass(plugin, cluster, secrets)


@dataclass(frozen=True)
class Existing:
    """A static volume, and a way to see what is stored in it."""

    volume: CsiVolume
    stored: Callable[[], Image]


@pytest.fixture(params=["iscsi", "rbd"])
def existing(request: pytest.FixtureRequest, rig: Rig) -> Existing:
    image = rig.image(size=32 * MIB)
    if request.param == "iscsi":
        return Existing(static(rig.volume(image).url), lambda: image)
    stored = request.getfixturevalue("cluster").store(image)
    volume = static(stored.url, secrets=request.getfixturevalue("secrets"))
    return Existing(volume, lambda: stored.export(rig.directory()))
