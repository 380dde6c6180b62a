"""overlay=DIR: each way in which such a mount is unmounted, stopped or killed."""

import fcntl
import mmap
import os
import resource
import signal

import pytest

from tests.lab import MIB, run, wait_for
from tests.lab.absorbing import KEEP, routes
from tests.lab.background import PATIENCE, background, still_waits
from tests.lab.cold_file import CHANGED, held_change
from tests.lab.commands import assert_released, refusal, status_of
from tests.lab.contents import snapshot
from tests.lab.files import opened
from tests.lab.host import MNT_FORCE, mounts_under
from tests.lab.image import mounted
from tests.lab.processes import wait_for_exit
from tests.lab.scope import (
    DIRECTORIES,
    RECALL_PATIENCE,
    SCOPE,
    assert_changed,
    filled_image,
    held_in_both,
    layout,
    on_both,
    scoped,
    types_under,
)
from tests.lab.store import StorageHost
from tests.lab.system import libc, outcome

FITHAW = 0xC0045878


def test_a_busy_mount_keeps_all_its_directories(rig):
    _, mount = scoped(rig)

    def assert_refused(words):
        assert words in refusal(rig, "umount", mount.path)
        assert types_under(mount.path).items() >= layout("ext4").items()

    assert run("umount", mount.path, check=False).returncode != 0
    for name in ("beside", *DIRECTORIES):
        with opened(mount.path / name, os.O_PATH):
            assert_refused(f"process {os.getpid()} has")
        sleeper = rig.spawn("sleep", "600", cwd=mount.path / name)
        assert_refused("working directory")
        sleeper.kill()
    with opened(mount.path / "beside/cold") as file:
        mapping = mmap.mmap(file, 0)
    with mapping:
        assert_refused("process")
    with held_change(mount.path / DIRECTORIES[1]):
        assert_refused("cold is open")
    with mounted(rig.directory(), mount.path / "beside", "bind"):
        assert_refused("something is mounted at")
    with mounted(mount.path / "mail", rig.directory(), "bind"):
        assert_refused("also mounted at")
    mount.umount()
    assert_released(rig, mount.path, mount.pids)


@on_both
def test_a_recursive_umount_returns_when_all_is_at_the_target(rig, fs):
    host = StorageHost(rig, filled_image(rig, fs))
    host.volume.network.shape(20_000)
    mount = rig.mount(host.volume, SCOPE, KEEP)
    with held_in_both(mount):
        pass
    run("umount", "--recursive", mount.path)
    host.power_off()
    host.image.fsck()
    assert_changed(host.image)


def test_unmounted_directories_show_all_that_was_written_and_are_reported(rig):
    volume, mount = scoped(rig)
    with held_change(mount.path / "mail"):
        run("umount", "--lazy", mount.path / "mail")
        reading = background((mount.path / "mail/cold").read_bytes)
        assert reading.result(RECALL_PATIENCE) == CHANGED
    assert "the overlay on mail has been unmounted" in mount.status()["reason"]
    run("umount", mount.path / DIRECTORIES[1])
    status = mount.status()
    assert (status["state"], status["features"]["absorb"]["state"]) == ("degraded", "off")
    assert "the overlay on mail has been unmounted" in rig.logs()
    with held_change(mount.path / DIRECTORIES[1]):
        mount.flush()
        assert_changed(snapshot(rig, volume.image))
    mount.umount()
    assert_released(rig, mount.path, mount.pids)


def test_a_lost_write_is_reported_after_the_overlay_has_ended(rig):
    _, mount = scoped(rig)
    with opened(mount.path / "mail/cold") as descriptor:
        os.pwrite(descriptor, b"too far", 2 * MIB)
        resource.prlimit(mount.pids[0], resource.RLIMIT_FSIZE, (MIB, MIB))
    run("umount", *(mount.path / name for name in DIRECTORIES))
    assert "File too large" in refusal(rig, "flush", mount.path)
    assert "were lost" in refusal(rig, "umount", mount.path)


def test_the_last_directory_waits_for_a_thaw_to_be_unmounted(rig):
    mount = rig.mount(rig.volume(filled_image(rig)), "overlay=mail")
    rig.bassctl("freeze", mount.path)
    unmounting = background(libc.umount2, bytes(mount.path / "mail"), 0)
    assert still_waits(unmounting)
    rig.bassctl("thaw", mount.path)
    assert unmounting.result(PATIENCE) == 0


@pytest.mark.parametrize("how", ["lazy", "force", "sigterm", "abort"])
def test_a_mount_that_is_taken_from_its_users_loses_nothing(rig, how):
    volume, mount = scoped(rig)
    with held_in_both(mount), opened(mount.path / "beside/cold") as beside:
        if how == "lazy":
            run("umount", "--lazy", mount.path)
        elif how == "force":
            mount.umount(force=True)
        elif how == "abort":
            libc.umount2(bytes(mount.path / "mail"), MNT_FORCE)
        else:
            os.kill(mount.pids[0], signal.SIGTERM)
        if how != "lazy":
            assert_released(rig, mount.path, mount.pids)
            assert outcome(os.write, beside, b"late") in ("EIO", "EROFS")
    assert_released(rig, mount.path, mount.pids)
    assert_changed(volume.image)


@pytest.mark.slow
@pytest.mark.parametrize("victim", [0, 1], ids=["overlay", "volume"])
@on_both
def test_a_dead_mount_covers_its_directories_until_it_is_cleared(rig, fs, victim):
    volume, mount = scoped(rig, fs)
    with held_in_both(mount):
        mount.flush()
    with held_change(mount.path / "mail") as descriptor:
        os.pwrite(descriptor, b"lost", 1)
        os.kill(mount.pids[victim], signal.SIGKILL)
        assert all(wait_for_exit(pid, PATIENCE) for pid in mount.pids)
        assert status_of(rig, mount.path)["state"] == "dead"
        assert types_under(mount.path) == layout(fs)
        assert outcome((mount.path / "mail/cold").read_bytes) in ("ENOTCONN", "EIO")
        assert outcome(os.fsync, descriptor) in ("ENOTCONN", "ECONNABORTED")
        with rig.mount(volume, SCOPE, at=mount.path):
            assert types_under(mount.path) == layout(fs)
    assert_released(rig, mount.path, mount.pids)
    assert_changed(volume.image)


@pytest.mark.slow
@pytest.mark.parametrize("victim", [0, 1], ids=["overlay", "volume"])
@on_both
def test_a_mount_that_dies_under_fsfreeze_can_be_cleared(rig, fs, victim):
    """A drain waits for the thaw, and no signal ends that."""
    _, mount = scoped(rig, fs)
    with opened(mount.path, os.O_RDONLY) as root:
        try:
            with held_change(mount.path / "mail"):
                run("fsfreeze", "--freeze", mount.path)
            wait_for(lambda: routes(mount), "the drain")
            os.kill(mount.pids[victim], signal.SIGKILL)
            wait_for(lambda: status_of(rig, mount.path)["state"] == "dead", "the death")
            rig.bassctl("umount", "--force", mount.path)
            assert all(wait_for_exit(pid, PATIENCE) for pid in mount.pids)
        finally:
            outcome(fcntl.ioctl, root, FITHAW)
    assert not mounts_under(mount.path)


@on_both
def test_a_mount_that_is_stopped_under_fsfreeze_leaves_nothing_frozen(rig, fs):
    """Such a file system would keep its loop device, with no path left to thaw it by."""
    _, mount = scoped(rig, fs)
    with opened(mount.path, os.O_RDONLY) as root:
        run("fsfreeze", "--freeze", mount.path)
        try:
            mount.umount(force=True)
        finally:
            thawed = outcome(fcntl.ioctl, root, FITHAW)
    assert thawed == "EINVAL"


def test_an_idle_copy_in_another_namespace_does_not_hold_up_the_end(rig):
    volume, mount = scoped(rig)
    ready = rig.path / "ready"
    rig.spawn("unshare", "--mount", "sh", "-c", 'touch "$0"; exec sleep 600', ready)
    wait_for(ready.exists, "the namespace")
    with held_in_both(mount):
        pass
    mount.umount()
    assert_released(rig, mount.path, mount.pids)
    assert_changed(volume.image)
