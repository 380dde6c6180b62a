"""Nothing synced is lost, on three OSDs with BlueStore."""

import itertools
import os
import signal
import threading

import pytest

from tests.lab import GIB, MIB, LabError, Rig, wait_for
from tests.lab.background import PATIENCE, background, still_waits
from tests.lab.ceph import Cluster
from tests.lab.cold_file import cold_image
from tests.lab.commands import abandon
from tests.lab.contents import noise, small_image
from tests.lab.files import write_synced
from tests.lab.load import Load, mount_for_workload
from tests.lab.processes import wait_for_exit
from tests.lab.workload import Workload

pytestmark = [pytest.mark.xdist_group("three OSDs"), pytest.mark.timeout(300)]


@pytest.fixture(scope="module")
def shared_cluster(module_rig):
    return Cluster(module_rig, osds=3, store="bluestore", osd_bytes=2 * GIB)


class Scene:
    """A workload that runs on a mounted image."""

    def __init__(self, cluster, rig, *options, fs="ext4"):
        self.rig, self.workload = rig, Workload(small_image(rig, fs), seed=11)
        self.image = cluster.store(self.workload.image)
        self.mount = mount_for_workload(rig, self.image.url, self.image.conf, *options)
        self.load = Load(self.workload, self.mount)
        self.load.advance(30)

    def verify(self):
        self.workload.verify(self.image.export(self.rig.directory()))

    def finish(self):
        self.load.advance(30)
        self.load.finish()
        wait_for(lambda: self.mount.status()["state"] == "ok", "the mount to be well")
        self.mount.umount()
        self.workload.ledger.synced()
        self.verify()

    def expect_failure(self):
        assert isinstance(self.load.outcome.exception(PATIENCE), (OSError, LabError))


def test_each_osd_is_killed_in_turn(cluster, rig):
    scene = Scene(cluster, rig)
    for osd in cluster.osds:
        osd.kill()
        scene.load.advance(15)
        osd.start()
        cluster.wait_until_up(3)
    scene.finish()


def test_every_osd_is_killed_at_once(cluster, rig):
    scene = Scene(cluster, rig, fs="xfs")
    for osd in cluster.osds:
        osd.kill()
    wait_for(lambda: "ceph health" in scene.mount.status()["reason"], "the mount to be degraded")
    for osd in cluster.osds:
        osd.start()
    scene.finish()
    cluster.wait_until_up(3)


def test_the_monitor_is_stopped(cluster, rig):
    scene = Scene(cluster, rig)
    cluster.monitor.kill()
    try:
        scene.load.advance(30)
    finally:
        cluster.monitor.start()
    scene.finish()


def test_connections_are_cut(cluster, rig):
    scene = Scene(cluster, rig)
    for _ in range(4):
        for network in cluster.networks:
            network.cut()
        scene.load.advance(5)
    scene.finish()


def test_a_full_pool_makes_writers_wait_until_there_is_room(cluster, rig):
    image = cluster.store(cold_image(rig))
    mount = rig.mount(image.url, image.conf)
    has_been_full = threading.Event()

    def write_until_it_has_been_full():
        for count in itertools.count():
            if has_been_full.is_set():
                return count
            write_synced(mount, str(count), noise(MIB, count))
            has_been_full.wait(0.05)  # an OSD looks at its space only once a second

    with cluster.room_for(16 * MIB):
        writer = background(write_until_it_has_been_full)
        wait_for(lambda: "pool is full" in mount.status()["reason"], "the pool to fill", 120)
        has_been_full.set()
        assert still_waits(writer)
    count = writer.result(PATIENCE)
    mount.umount()
    with image.export(rig.directory()).mounted() as root:
        assert all((root / str(n)).read_bytes() == noise(MIB, n) for n in range(count))


@pytest.mark.parametrize("victim", ["overlay", "volume"])
def test_bassd_is_killed(cluster, rig, victim):
    scene = Scene(cluster, rig)
    os.kill(scene.mount.pids[victim == "volume"], signal.SIGKILL)
    assert all(wait_for_exit(pid, PATIENCE) for pid in scene.mount.pids)
    scene.expect_failure()
    scene.verify()
    scene.mount.mounted = False
    with rig.mount(scene.image.url, scene.image.conf, at=scene.mount.path) as again:
        scene.workload.ledger.check(again.path)


def test_another_host_takes_over(cluster, rig):
    scene = Scene(cluster, rig)
    with Rig() as other_host:
        rival = other_host.mount(scene.image.url, scene.image.conf, "takeover")
        scene.expect_failure()
        scene.workload.ledger.check(rival.path)
        rival.umount()
    abandon(rig, scene.mount)
    scene.verify()
