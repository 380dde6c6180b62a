"""The order of writes, replays and flushes, on an attached LUN. Each test forces one race."""

import errno
import itertools
import os
import random
import signal
import time
from concurrent.futures import wait

import pytest

from tests.lab import MIB, wait_for
from tests.lab.background import GRACE, PATIENCE, background, still_waits
from tests.lab.bass import kill_all
from tests.lab.contents import BLOCK, blank, changed, marked, store_directly, stored
from tests.lab.device import AT, LARGE, attached, in_use
from tests.lab.image import loop_device
from tests.lab.rig import DATA_LUN, MAILBOX_LUN, Volume
from tests.lab.scsi_proxy import LUNS_CHANGED, MEDIUM_ERROR, POWER_ON_RESET, READ, ScsiProxy
from tests.lab.stack import on_both_targets
from tests.lab.store import FLUSHES, READS, WRITES, StorageHost, VolatileStore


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
    return store, Volume(store.image, target, rig.network(target.port), served)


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
def test_a_flush_under_way_does_not_answer_a_later_sync(rig, overtaking):
    """The first flush is the volume's own, so the kernel does not hold the sync back for it."""
    store, volume = overtaking
    with in_use(rig, volume.url) as device:
        store.hold(FLUSHES)
        device.write(AT, marked(b"early"))
        store.wait_until_caught()
        with volume.network.stalled():
            device.write(3 * AT, marked(b"late"))
            sync = background(device.sync)
            store.release()
            time.sleep(GRACE)
            # Only the answer to the first flush gets through.
            volume.network.stall(replies=False)
            assert still_waits(sync)
        sync.result(PATIENCE)
        assert stored(store.image, 3 * AT) == marked(b"late")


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


def arrives_soon(store, marker):
    time.sleep(GRACE)
    return any(marker in event.data for event in store.events())


@pytest.mark.parametrize("mailbox", [True])
def test_a_batch_waits_for_the_one_before_it(rig, overtaking):
    store, volume = overtaking
    proxy = ScsiProxy(rig, volume)
    with in_use(rig, proxy.url) as device:
        store.hold(WRITES, b"older")
        device.write(AT, marked(b"older"))
        store.wait_until_caught()
        device.write(3 * AT, marked(b"newer"))
        time.sleep(GRACE)
        assert b"older" in proxy.seen("batch")[-1].data
        store.release()
    assert stored(store.image, 3 * AT) == marked(b"newer")


@pytest.mark.parametrize("mailbox", [True])
def test_a_batch_has_the_other_sectors_of_its_blocks_to_itself(rig, overtaking):
    """On a store with larger sectors, bass-target reads them and writes them back."""
    store, volume = overtaking
    with in_use(rig, volume.url) as device:
        store.hold(WRITES, b"older")
        device.write(AT, marked(b"older", 512))
        store.wait_until_caught()
        device.write(AT + 2048, marked(b"newer", LARGE))
        assert not arrives_soon(store, b"newer")
        store.release()
    assert stored(store.image, AT, 512) == marked(b"older", 512)
    assert stored(store.image, AT + 2048, LARGE) == marked(b"newer", LARGE)


@pytest.mark.parametrize("mailbox", [False])
def test_a_read_waits_for_a_write_in_flight(rig, overtaking):
    """Or it would bring back the old zeros into the block cache, and a delta leave them out."""
    store, volume = overtaking
    with in_use(rig, volume.url) as device:
        store.hold(WRITES, b"slow")
        device.write(AT, marked(b"slow"))
        store.wait_until_caught()
        read = background(device.read, AT, 2 * BLOCK)
        time.sleep(GRACE)
        store.release()
        assert read.result(PATIENCE) == marked(b"slow") + bytes(BLOCK)
        device.write(AT, changed(bytes(BLOCK)))
    assert stored(store.image, AT) == changed(bytes(BLOCK))


@on_both_targets
def test_a_write_waits_for_a_read_in_flight(rig, overtaking):
    store, volume = overtaking
    with in_use(rig, volume.url) as device:
        store.hold(READS)
        read = background(device.read, AT)
        store.wait_until_caught()
        device.write(AT, marked(b"newer"))
        assert not arrives_soon(store, b"newer")
        store.release()
        assert read.result(PATIENCE) in (bytes(BLOCK), marked(b"newer"))
    assert stored(store.image, AT) == marked(b"newer")


def test_a_refused_batch_goes_again_before_any_later_write(rig):
    """The later write is queued while the volume asks why the batch has failed."""
    volume = rig.volume(blank(rig))
    proxy = ScsiProxy(rig, volume)

    def write_during_the_question(command):
        if command.lun == MAILBOX_LUN and command.opcode == READ:
            proxy.rule = lambda _: None
            device.write(3 * AT, marked(b"later", LARGE))

    with in_use(rig, proxy.url) as device:
        store_directly(volume.image, 2 * AT + 3000, b"behind its back")
        proxy.commands.clear()
        proxy.rule = write_during_the_question
        device.write(2 * AT, changed(marked(b"first")))
        wait_for(lambda: proxy.seen("write"), "the later write")
    writes = [command for command in proxy.commands if command.kind in ("batch", "write")]
    assert [command.kind for command in writes[:3]] == ["batch", "batch", "write"]
    assert writes[1] not in writes[2].in_flight
    assert stored(volume.image, 2 * AT) == changed(marked(b"first"))


def overwrite_in_a_new_session(store, volume, device, length):
    volume.network.cut()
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


@pytest.mark.parametrize("mailbox", [False])
def test_a_write_of_a_killed_agent_cannot_land_after_its_successors(rig, overtaking):
    store, volume = overtaking

    def overwrite():
        with attached(rig, volume.url) as successor:
            successor.write(AT, marked(b"newer"))

    with in_use(rig, volume.url, detach=False) as device:
        pids = device.pids()
        store.hold(WRITES, b"older")
        device.write(AT, marked(b"older"))
        store.wait_until_caught()
    kill_all(pids)
    successor = background(overwrite)
    wait([successor], 5 * GRACE)
    store.release()
    successor.result(PATIENCE)
    with store.path.open("rb") as disk:
        os.fsync(disk.fileno())
    assert stored(store.image, AT) == marked(b"newer")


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


def answer_a_flush_after(rig, overtaking, unit_attention):
    """A read takes the unit attention, and the volume finds both answers at once."""
    store, volume = overtaking
    proxy, news = ScsiProxy(rig, volume), [unit_attention]
    network = rig.network(proxy.port)
    with in_use(rig, volume.target.url(DATA_LUN, through=network.port)) as device:
        volume_pid = device.pids()[1]
        store.hold(FLUSHES)
        device.write(AT, marked(b"cached"))
        store.wait_until_caught()
        network.stall(requests=False)
        proxy.rule = lambda command: news.pop() if news and command.kind == "read" else None
        read = background(device.read, 3 * AT)
        wait_for(lambda: not news, "the read")
        time.sleep(GRACE)
        store.release()
        os.kill(volume_pid, signal.SIGSTOP)
        network.resume()
        time.sleep(GRACE)
        os.kill(volume_pid, signal.SIGCONT)
        read.result(PATIENCE)
        device.sync()
    return proxy


@pytest.mark.parametrize("mailbox", [False])
def test_a_flush_that_is_answered_after_a_change_of_luns_is_sent_again(rig, overtaking):
    commands = answer_a_flush_after(rig, overtaking, LUNS_CHANGED).commands
    since = itertools.dropwhile(lambda command: not command.refusal, commands)
    assert "flush" in [command.kind for command in since]


@pytest.mark.parametrize("mailbox", [False])
def test_a_flush_that_is_answered_after_a_reset_counts_for_nothing(rig, overtaking):
    proxy = answer_a_flush_after(rig, overtaking, POWER_ON_RESET)
    assert sum(command.data.startswith(b"cached") for command in proxy.seen("write")) == 2


@pytest.mark.parametrize("mailbox", [False])
def test_a_flush_that_is_answered_after_a_failed_write_counts_for_nothing(rig, overtaking):
    store, volume = overtaking
    proxy, errors = ScsiProxy(rig, volume), [MEDIUM_ERROR]
    with in_use(rig, proxy.url) as device:
        store.hold(FLUSHES)
        device.write(AT, marked(b"cached"))
        store.wait_until_caught()
        proxy.rule = lambda command: errors.pop() if errors and command.kind == "write" else None
        device.write(3 * AT, marked(b"fails"))
        wait_for(lambda: proxy.commands[-1].refusal, "its refusal")
        time.sleep(GRACE)
        store.release()
        device.sync()
    assert sum(command.data.startswith(b"cached") for command in proxy.seen("write")) == 2


def test_the_block_cache_is_emptied_after_a_reconnect(rig):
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


def test_a_batch_from_an_older_connection_is_refused(rig):
    """The network delivers, very late, a batch that bass-target has not seen."""
    volume = rig.volume(blank(rig))
    proxy = ScsiProxy(rig, volume)

    def assert_refused(batch):
        with volume.mailbox.path.open("r+b", buffering=0) as mailbox, pytest.raises(OSError):
            mailbox.write(batch.data)

    with attached(rig, proxy.url) as device:
        for number in range(20):
            device.write(2 * AT, marked(b"raises the sequence number %d" % number))
            device.sync()
        volume.network.stall()
        device.write(AT, marked(b"older"))
        [late] = wait_for(lambda: [c for c in proxy.seen("batch") if b"older" in c.data], "it")
        volume.network.cut()
        volume.network.resume()
        # First while the new connection has only replayed, then once it has proved the mailbox.
        device.sync()
        assert_refused(late)
        device.write(AT, marked(b"newer"))
        device.sync()
        assert_refused(late)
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
