"""bass-target dies, or serves something other than the data LUN."""

import pytest

from tests.lab import wait_for
from tests.lab.background import PATIENCE, background
from tests.lab.contents import BLOCK, blank, marked, small_image, store_directly, stored
from tests.lab.device import AT, attached, in_use
from tests.lab.files import write_synced
from tests.lab.load import Load, mount_for_workload
from tests.lab.rig import DATA_LUN, MAILBOX_LUN
from tests.lab.scsi_proxy import MEDIUM_ERROR, ScsiProxy
from tests.lab.store import FLUSHES, StorageHost
from tests.lab.target import remove_when_idle
from tests.lab.workload import Workload

FLAGS_OFFSET, FLUSH_FLAG = 11, 1  # in a message's header


def export_again(target, mailbox):
    """tgt still has the dead file open."""
    remove_when_idle(target, MAILBOX_LUN)
    target.add_mailbox(MAILBOX_LUN, mailbox)


def run_until_mailbox_is(state, load, mount):
    mount.wait_for_feature("mailbox", state)
    load.advance(24)


def test_writes_go_on_as_sectors_until_bass_target_is_back(rig):
    image = small_image(rig)
    workload = Workload(image, seed=4)
    host = StorageHost(rig, image)
    mailbox = host.volume.mailbox
    with mount_for_workload(rig, host.volume) as mount:
        load = Load(workload, mount)
        load.advance(24)
        mailbox.kill()
        run_until_mailbox_is("failed", load, mount)
        status = rig.bassctl("status", mount.path, check=False)
        assert status.returncode == 1 and "bass-target" in status.stdout

        before = mount.stats()
        mailbox.start()
        export_again(host.volume.target, mailbox)
        run_until_mailbox_is("on", load, mount)
        load.finish()
        after = mount.stats()
        assert after["batches"] > before["batches"]
        assert after["patch_route_bytes"] > before["patch_route_bytes"]
        assert mount.status()["state"] == "ok"
    workload.ledger.synced()
    host.power_off()
    workload.verify()


def test_patches_that_bass_target_took_but_never_synced_are_repaired(rig):
    image = small_image(rig)
    image.write_files({"file": (before := marked(b"file", 4 * BLOCK))})
    host = StorageHost(rig, image)
    mount = rig.mount(host.volume, "absorb=always")
    host.store.hold(FLUSHES)
    writer = background(write_synced, mount, "file", b"patched", 5000)
    host.store.wait_until_caught()
    host.power_off()

    host.store.start()
    del host.volume.target.luns[MAILBOX_LUN]
    host.volume.target.start()
    host.volume.network.resume()
    writer.result(PATIENCE)
    assert mount.stats()["patch_route_bytes"] > 0
    host.power_off()
    mount.kill()
    assert image.read_file("file") == before[:5000] + b"patched" + before[5007:]


def test_what_a_dead_bass_target_had_answered_is_replayed(rig):
    """Only its own flush is sure to cover what it has stored."""
    volume = rig.volume(blank(rig))
    proxy = ScsiProxy(rig, volume)

    def die_at_the_flush(command):
        if command.kind == "batch" and command.data[FLAGS_OFFSET] & FLUSH_FLAG:
            proxy.rule = lambda _: None
            volume.mailbox.kill()
            store_directly(volume.image, AT, bytes(BLOCK))

    with in_use(rig, proxy.url) as device:
        proxy.commands.clear()
        proxy.rule = die_at_the_flush
        device.write(AT, marked(b"answered"))
        wait_for(lambda: proxy.seen("batch"), "the batch")
    assert stored(volume.image, AT) == marked(b"answered")


def test_one_error_during_the_proof_does_not_cost_the_mailbox(rig):
    volume = rig.volume(small_image(rig))
    proxy, errors = ScsiProxy(rig, volume), [MEDIUM_ERROR]
    proxy.rule = lambda c: errors.pop() if errors and c.data and c.lun == MAILBOX_LUN else None
    with rig.mount(proxy.url) as mount:
        write_synced(mount, "file", b"content")
        assert not errors and mount.feature("mailbox") == "on"


def another_volume(rig, image):
    return small_image(rig)


def a_clone(rig, image):
    return image.copy(image.path.with_name("clone.img"))


@pytest.mark.parametrize("option", ["mailbox=auto", f"mailbox={MAILBOX_LUN}"])
@pytest.mark.parametrize("elsewhere", [another_volume, a_clone])
def test_a_mailbox_of_other_storage_gets_no_batch(rig, elsewhere, option):
    image = small_image(rig)
    workload = Workload(image, seed=5)
    other = elsewhere(rig, image)
    untouched = other.path.read_bytes()
    volume = rig.volume(image, mailbox=False)
    volume.target.add_mailbox(MAILBOX_LUN, rig.mailbox(other.path))
    proxy = ScsiProxy(rig, volume)
    with mount_for_workload(rig, proxy.url, option) as mount:
        workload.run(mount, 36)
        assert mount.feature("mailbox") != "on"
    assert not proxy.seen("batch")
    assert other.path.read_bytes() == untouched
    workload.ledger.synced()
    workload.verify()


@pytest.mark.parametrize("reconnect", [False, True], ids=["same session", "new session"])
def test_a_mailbox_that_comes_back_on_a_fresh_clone_gets_no_batch(rig, reconnect):
    """The clone has every byte that the agent has written so far."""
    image = small_image(rig)
    workload = Workload(image, seed=6)
    volume = rig.volume(image)
    with mount_for_workload(rig, volume) as mount:
        workload.run(mount, 24)
        mount.flush()
        assert mount.feature("mailbox") == "on"
        volume.mailbox.kill()
        clone = image.copy(image.path.with_name("clone.img"))
        untouched = clone.path.read_bytes()
        export_again(volume.target, rig.mailbox(clone.path))
        if reconnect:
            volume.target.restart()
        workload.run(mount, 48)
        assert mount.feature("mailbox") != "on"
    assert clone.path.read_bytes() == untouched
    workload.ledger.synced()
    workload.verify()


def test_a_mailbox_proved_only_by_a_write_that_changes_nothing_gets_no_batch(rig):
    volume, other = rig.volume(blank(rig), mailbox=False), blank(rig)
    volume.target.add_mailbox(MAILBOX_LUN, rig.mailbox(other.path))
    with attached(rig, volume.url) as device:
        for block in (bytes(BLOCK), marked(b"fresh")):
            device.write(AT, block)
            device.sync()
    assert stored(volume.image, AT) == marked(b"fresh")
    assert stored(other, AT) == bytes(BLOCK)


def test_a_mailbox_left_on_the_old_copy_of_a_moved_lun_gets_no_batch(rig):
    """It is the same bass-target that was proved before, and the copy lacks nothing."""
    volume = rig.volume(blank(rig))
    with in_use(rig, volume.url) as device:
        volume.network.refuse()
        volume.target.kill()
        moved = volume.image.copy(volume.image.path.with_name("moved.img"))
        del volume.target.luns[DATA_LUN]
        volume.target.start()
        volume.target.add_lun(DATA_LUN, moved.path)
        volume.network.resume()
        device.write(AT, marked(b"fresh"))
    assert stored(moved, AT) == marked(b"fresh")
    assert stored(volume.image, AT) == bytes(BLOCK)
