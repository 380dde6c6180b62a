"""The target goes away, turns commands down, or comes back as something else."""

import contextlib
import errno
import functools
import itertools
import os
import time
from pathlib import Path

import pytest

from tests.lab import MIB, scsi_proxy, wait_for
from tests.lab.background import PATIENCE, background, still_waits
from tests.lab.commands import abandon
from tests.lab.contents import BLOCK, marked, small_image, stored
from tests.lab.device import attached
from tests.lab.files import write_synced
from tests.lab.load import Load, assert_every_path_was_taken, mount_for_workload
from tests.lab.rig import DATA_LUN
from tests.lab.scsi_proxy import ScsiProxy
from tests.lab.stack import on_both_targets
from tests.lab.store import StorageHost
from tests.lab.target import remove_when_idle
from tests.lab.workload import Workload


def cut(volume):
    volume.network.cut()


def lose_the_replies(volume):
    volume.network.stall(requests=False)
    time.sleep(0.05)
    volume.network.cut()
    volume.network.resume()


def go_down_for_a_while(volume):
    volume.network.refuse()
    volume.network.cut()
    time.sleep(0.2)
    volume.network.resume()


def restart_tgtd(volume):
    volume.target.restart()


@on_both_targets
@pytest.mark.parametrize("fs", ["ext4", "xfs"])
def test_programs_see_no_error_when_the_connection_breaks(rig, fs, mailbox):
    image = small_image(rig, fs)
    workload = Workload(image, seed=2)
    volume = rig.volume(image, mailbox=mailbox, rtt_us=300)
    faults = [cut, lose_the_replies, go_down_for_a_while, restart_tgtd] * 2
    with mount_for_workload(rig, volume) as mount:
        load = Load(workload, mount)
        for fault in faults:
            load.advance(24)
            fault(volume)
        load.advance(24)
        load.finish()
        assert mount.stats()["reconnects"] >= len(faults)
        assert_every_path_was_taken(mount, mailbox)
        assert mount.status()["state"] == "ok"
    workload.ledger.synced()
    workload.verify()


def test_a_silent_connection_is_noticed_and_replaced(rig, volume):
    with rig.mount(volume) as mount:
        with volume.network.stalled():
            writer = background(write_synced, mount, "file", marked(b"file"))
            wait_for(
                lambda: "reconnecting" in mount.status()["reason"], "the silence to be noticed"
            )
            assert not writer.done()
        writer.result(PATIENCE)
        assert mount.stats()["reconnects"] > 0
        assert mount.status()["state"] == "ok"
    assert volume.image.read_file("file") == marked(b"file")


REFUSALS = {
    "busy": [scsi_proxy.BUSY, scsi_proxy.TASK_SET_FULL, scsi_proxy.BECOMING_READY],
    "unit attention": [scsi_proxy.PARAMETERS_CHANGED, scsi_proxy.POWER_ON_RESET],
    "errors": [scsi_proxy.ABORTED_COMMAND, scsi_proxy.MEDIUM_ERROR],
}


def refuse_next(victim, refusals, command):
    return refusals.pop() if refusals and command.kind == victim else None


@on_both_targets
@pytest.mark.parametrize("kind", REFUSALS)
def test_programs_see_no_error_when_commands_are_turned_down(rig, kind, mailbox):
    image = small_image(rig)
    workload = Workload(image, seed=3)
    host = StorageHost(rig, image, mailbox)
    proxy = ScsiProxy(rig, host.volume)

    victims = ["write", "batch" if mailbox else "flush"] + ["read"] * (kind != "errors")
    with mount_for_workload(rig, proxy.url) as mount:
        for refusal, victim in itertools.product(REFUSALS[kind], victims):
            # A target that keeps failing does fail programs; one that is only busy never does.
            left = [refusal] * (1 if kind == "errors" else 3)
            proxy.rule = functools.partial(refuse_next, victim, left)
            while left:
                workload.run(mount, 4)
            mount.flush()
    workload.ledger.synced()
    host.power_off()
    workload.verify()


def lose_to_refusal(volume, proxy):
    volume.network.refuse()
    volume.network.cut()


def lose_to_silence(volume, proxy):
    volume.network.stall()


def lose_to_endless_busy(volume, proxy):
    proxy.rule = lambda _: scsi_proxy.BUSY


@pytest.mark.parametrize("lose", [lose_to_refusal, lose_to_silence, lose_to_endless_busy])
def test_past_the_timeout_programs_get_eio_and_nothing_hangs(rig, lose):
    image = small_image(rig)
    image.write_files({"cold": marked(b"cold", 8 * BLOCK)})
    volume = rig.volume(image)
    proxy = ScsiProxy(rig, volume)
    mount = rig.mount(proxy.url, "timeout=2")
    write_synced(mount, "early", marked(b"early"))
    lose(volume, proxy)

    writer = background(write_synced, mount, "early", b"late", BLOCK)
    reader = background((mount.path / "cold").read_bytes)
    assert writer.exception(PATIENCE).errno in (errno.EIO, errno.EROFS)
    assert reader.exception(PATIENCE).errno == errno.EIO
    assert rig.bassctl("status", mount.path, check=False).returncode == 1
    assert rig.bassctl("flush", mount.path, check=False).returncode == 1
    abandon(rig, mount)

    volume.network.resume()
    proxy.rule = lambda _: None
    with rig.mount(proxy.url) as mount:
        assert (mount.path / "early").read_bytes()[:BLOCK] == marked(b"early")
    image.fsck()


def test_writes_that_time_out_again_and_again_do_not_pile_up(rig):
    """The target takes each new login, and hangs up on the first write."""

    def hang_up(command):
        if command.kind == "write":
            raise ConnectionResetError

    def write_until(device, counter, count):
        while device.stats()[counter] < count:
            with contextlib.suppress(OSError):
                device.write(next(offsets), marked(b"much", MIB // 4))
        return device.stats()["queued_bytes"]

    proxy = ScsiProxy(rig, rig.volume(rig.image(None, 1024 * MIB), mailbox=False))
    offsets = itertools.cycle(range(0, 1024 * MIB, MIB // 4))
    with attached(rig, proxy.url, "memory=8M", "timeout=1", detach=False) as device:
        proxy.rule = hang_up
        at_the_limit = write_until(device, "memory_waits", 1)
        assert write_until(device, "reconnects", device.stats()["reconnects"] + 6) == at_the_limit


def test_a_discard_is_not_sent_to_a_lun_that_came_back_without_discards(rig):
    """With no limit left it would go out for zero blocks, which can mean all the rest."""
    volume = rig.volume(rig.image(None, 16 * MIB), mailbox=False, thin_provisioning=1)
    proxy = ScsiProxy(rig, volume)
    with attached(rig, proxy.url) as device:
        device.write(MIB, marked(b"to be zeroed"))
        device.sync()
        with volume.network.stalled():
            device.discard(MIB, BLOCK)
            wait_for(lambda: proxy.commands[-1].opcode == scsi_proxy.WRITE_SAME, "the discard")
            volume.target.update_lun(DATA_LUN, thin_provisioning=0)
            volume.network.cut()
        device.sync()
        assert stored(volume.image, MIB) == bytes(BLOCK)
    assert [len(c.sectors) for c in proxy.commands if c.opcode == scsi_proxy.WRITE_SAME] == [8]


def test_a_failed_question_is_not_taken_for_the_name_of_the_lun(rig):
    """Or the LUN would seem to be another one after every reconnect."""
    volume = rig.volume(small_image(rig))
    proxy, errors = ScsiProxy(rig, volume), [scsi_proxy.MEDIUM_ERROR]
    question = (DATA_LUN, scsi_proxy.INQUIRY)
    proxy.rule = lambda c: errors.pop() if errors and (c.lun, c.opcode) == question else None
    result = rig.bassctl("mount", proxy.url, rig.directory(), check=False)
    assert result.returncode == 1 and "cannot use LUN 1" in result.stderr


def swap_data_lun(volume, image):
    remove_when_idle(volume.target, DATA_LUN)
    volume.target.add_lun(DATA_LUN, image.path)


def another_file_system(rig, mount, image):
    return small_image(rig)


def a_stale_clone(rig, mount, image):
    clone = image.copy(image.path.with_name("clone.img"))
    write_synced(mount, "after the clone", marked(b"only on the original"))
    return clone


@on_both_targets
@pytest.mark.parametrize("make_impostor", [another_file_system, a_stale_clone])
def test_another_lun_behind_the_same_name_is_never_written(rig, make_impostor, mailbox):
    volume = rig.volume(small_image(rig), mailbox=mailbox)
    mount = rig.mount(volume, "timeout=2")
    write_synced(mount, "early", marked(b"early"))
    impostor = make_impostor(rig, mount, volume.image)
    untouched = impostor.path.read_bytes()

    mount.flush()
    volume.network.refuse()
    volume.target.restart()
    swap_data_lun(volume, impostor)
    volume.network.resume()
    with pytest.raises(OSError):
        write_synced(mount, "late", marked(b"late", 16 * BLOCK))
    assert mount.feature("target") == "failed"
    abandon(rig, mount)
    assert impostor.path.read_bytes() == untouched
    assert volume.image.read_file("early") == marked(b"early")


def test_a_lun_swapped_within_a_session_is_checked_when_the_target_says_so(rig):
    """The clone lacks only a page of data: the header after it is about to be written again."""
    volume = rig.volume(rig.image(None, 16 * MIB), mailbox=False)
    proxy = ScsiProxy(rig, volume)
    with attached(rig, proxy.url, "timeout=2", detach=False) as device:
        clone = volume.image.copy(volume.image.path.with_name("clone.img"))
        with volume.network.stalled():
            device.write(MIB, marked(b"data"))
            device.write(0, marked(b"header"))
        device.sync()
        swap_data_lun(volume, clone)
        # tgt reports the change on its other LUNs only.
        proxy.rule = functools.partial(refuse_next, "write", [scsi_proxy.LUNS_CHANGED])
        device.write(0, marked(b"next header"))
        with pytest.raises(OSError):
            device.sync()
    assert stored(clone, 0) == bytes(BLOCK)


def test_io_waits_while_the_lun_is_not_exported(rig):
    """A restarted target accepts logins before it has all of its LUNs."""
    volume = rig.volume(small_image(rig))
    with rig.mount(volume) as mount:
        volume.network.refuse()
        volume.target.restart()
        volume.target.remove_lun(DATA_LUN)
        volume.network.resume()
        writer = background(write_synced, mount, "file", marked(b"file"))
        assert still_waits(writer)
        volume.target.add_lun(DATA_LUN, volume.image.path)
        writer.result(PATIENCE)
        mount.wait_for_feature("mailbox", "on")
    assert volume.image.read_file("file") == marked(b"file")


def test_an_idle_mount_reconnects_by_itself(rig, volume):
    with rig.mount(volume) as mount:
        os.listdir(mount.path)
        volume.target.kill()
        mount.wait_for_feature("target", "failed")
        volume.target.start()
        mount.wait_for_feature("target", "on")
        assert mount.feature("reservation") == "on"


def test_a_reconnect_starts_no_thread(rig, volume):
    """Requests that wait for the target may have used up all that the limits allow."""
    with attached(rig, volume.url) as device:
        threads = Path(f"/proc/{device.pids()[1]}/task")
        before = set(os.listdir(threads))
        with volume.network.stalled():
            volume.network.cut()
            wait_for(lambda: "lost the target" in rig.logs(), "the loss")
            time.sleep(0.5)
            assert set(os.listdir(threads)) == before
        wait_for(lambda: device.stats()["reconnects"], "the reconnect")
