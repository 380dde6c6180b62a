"""SIGKILL for either process of the agent, or both."""

import contextlib
import os
import signal
import time
from concurrent.futures import wait

import pytest

from tests.lab import LabError
from tests.lab.background import GRACE, PATIENCE, background, still_waits
from tests.lab.contents import blank, marked, small_image, stored
from tests.lab.device import AT, in_use
from tests.lab.files import write_synced
from tests.lab.host import mounts_under
from tests.lab.kills import VICTIMS, kill
from tests.lab.load import Load, assert_every_path_was_taken, mount_for_workload
from tests.lab.processes import wait_for_exit
from tests.lab.store import StorageHost
from tests.lab.workload import Workload


@pytest.mark.parametrize("victims", VICTIMS)
@pytest.mark.parametrize(("fs", "mailbox"), [("ext4", True), ("ext4", False), ("xfs", True)])
def test_a_kill_under_load_loses_nothing_that_was_synced(rig, fs, mailbox, victims):
    image = small_image(rig, fs)
    workload = Workload(image, seed=7)
    host = StorageHost(rig, image, mailbox)
    mount = mount_for_workload(rig, host.volume)
    load = Load(workload, mount)
    load.advance(72)
    assert_every_path_was_taken(mount, mailbox)
    kill(mount, victims)
    assert isinstance(load.outcome.exception(PATIENCE), (OSError, LabError))

    mount.mounted = False
    with rig.mount(host.volume, at=mount.path) as again:
        workload.ledger.check(again.path)
    assert mounts_under(mount.path) == []
    host.power_off()
    workload.verify()


@pytest.mark.parametrize("victims", VICTIMS)
def test_a_kill_while_the_target_is_lost_leaves_nothing_stuck(rig, volume, victims):
    mount = rig.mount(volume, "timeout=infinity")
    write_synced(mount, "early", marked(b"early"))
    volume.network.refuse()
    volume.network.cut()
    writer = background(write_synced, mount, "late", marked(b"late"))
    assert still_waits(writer)

    kill(mount, victims)
    assert isinstance(writer.exception(PATIENCE), OSError)
    mount.umount(force=True)
    assert mounts_under(mount.path) == []
    assert volume.image.read_file("early") == marked(b"early")


@pytest.mark.parametrize(("fs", "option"), [("xfs", "absorb=never"), ("ext4", "overlay=off")])
def test_a_descriptor_that_outlives_the_agent_cannot_reach_the_lun(rig, fs, option):
    """It leads straight to the old file system, which the kernel keeps alive for it."""
    volume = rig.volume(small_image(rig, fs))
    mount = rig.mount(volume, option)
    write_synced(mount, "file", marked(b"early"))
    survivor = os.open(mount.path / "file", os.O_RDWR)
    try:
        kill(mount, "overlay")
        mount.umount(force=True)
        with rig.mount(volume) as again:
            write_synced(again, "file", marked(b"newer"))
        with pytest.raises(OSError):
            os.pwrite(survivor, marked(b"ghost"), 0)
            os.fsync(survivor)
    finally:
        with contextlib.suppress(OSError):
            os.close(survivor)
    assert volume.image.read_file("file") == marked(b"newer")
    volume.image.fsck()


def test_no_mount_starts_while_the_old_volume_lives(rig, volume):
    mount = rig.mount(volume)
    overlay, old_volume = mount.pids
    os.kill(old_volume, signal.SIGSTOP)
    os.kill(overlay, signal.SIGKILL)
    attempt = rig.bassctl("mount", volume.url, at := rig.directory(), check=False)
    if attempt.returncode == 0:
        assert wait_for_exit(old_volume, 0)
        rig.bassctl("umount", at)
    else:
        assert "already" in attempt.stderr or "in use" in attempt.stderr


def test_the_volume_stores_its_queue_when_the_other_process_dies(rig):
    host = StorageHost(rig, blank(rig))
    with in_use(rig, host.volume.url, detach=False) as device, host.volume.network.stalled():
        main, volume = device.pids()
        device.write(AT, marked(b"queued"))
        os.kill(main, signal.SIGKILL)
        time.sleep(GRACE)
    assert wait_for_exit(volume, PATIENCE)
    assert stored(host.image, AT) == marked(b"queued")


def test_no_mount_starts_while_the_old_volume_is_ending(rig):
    """It has noticed that it is alone, and may yet send what it has queued."""
    volume = rig.volume(blank(rig))
    with in_use(rig, volume.url, detach=False) as device:
        main, old_volume = device.pids()
        with volume.network.stalled():
            device.write(AT, marked(b"queued"))
            os.kill(main, signal.SIGKILL)
            time.sleep(GRACE)
            os.kill(old_volume, signal.SIGSTOP)
        attempt = background(lambda: rig.bassctl("attach", volume.url, check=False))
        wait([attempt], 5 * GRACE)
        started = attempt.done() and attempt.result().returncode == 0
        assert not started or wait_for_exit(old_volume, 0)
        with contextlib.suppress(ProcessLookupError):
            os.kill(old_volume, signal.SIGCONT)
    attempt.result(PATIENCE)
