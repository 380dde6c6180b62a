"""Each test leaves one sign alone that the LUN is no longer ours (safety rules 8 and 9)."""

import time

from tests.lab import Rig, wait_for
from tests.lab.background import GRACE, PATIENCE, background
from tests.lab.commands import abandon
from tests.lab.contents import BLOCK, blank, marked, small_image, store_directly, stored
from tests.lab.device import AT, attached, in_use
from tests.lab.rig import DATA_LUN
from tests.lab.scsi_proxy import ABORTED_COMMAND, LUNS_CHANGED, RESERVE_IN, ScsiProxy
from tests.lab.store import READS, StorageHost
from tests.lab.system import outcome

UUID_OFFSET = 1128  # in ext4


def disconnect(volume):
    volume.network.refuse()
    volume.network.cut()


def assert_writes_no_more(volume, device):
    volume.network.resume()
    outcome(device.write, AT, marked(b"ghost"))
    assert outcome(device.sync) == "EIO"
    assert stored(volume.image, AT) == bytes(BLOCK)


def test_a_lun_with_another_serial_is_never_written(rig):
    volume = rig.volume(blank(rig), mailbox=False)
    with in_use(rig, volume.url, "timeout=2", detach=False) as device:
        disconnect(volume)
        volume.target.update_lun(DATA_LUN, scsi_id="another", scsi_sn="another")
        assert_writes_no_more(volume, device)


def test_a_lun_with_another_uuid_is_never_written(rig):
    """While a write to the superblock is queued, the rest of that block proves nothing."""
    volume = rig.volume(small_image(rig), mailbox=False)
    mount = rig.mount(volume, "timeout=3")
    rig.bassctl("freeze", mount.path)
    disconnect(volume)
    thaw = background(lambda: rig.bassctl("thaw", mount.path, check=False))
    wait_for(lambda: mount.stats()["queued_bytes"], "the thaw to write the superblock")
    store_directly(volume.image, UUID_OFFSET, b"another")
    volume.network.resume()
    thaw.result(PATIENCE)
    wait_for(lambda: "different LUN" in rig.logs() or mount.stats()["reconnects"], "the verdict")
    assert mount.stats()["reconnects"] == 0
    abandon(rig, mount)
    assert stored(volume.image, UUID_OFFSET, 7) == b"another"


def test_a_lun_rolled_back_within_a_session_is_never_written(rig):
    """The target reports a change, and the LUN keeps its serial and our reservation."""
    volume = rig.volume(blank(rig), mailbox=False)
    proxy, changes = ScsiProxy(rig, volume), [LUNS_CHANGED]
    with in_use(rig, proxy.url, "timeout=2", detach=False) as device:
        store_directly(volume.image, 2 * AT, bytes(BLOCK))
        proxy.rule = lambda command: changes.pop() if changes and command.kind == "write" else None
        assert_writes_no_more(volume, device)


def test_commands_wait_until_a_changed_lun_has_been_checked(rig):
    """A slow read keeps the check from starting."""
    host = StorageHost(rig, blank(rig), mailbox=False)
    proxy, changes = ScsiProxy(rig, host.volume), [LUNS_CHANGED]
    with in_use(rig, proxy.url) as device:
        host.store.hold(READS)
        read = background(device.read, 3 * AT)
        host.store.wait_until_caught()
        proxy.rule = lambda command: changes.pop() if changes and command.kind == "write" else None
        device.write(AT, marked(b"waits"))
        wait_for(lambda: not changes, "the write")
        time.sleep(GRACE)
        assert not any(b"waits" in event.data for event in host.store.events())
        host.store.release()
        read.result(PATIENCE)
    assert stored(host.image, AT) == marked(b"waits")


def test_a_lun_that_another_host_has_had_is_never_written(rig):
    """That host has left again, and has changed nothing that the holder would look at."""
    volume = rig.volume(blank(rig), mailbox=False)
    with in_use(rig, volume.url, "timeout=2", detach=False) as device:
        disconnect(volume)
        with Rig() as other_host, attached(other_host, volume.target.url(), "takeover") as heir:
            heir.write(3 * AT, marked(b"heir"))
        assert_writes_no_more(volume, device)


def test_a_poll_that_is_aborted_again_and_again_is_no_yes(rig):
    proxy, errors = ScsiProxy(rig, rig.volume(blank(rig))), [ABORTED_COMMAND] * 6
    with in_use(rig, proxy.url) as device:
        proxy.rule = lambda c: errors.pop() if errors and c.opcode == RESERVE_IN else None
        wait_for(lambda: not errors, "the polls")
        device.write(AT, marked(b"later"))
        device.sync()
        assert device.stats()["reconnects"] == 1
