"""Rule 14 on RBD: the exclusive lock is released and taken again, and nobody gets in between."""

import os
import signal
import sys

import pytest

from tests.lab import Rig, wait_for
from tests.lab.absorbing import KEEP
from tests.lab.background import PATIENCE, background
from tests.lab.ceph import POOL
from tests.lab.cold_file import CHANGED, held_change
from tests.lab.commands import refusal, refused_mount
from tests.lab.files import write_synced
from tests.lab.installation import Installation

# Writing takes the lock in the way that hands it on. ext4 does not use the first sector.
PASSING_HOLDER = """
import rados, rbd, sys, time
cluster = rados.Rados(conffile=sys.argv[1])
cluster.connect()
pool, name = sys.argv[2].split("/")
image = rbd.Image(cluster.open_ioctx(pool), name)
image.write(bytes(512), 0)
time.sleep(600)
"""


def wait_for_the_lock(mount):
    wait_for(lambda: mount.stats()["reconnects"], "the old volume to have the lock again")


def test_a_restart_releases_the_lock_and_leaves_no_watch(cluster, rig, image):
    with rig.mount(image.url, image.conf, KEEP) as mount, held_change(mount.path):
        (old,) = image.lockers()
        for _ in range(20):  # more than there is room for, if old clients stayed in the claim
            mount.restart()
        mount.restart("memory=64M")
        (new,) = image.lockers()
        assert new != old and old["address"] not in cluster.blocklist()
        assert mount.stats()["reconnects"] == 0
    assert image.export(rig.directory()).read_file("cold") == CHANGED
    cluster.rbd("rm", "--no-progress", image.spec)


def test_a_restart_stays_with_an_image_that_was_renamed(cluster, rig, image):
    with rig.mount(image.url, image.conf, KEEP) as mount, held_change(mount.path):
        cluster.rbd("rename", image.spec, f"{image.spec}-renamed")
        cluster.rbd("create", "--size=320M", image.spec)
        mount.restart()
    cluster.rbd("rm", "--no-progress", image.spec)
    cluster.rbd("rename", f"{image.spec}-renamed", image.spec)
    assert image.export(rig.directory()).read_file("cold") == CHANGED


def test_a_user_that_does_not_work_is_refused_and_the_mount_carries_on(cluster, rig, image):
    conf = cluster.add_user("useless", f"profile rbd pool={POOL} namespace=elsewhere")
    with rig.mount(image.url, image.conf, KEEP) as mount, held_change(mount.path):
        line = refusal(rig, "set", mount.path, f"ceph-conf={conf},ceph-user=useless")
        assert "carries on as it was" in line and "client.useless" in line
    assert image.export(rig.directory()).read_file("cold") == CHANGED


@pytest.mark.parametrize("step", ["prepared", "state", "ready"])
def test_the_old_one_carries_on_if_the_new_one_is_killed(rig, image, step):
    """At the last step, the new one has the lock."""
    installation = Installation(rig)
    mount = rig.mount(image.url, image.conf, KEEP, "timeout=30", build=installation.path)
    installation.hold_at(step)
    with held_change(mount.path) as file, Rig() as other_host:
        restart = background(refusal, rig, "restart", mount.path)
        os.kill(installation.wait_until_held(), signal.SIGKILL)
        assert "carries on as it was" in restart.result(PATIENCE)
        if step != "prepared":
            wait_for_the_lock(mount)
        os.fsync(file)
        write_synced(mount, "new", b"afterwards")
        assert "takeover" in refused_mount(other_host, image.url, image.conf)
        wait_for(lambda: mount.status()["state"] == "ok", "the mount to be well")
        snapshot = image.snapshot("afterwards")
        installation.install()
        mount.restart()
    mount.umount()
    exported = snapshot.export(rig.directory())
    assert (exported.read_file("cold"), exported.read_file("new")) == (CHANGED, b"afterwards")


def restart_up_to_the_release(cluster, rig, mount, image):
    """The old volume gives the lock up, and the new one cannot reach the monitor."""
    cluster.monitor.network.refuse()
    restart = background(refusal, rig, "restart", mount.path)
    wait_for(lambda: not image.lockers(), "the release")
    return restart


def test_a_setting_that_the_new_one_refuses_does_not_stop_the_old_one(cluster, rig, image):
    with rig.mount(image.url, image.conf, KEEP) as mount, held_change(mount.path):
        cluster.rbd("config", "image", "set", image.spec, "rbd_cache", "true")
        assert "would not be durable" in refusal(rig, "restart", mount.path)
        write_synced(mount, "new", b"afterwards")
    assert image.export(rig.directory()).read_file("cold") == CHANGED


def test_a_snapshot_fails_while_the_lock_is_released(cluster, rig, image):
    with rig.mount(image.url, image.conf) as mount:
        restart = restart_up_to_the_release(cluster, rig, mount, image)
        assert "busy" in cluster.rbd("snap", "create", f"{image.spec}@now", check=False).stderr
        restart.result(PATIENCE)
        write_synced(mount, "new", b"afterwards")


def test_the_lock_is_taken_back_from_a_program_that_passes_it_on(cluster, rig, image):
    """As `rbd flatten` does, which takes it when a restart has cancelled its request."""
    with rig.mount(image.url, image.conf) as mount:
        restart = restart_up_to_the_release(cluster, rig, mount, image)
        holder = rig.spawn(
            *cluster.inside, sys.executable, "-c", PASSING_HOLDER, cluster.conf, image.spec
        )
        holder.wait_until(image.lockers, "its lock")
        restart.result(PATIENCE)
        wait_for_the_lock(mount)
        write_synced(mount, "new", b"afterwards")


def test_no_other_host_gets_in_while_the_lock_is_released(cluster, rig, image):
    mount = rig.mount(image.url, image.conf)
    restart = restart_up_to_the_release(cluster, rig, mount, image)
    with Rig() as other_host:
        command = ("mount", image.url, other_host.directory(), "-o", image.conf)
        result = cluster.bassctl_inside(other_host)(*command, check=False)
    assert result.returncode == 1 and "is locked by" in result.stderr
    assert "carries on as it was" in restart.result(PATIENCE)
    write_synced(mount, "new", b"afterwards")
    mount.umount()
    assert image.export(rig.directory()).read_file("new") == b"afterwards"
