"""The order of writes, replays and flushes, on an attached LUN. Each test forces one race."""

import contextlib
import errno
import os
import random
import time

import pytest
from faults.support import (
    BLOCK,
    GRACE,
    PATIENCE,
    attached,
    background,
    marked,
    on_both_targets,
    still_waits,
    stored,
)

from lab import KIB, MIB, wait_for
from lab.image import loop_device
from lab.rig import DATA_LUN, MAILBOX_LUN, Volume
from lab.scsi_proxy import MEDIUM_ERROR, POWER_ON_RESET, ScsiProxy
from lab.store import FLUSHES, READS, WRITES, StorageHost, VolatileStore

AT = MIB
# So large that it goes to the data LUN even where there is a mailbox.
LARGE = 256 * KIB


def blank(rig):
    return rig.image(None, 16 * MIB)


def changed(block, at=1000, marker=b"changed"):
    return block[:at] + marker + block[at + len(marker) :]


def store_directly(image, offset, data):
    with image.path.open("r+b") as file:
        os.pwrite(file.fileno(), data, offset)


@contextlib.contextmanager
def in_use(rig, url):
    """Past the first write, which takes a way of its own to prove the mailbox."""
    with attached(rig, url) as device:
        device.write(2 * AT, marked(b"first"))
        device.sync()
        yield device


@pytest.fixture
def overtaking(rig, mailbox):
    """A store and its volume, where other requests can pass one that is held.

    The kernel lets no flush pass a plain write to a FUSE file, but one from a loop device is
    asynchronous. This is also how bass-target runs on a block device.
    """
    store = VolatileStore(rig, blank(rig))
    with loop_device(store.path, "--direct-io=on") as device:
        served = rig.mailbox(device) if mailbox else None
        target = rig.target()
        backing = ("--backing-store", device, "--bsoflags=direct")
        target.admin("logicalunit", "new", "--tid=1", "--lun", DATA_LUN, *backing)
    if served:
        target.add_mailbox(MAILBOX_LUN, served)
    rig.defer(store.kill)
    return store, Volume(store.image, target, rig.link(target.port), served)


@on_both_targets
def test_a_flush_waits_for_the_writes_that_it_covers(rig, overtaking):
    store, volume = overtaking
    with in_use(rig, volume.url) as device:
        store.hold(WRITES, b"slow")
        device.write(AT, marked(b"slow", LARGE))
        store.wait_until_caught()
        sync = background(device.sync)
        waited = still_waits(sync)
        store.release()
        sync.result(PATIENCE)
        assert waited
        assert stored(store.image, AT, LARGE) == marked(b"slow", LARGE)


@on_both_targets
@pytest.mark.parametrize(("old", "new"), [(LARGE, BLOCK), (BLOCK, LARGE)])
def test_a_write_never_overtakes_one_that_it_overlaps(rig, overtaking, old, new):
    store, volume = overtaking
    with in_use(rig, volume.url) as device:
        store.hold(WRITES, b"older")
        device.write(AT, marked(b"older", old))
        store.wait_until_caught()
        device.write(AT, marked(b"newer", new))
        assert device.read(AT, new) == marked(b"newer", new)
        sync = background(device.sync)
        time.sleep(GRACE)
        store.release()
        sync.result(PATIENCE)
        device.sync()
    assert stored(store.image, AT, LARGE) == marked(b"newer", new) + marked(b"older", old)[new:]


def overwrite_in_a_new_session(store, volume, device, length):
    volume.link.cut()
    device.write(AT, marked(b"newer", length))
    sync = background(device.sync)
    time.sleep(3 * GRACE)
    store.release()
    sync.result(PATIENCE)
    device.write(3 * AT, marked(b"needs another flush"))
    device.sync()
    assert device.stats()["reconnects"] > 0


@on_both_targets
@pytest.mark.parametrize("length", [BLOCK, LARGE])
def test_a_write_of_a_closed_session_cannot_land_after_a_newer_one(rig, overtaking, length):
    store, volume = overtaking
    with in_use(rig, volume.url) as device:
        store.hold(WRITES, b"older")
        device.write(AT, marked(b"older", length))
        store.wait_until_caught()
        overwrite_in_a_new_session(store, volume, device, length)
    assert stored(store.image, AT, length) == marked(b"newer", length)


@pytest.mark.parametrize("mailbox", [True])
def test_a_lost_batch_cannot_land_after_the_sectors_that_replace_it(rig, overtaking):
    """The new session cannot reach the mailbox, and so cannot start a new epoch."""
    store, volume = overtaking
    proxy = ScsiProxy(rig, volume)
    with in_use(rig, proxy.url) as device:
        store.hold(WRITES, b"older")
        device.write(AT, marked(b"older"))
        store.wait_until_caught()
        proxy.rule = lambda command: MEDIUM_ERROR if command.lun == MAILBOX_LUN else None
        overwrite_in_a_new_session(store, volume, device, BLOCK)
    assert stored(store.image, AT) == marked(b"newer")


@on_both_targets
def test_unflushed_writes_are_replayed_whole_and_in_order(rig, mailbox):
    host = StorageHost(rig, blank(rig), mailbox)
    expected = bytearray(LARGE)
    with attached(rig, host.volume.url) as device:
        for marker, offset, data in [
            (b"large", 0, marked(b"large", LARGE)),
            (b"small", BLOCK, marked(b"small")),
            (b"changed", BLOCK, changed(marked(b"small"))),
        ]:
            device.write(AT + offset, data)
            expected[offset : offset + len(data)] = data
            host.store.wait_until_written(marker)
        assert device.stats()["diff_hits"] > 0
        host.power_off()
        host.power_on()
        device.sync()
        assert stored(host.image, AT, LARGE) == expected


@on_both_targets
@pytest.mark.parametrize("kinds", [WRITES, FLUSHES])
def test_what_a_failed_write_or_flush_lost_is_sent_again(rig, mailbox, kinds):
    host = StorageHost(rig, blank(rig), mailbox)
    with attached(rig, host.volume.url) as device:
        device.write(AT, marked(b"early"))
        host.store.wait_until_written(b"early")
        host.store.fail(kinds, errno.EIO, count=1)
        device.write(AT, changed(marked(b"early")))
        device.sync()
        assert host.store.caught() == 1
        assert stored(host.image, AT) == changed(marked(b"early"))


@pytest.mark.parametrize("mailbox", [False])
def test_a_flush_that_is_answered_after_a_reset_counts_for_nothing(rig, overtaking):
    """A read takes the unit attention, and both answers arrive together."""
    store, volume = overtaking
    proxy, resets = ScsiProxy(rig, volume), [POWER_ON_RESET]
    link = rig.link(proxy.port)
    with in_use(rig, volume.target.url(DATA_LUN, through=link.port)) as device:
        store.hold(FLUSHES)
        device.write(AT, marked(b"cached"))
        store.wait_until_caught()
        link.stall(requests=False)
        proxy.rule = lambda command: resets.pop() if resets and command.kind == "read" else None
        read = background(device.read, 3 * AT)
        wait_for(lambda: not resets, "the read")
        time.sleep(GRACE)
        store.release()
        time.sleep(GRACE)
        link.resume()
        read.result(PATIENCE)
        device.sync()
    assert sum(command.data.startswith(b"cached") for command in proxy.seen("write")) == 2


def test_known_content_is_forgotten_after_a_reconnect(rig):
    volume = rig.volume(blank(rig), mailbox=False)
    with attached(rig, volume.url) as device:
        assert device.read(AT) == bytes(BLOCK)
        volume.target.kill()
        store_directly(volume.image, AT + 3000, b"while it was away")
        volume.target.start()
        device.read(2 * AT)
        device.write(AT, changed(bytes(BLOCK)))
        device.sync()
    assert stored(volume.image, AT) == changed(bytes(BLOCK))


def test_writers_wait_at_the_memory_limit(rig):
    volume, data = rig.volume(blank(rig)), marked(b"much", 12 * MIB)

    def write_all(device):
        for offset in range(0, len(data), LARGE):
            device.write(offset, data[offset : offset + LARGE])

    with attached(rig, volume.url, "memory=8M") as device:
        with volume.link.stalled():
            writer = background(write_all, device)
            wait_for(lambda: writer.done() or device.stats()["memory_waits"], "the limit")
            assert still_waits(writer) and device.stats()["queued_bytes"] < 8 * MIB
        writer.result(PATIENCE)
    assert stored(volume.image, 0, len(data)) == data


@on_both_targets
def test_content_known_before_a_discard_is_not_relied_on(rig, mailbox):
    host = StorageHost(rig, blank(rig), mailbox, thin_provisioning=1)
    with attached(rig, host.volume.url) as device:
        device.write(AT, marked(b"known"))
        device.sync()
        device.discard(AT, BLOCK)
        assert stored(host.image, AT) == bytes(BLOCK)
        device.write(AT, changed(marked(b"known")))
        device.sync()
        assert stored(host.image, AT) == changed(marked(b"known"))


def test_the_changes_to_one_block_travel_in_one_command(rig):
    """Or a crash of the guest could tear the block, which XFS's recovery does not repair."""
    volume = rig.volume(blank(rig), mailbox=False)
    proxy = ScsiProxy(rig, volume)
    with attached(rig, proxy.url) as device:
        device.write(AT, marked(b"known"))
        device.sync()
        device.write(AT, changed(changed(marked(b"known"), 100), 3000))
        device.sync()
    assert [len(command.sectors) for command in proxy.seen("write")] == [8, 6]


def test_a_block_trimmed_against_the_wrong_base_is_sent_again_whole(rig):
    volume = rig.volume(blank(rig))
    with attached(rig, volume.url) as device:
        device.write(AT, marked(b"known"))
        device.sync()
        store_directly(volume.image, AT + 3000, b"behind its back")
        device.write(AT, changed(marked(b"known")))
        device.sync()
        assert stored(volume.image, AT) == changed(marked(b"known"))
        assert device.stats()["hint_refusals"] == 1


def test_a_batch_from_an_older_connection_is_refused(rig):
    """The network delivers, very late, a batch that bass-target has not seen."""
    volume = rig.volume(blank(rig))
    proxy = ScsiProxy(rig, volume)
    with attached(rig, proxy.url) as device:
        for number in range(20):
            device.write(2 * AT, marked(b"raises the sequence number %d" % number))
            device.sync()
        volume.link.stall()
        device.write(AT, marked(b"older"))
        [late] = wait_for(lambda: [c for c in proxy.seen("batch") if b"older" in c.data], "it")
        volume.link.cut()
        volume.link.resume()
        device.write(AT, marked(b"newer"))
        device.sync()
        with volume.mailbox.path.open("r+b", buffering=0) as mailbox, pytest.raises(OSError):
            mailbox.write(late.data)
    assert stored(volume.image, AT) == marked(b"newer")


def test_a_batch_damaged_on_the_way_is_refused_and_sent_again(rig):
    volume = rig.volume(blank(rig))
    proxy = ScsiProxy(rig, volume)

    def damage_once(command):
        if command.kind == "batch" and b"intact" in command.data:
            command.data[command.data.index(b"intact")] ^= 1
            proxy.rule = lambda _: None

    with attached(rig, proxy.url) as device:
        proxy.rule = damage_once
        device.write(AT, marked(b"intact"))
        device.sync()
        assert stored(volume.image, AT) == marked(b"intact")
        assert device.stats()["target_errors"] > 0


def clash(one, other):
    if one.kind == other.kind == "batch":
        return True
    overlap = one.sectors.start < other.sectors.stop and other.sectors.start < one.sectors.stop
    return overlap and one.kind == other.kind == "write"


@on_both_targets
def test_random_overlapping_writes_while_the_target_reorders(rig, overtaking, mailbox):
    store, volume = overtaking
    proxy = ScsiProxy(rig, volume)
    rng, model = random.Random(1), bytearray(MIB)

    def write_and_read(device):
        for _ in range(400):
            length = rng.choice((512, 1536, BLOCK, BLOCK, 5 * BLOCK, LARGE))
            offset = rng.randrange(0, len(model) - length, min(length, BLOCK) // 512 * 512)
            data = rng.choice((rng.randbytes(length), model[offset : offset + length]))
            model[offset : offset + length] = data = changed(data, 100, rng.randbytes(9))
            device.write(AT + offset, data)
            offset = rng.randrange(0, len(model) - 2 * BLOCK, 512)
            assert device.read(AT + offset, 2 * BLOCK) == model[offset : offset + 2 * BLOCK]
            if rng.random() < 0.05:
                device.sync()
                assert stored(store.image, AT, len(model)) == model
        device.sync()

    with attached(rig, proxy.url, "memory=8M") as device:
        writer = background(write_and_read, device)
        while not writer.done():
            store.hold(WRITES + FLUSHES + READS, count=2)
            time.sleep(0.003)
            store.release()
        writer.result()
    assert stored(store.image, AT, len(model)) == model
    assert proxy.seen("write") and bool(proxy.seen("batch")) == mailbox
    assert not [(c, other) for c in proxy.commands for other in c.in_flight if clash(c, other)]
