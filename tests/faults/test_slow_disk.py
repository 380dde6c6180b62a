"""The disk under the target reads slowly, or has a block that it cannot read."""

import errno
import os
import random
import re
import threading
import time

import pytest

from tests.lab import MIB, run, wait_for
from tests.lab.background import PATIENCE, background
from tests.lab.contents import BLOCK, blank, marked, noise
from tests.lab.device import AT, in_use
from tests.lab.files import opened, write_synced
from tests.lab.image import loop_device
from tests.lab.slow_store import SlowStore
from tests.lab.stack import on_both_targets
from tests.lab.store import READS, VolatileStore
from tests.lab.system import outcome

READ_SECONDS, DEPTH = 0.005, 4
READS_PER_SECOND = DEPTH / READ_SECONDS
MAX_AGE_SECONDS = 5
COLD_SIZE = 128 * MIB


@on_both_targets
def test_updates_to_a_slow_disk_leave_little_for_another_files_sync_to_wait_for(rig, mailbox):
    """Work is counted in the disk's reads, so that a slow machine cannot fail the test."""
    image = rig.image(size=256 * MIB)
    content = bytearray(noise(COLD_SIZE))
    image.write_files({"cold": bytes(content), "other": b""})
    store = SlowStore(rig, image, device=True)
    stop, pages = threading.Event(), list(range(COLD_SIZE // BLOCK))
    random.Random(1).shuffle(pages)

    def update(descriptor):
        while pages and not stop.is_set():
            offset = pages.pop() * BLOCK + 100
            content[offset : offset + 12] = data = random.randbytes(12)
            os.pwrite(descriptor, data, offset)

    with rig.mount(store.export(mailbox)) as mount, opened(mount.path / "cold") as cold:
        write_synced(mount, "other", marked(b"its metadata is cached now"))
        store.delay(READ_SECONDS, DEPTH)
        updater = background(update, cold)
        time.sleep(2)
        store.reset_counts()
        write_synced(mount, "other", marked(b"other"), BLOCK)
        assert store.counts().reads < 2 * READS_PER_SECOND

        stop.set()
        updater.result(PATIENCE)
        store.reset_counts()
        mount.flush()
        assert store.counts().reads < 1.5 * MAX_AGE_SECONDS * READS_PER_SECOND
        assert mount.stats()["patch_route_bytes"] > 0
    assert image.read_file("cold") == content


def offset_in_lun(image, name):
    blocks = run("debugfs", "-R", f"bmap /{name} 0", image.path).stdout
    return int(re.match(r"\d+", blocks)[0]) * BLOCK


@on_both_targets
@pytest.mark.parametrize("device", [False, True], ids=["file", "device"])
def test_an_unreadable_block_fails_only_the_sync_of_its_own_file(rig, device, mailbox):
    image = rig.image(size=64 * MIB, mkfs=("-b4096",))
    before = {name: marked(name.encode(), MIB) for name in ("damaged", "sound")}
    image.write_files(before)
    store = SlowStore(rig, image, device)
    volume = store.export(mailbox)
    store.spoil(offset_in_lun(image, "damaged") + 5 * BLOCK)

    mount = rig.mount(volume)
    with opened(mount.path / "damaged") as damaged, opened(mount.path / "sound") as sound:
        os.pwrite(damaged, b"lost", 5 * BLOCK + 100)
        os.pwrite(damaged, b"kept", 200 * BLOCK + 100)
        os.pwrite(sound, b"kept", 100)
        wait_for(lambda: store.counts().failed_reads, "the patch to be sent")
        assert outcome(os.fsync, sound) is None
        with pytest.raises(OSError) as failure:
            os.fsync(damaged)
        assert failure.value.errno == errno.EIO
        os.fsync(damaged)
    write_synced(mount, "later", marked(b"later"))
    assert mount.status()["state"] == "ok"
    assert "cannot read the block" in rig.logs()
    assert rig.bassctl("flush", mount.path, check=False).returncode == 1
    assert "were lost" in rig.bassctl("umount", mount.path, check=False).stderr

    image.fsck()
    assert image.read_file("later") == marked(b"later")
    for name, at in (("sound", 100), ("damaged", 200 * BLOCK + 100)):
        assert image.read_file(name) == before[name][:at] + b"kept" + before[name][at + 4 :]


def test_a_block_that_went_bad_after_its_write_does_not_prevent_a_reconnect(rig):
    """The last write is among the spans by which the LUN is known again."""
    store = SlowStore(rig, blank(rig), device=True)
    volume = store.export()
    with in_use(rig, volume.url, "timeout=10") as device:
        device.write(AT, marked(b"goes bad"))
        device.sync()
        store.spoil(AT)
        volume.network.cut()
        device.write(3 * AT, marked(b"later"))
        device.sync()
        assert device.stats()["reconnects"] == 1 and store.counts().failed_reads > 0


@on_both_targets
def test_a_short_outage_of_the_whole_disk_loses_no_patch(rig, mailbox):
    """The disk is a buffered block device, so what tgt has cached can still be read."""
    image = rig.image(size=64 * MIB, mkfs=("-b4096",))
    content = bytearray(marked(b"file", 16 * MIB))
    image.write_files({"file": bytes(content)})
    store = VolatileStore(rig, image)
    with loop_device(store.path, "--direct-io=on") as device:
        volume = rig.volume(image, mailbox=mailbox, backing=device)
        rig.defer(store.kill)
        with device.open("rb") as disk:
            os.posix_fadvise(disk.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
            os.pread(disk.fileno(), 16 * MIB, offset_in_lun(image, "file") + 32 * MIB)
    with rig.mount(volume) as mount, opened(mount.path / "file") as file:
        write_synced(mount, "first", b"its metadata is cached now")
        store.fail(READS, errno.EIO)
        for offset in range(2000 * BLOCK + 100, 3000 * BLOCK, 100 * BLOCK):
            content[offset : offset + 8] = b"precious"
            os.pwrite(file, b"precious", offset)
        store.wait_until_caught()
        time.sleep(0.3)
        store.release()
        assert outcome(os.fsync, file) is None
    assert image.read_file("file") == content
