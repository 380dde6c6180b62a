"""Snapshots that another host takes of a mounted image, and mounting them and their clones."""

import errno
import os

import pytest

from tests.lab import MIB, run, wait_for
from tests.lab.absorbing import KEEP
from tests.lab.background import PATIENCE, background, still_waits
from tests.lab.ceph import POOL, RbdImage
from tests.lab.cold_file import CHANGE, CHANGE_AT, CHANGED, COLD, cold_image, held_change
from tests.lab.commands import refused_mount
from tests.lab.contents import marked, small_image, stored
from tests.lab.device import AT, attached
from tests.lab.files import write_synced
from tests.lab.image import needs_recovery
from tests.lab.load import Load, mount_for_workload
from tests.lab.workload import Workload


@pytest.mark.parametrize("overlay", ["on", "off"])
def test_a_snapshot_is_clean_and_has_what_was_not_synced(rig, image, overlay):
    with rig.mount(image.url, image.conf, KEEP, f"overlay={overlay}") as mount:
        with held_change(mount.path):
            (mount.path / "new").write_bytes(b"unsynced")
            snapshot = image.snapshot("now")
        write_synced(mount, "new", b"later!!!")
        assert mount.status()["state"] == "ok"
    exported = snapshot.export(rig.directory())
    assert not needs_recovery(exported)
    exported.fsck()
    assert (exported.read_file("cold"), exported.read_file("new")) == (CHANGED, b"unsynced")
    assert image.export(rig.directory()).read_file("new") == b"later!!!"


@pytest.mark.parametrize("fs", ["ext4", "xfs"])
def test_snapshots_under_load_and_between_restarts(cluster, rig, fs):
    workload = Workload(small_image(rig, fs), seed=5)
    image = cluster.store(workload.image)
    with mount_for_workload(rig, image.url, image.conf) as mount:
        load = Load(workload, mount)
        snapshots = []
        for number in range(3):
            load.advance(20)
            pair = [background(image.snapshot, f"{number}{twin}") for twin in "ab"]
            snapshots += [future.result(PATIENCE) for future in pair]
            mount.restart()
        load.finish()
    for snapshot in snapshots:
        exported = snapshot.export(rig.directory())
        assert fs == "xfs" or not needs_recovery(exported)
        with exported.mounted():
            pass
        exported.fsck()
    workload.ledger.synced()
    workload.verify(image.export(rig.directory()))


def test_a_snapshot_leaves_an_operators_freeze_alone(rig, image):
    with rig.mount(image.url, image.conf, KEEP) as mount, held_change(mount.path):
        rig.bassctl("freeze", mount.path)
        snapshot = image.snapshot("now")
        write = background(write_synced, mount, "new", b"later")
        assert still_waits(write)
        rig.bassctl("thaw", mount.path)
        write.result(PATIENCE)
    assert snapshot.export(rig.directory()).read_file("cold") == CHANGED


def test_a_snapshot_of_a_file_system_that_fsfreeze_holds(rig, image):
    with rig.mount(image.url, image.conf, "overlay=off") as mount, held_change(mount.path):
        run("fsfreeze", "--freeze", mount.path)
        try:
            snapshot = image.snapshot("now")
        finally:
            run("fsfreeze", "--unfreeze", mount.path)
    assert snapshot.export(rig.directory()).read_file("cold") == CHANGED


def test_a_snapshot_of_an_attached_image_has_what_the_kernel_had_cached(cluster, rig):
    image = cluster.store(rig.image(None, 16 * MIB))
    with attached(rig, image.url, image.conf) as device, open(device.path, "r+b", 0) as cached:
        os.pwrite(cached.fileno(), marked(b"unsynced"), AT)
        snapshot = image.snapshot("now")
    assert stored(snapshot.export(rig.directory()), AT) == marked(b"unsynced")


def test_a_snapshot_fails_if_the_file_system_cannot_be_made_clean(cluster, rig):
    image = cluster.store(cold_image(rig, "xfs"))
    mount = rig.mount(image.url, image.conf, "overlay=off")
    (mount.path / "new").write_bytes(b"lost")
    run("xfs_io", "-xc", "shutdown", mount.path)
    result = cluster.rbd("snap", "create", f"{image.spec}@now", check=False)
    assert result.returncode != 0
    wait_for(lambda: "a snapshot is refused" in rig.logs(), "the reason")


@pytest.mark.parametrize("fs", ["ext4", "xfs"])
def test_a_snapshot_and_its_clone_mount_beside_their_image(cluster, rig, fs):
    image = cluster.store(cold_image(rig, fs))
    clone = RbdImage(cluster, f"{POOL}/clone-of-{fs}", fs)
    with rig.mount(image.url, image.conf) as mount:
        write_synced(mount, "new", b"before")
        snapshot = image.snapshot("now")
        write_synced(mount, "new", b"after!")
        cluster.rbd("clone", "--rbd-default-clone-format=2", snapshot.spec, clone.spec)
        options = [image.conf]
        if fs == "xfs":
            assert "mount a clone" in refused_mount(rig, snapshot.url, *options)
            options.append("fs-options=norecovery")
        with rig.mount(snapshot.url, *options) as old, rig.mount(clone.url, image.conf) as copy:
            assert old.status()["read_only"]
            with pytest.raises(OSError) as refused:
                write_synced(old, "new", b"never")
            assert refused.value.errno == errno.EROFS
            write_synced(copy, "cold", CHANGE, CHANGE_AT)
            old.restart()
            assert (old.path / "new").read_bytes() == (copy.path / "new").read_bytes() == b"before"
    exported = clone.export(rig.directory())
    assert exported.read_file("cold") == CHANGED
    exported.fsck()
    assert snapshot.export(rig.directory()).read_file("cold") == COLD


def test_a_mounted_snapshot_that_is_removed_fails(cluster, rig, image):
    snapshot = image.snapshot("now")
    mount = rig.mount(snapshot.url, image.conf)
    cluster.rbd("snap", "rm", "--no-progress", snapshot.spec)
    image.snapshot("now")
    wait_for(lambda: "has been removed" in mount.status()["reason"], "the mount to fail")
    with pytest.raises(OSError):
        (mount.path / "cold").read_bytes()
