"""Rule 11: a commit takes one round trip, and no sync is answered before it is durable."""

import errno
import mmap
import os
import random

import pytest

from tests.lab import wait_for
from tests.lab.background import PATIENCE, background, still_waits
from tests.lab.contents import BLOCK, marked, small_image
from tests.lab.crash import FLUSH, choose_cuts, crash_states
from tests.lab.files import opened, write_synced
from tests.lab.ledger import Ledger
from tests.lab.store import FLUSHES, StorageHost

SYNCS = 60
EXT4_COMMIT_BLOCK = bytes.fromhex("c03b3998 00000002")

on_both_file_systems = pytest.mark.parametrize("fs", ["ext4", "xfs"])


def mount_ready(rig, volume, *options):
    mount = rig.mount(volume, *options)
    write_synced(mount, "first", b"proves the mailbox")
    mount.wait_for_feature("mailbox", "on")
    mount.flush()
    return mount


def assert_cuts_keep_promises(ledger, start, events, cuts):
    for cut, state in crash_states(start, events, cuts):
        with state.mounted() as root:
            ledger.check(root, cut.moment)
        state.fsck()


@on_both_file_systems
@pytest.mark.parametrize(
    ("option", "round_trips"),
    [("defaults", 1), ("overlay=off", 1), ("barriers=off", 2), ("bpf=off", 2)],
)
def test_round_trips_of_a_synced_append(rig, fs, option, round_trips):
    volume = rig.volume(small_image(rig, fs))
    with mount_ready(rig, volume, option) as mount, (mount.path / "log").open("wb", 0) as log:
        before = mount.stats()["flushes"]
        for number in range(SYNCS):
            log.write(marked(b"%d" % number, 100))
            os.fdatasync(log.fileno())
        assert round((mount.stats()["flushes"] - before) / SYNCS) == round_trips
        barriers = mount.status()["features"]["barriers"]
        assert barriers["state"] == "on" if round_trips == 1 else barriers["reason"] == option
    assert volume.image.read_file("log") == b"".join(marked(b"%d" % n, 100) for n in range(SYNCS))


def test_a_stock_target_gets_every_flush(rig):
    with rig.mount(rig.volume(mailbox=False)) as mount:
        for number in range(5):
            write_synced(mount, f"file-{number}", b"data")
        assert mount.stats()["barriers"] == 0
        assert "without a mailbox" in mount.status()["features"]["barriers"]["reason"]


def test_fast_commit_gets_a_warning_and_no_barriers(rig):
    with mount_ready(rig, rig.volume(rig.image(mkfs=["-O", "fast_commit"]))) as mount:
        write_synced(mount, "file", b"data")
        assert mount.stats()["barriers"] == 0
        assert "fast_commit" in mount.status()["features"]["barriers"]["reason"]
        assert "tune2fs -O ^fast_commit" in str(mount.status()["warnings"])


def write_and_sync(ledger, path, flags, appends):
    """An append needs a commit. An overwrite needs only a flush, or a write with FUA."""
    with opened(path, os.O_WRONLY | flags) as descriptor, mmap.mmap(-1, BLOCK) as aligned:
        for number in range(SYNCS):
            aligned[:] = marked(b"%s %d " % (path.name.encode(), number))
            offset = (number + 1) * BLOCK if appends else 0
            ledger.writing(path.name, offset, aligned[:])
            assert os.pwrite(descriptor, aligned, offset) == BLOCK
            if not flags & os.O_DSYNC:
                os.fdatasync(descriptor)
            ledger.synced(path.name)


def durable_since(events):
    """For the start of each block that was written, the moment of the first flush after it."""
    moments, cached = {}, []
    for event in events:
        cached += [event.data[at : at + 64] for at in range(0, len(event.data), BLOCK)]
        if event.kind == FLUSH:
            moments = dict.fromkeys(cached, event.moment) | moments
            cached = []
    return moments


WRITERS = {
    "append": (0, True),
    "append-dsync": (os.O_DSYNC, True),
    "overwrite": (0, False),
    "overwrite-dsync": (os.O_DSYNC, False),
    "overwrite-direct": (os.O_DSYNC | os.O_DIRECT, False),
}


@on_both_file_systems
@pytest.mark.parametrize("overlay", ["on", "off"])
def test_syncs_that_race_against_commits_are_durable(rig, fs, overlay):
    image = small_image(rig, fs)
    image.write_files(files := dict.fromkeys(WRITERS, marked(b"old")))
    start = image.copy(image.path.with_name("start.img"))
    host = StorageHost(rig, image)
    ledger = Ledger(files, host.store.now)
    with mount_ready(rig, host.volume, f"overlay={overlay}") as mount:
        # So that a sync that returns early does so before its batch has arrived.
        host.volume.network.shape(rtt_us=2000)
        writers = [
            background(write_and_sync, ledger, mount.path / name, *how)
            for name, how in WRITERS.items()
        ]
        for writer in writers:
            writer.result(PATIENCE)
        assert mount.stats()["barriers"] > 0

    events = host.store.events()
    durable = durable_since(events)
    writes = [write for name in WRITERS for write in ledger.files[name].writes[1:]]
    assert [write.data[:20] for write in writes if durable[write.data[:64]] > write.synced] == []
    cuts = choose_cuts(events, ledger.promises, 15, random.Random(1))
    assert_cuts_keep_promises(ledger, start, events, cuts)


def test_a_flush_that_serves_a_commit_and_a_bare_sync_is_no_barrier(rig):
    """Behind a held flush, a write arrives, then a commit and a bare sync that share the next."""
    image = small_image(rig, "xfs")
    image.write_files(dict.fromkeys(["written", "changed", "clean"], marked(b"old")))
    host = StorageHost(rig, image)
    with (
        mount_ready(rig, host.volume, "overlay=off") as mount,
        opened(mount.path / "written", os.O_WRONLY | os.O_DIRECT) as written,
        opened(mount.path / "changed", os.O_WRONLY) as changed,
        opened(mount.path / "clean", os.O_WRONLY) as clean,
        mmap.mmap(-1, BLOCK) as aligned,
    ):
        os.pwrite(written, aligned, 0)
        os.fchmod(changed, 0o600)
        barriers = mount.stats()["barriers"]
        host.store.hold(FLUSHES)
        calls = []
        for call in (
            (os.fdatasync, written),
            (os.pwrite, written, aligned, 0),
            (os.fsync, changed),
            (os.fdatasync, clean),
        ):
            calls.append(background(*call))
            still_waits(calls[-1])
        host.store.release()
        for call in calls:
            call.result(PATIENCE)
        assert mount.stats()["barriers"] == barriers


def commit_blocks(store, since):
    return [e for e in store.events() if e.moment > since and EXT4_COMMIT_BLOCK in e.data]


def test_a_commit_block_waits_for_the_sync_before_it(rig):
    host = StorageHost(rig, small_image(rig))
    with mount_ready(rig, host.volume, "overlay=off") as mount:
        since, barriers = host.store.now(), mount.stats()["barriers"]
        host.store.hold(FLUSHES)
        sync = background(write_synced, mount, "file", marked(b"data"))
        host.store.wait_until_caught()
        assert still_waits(sync)
        early = commit_blocks(host.store, since)
        assert mount.stats()["barriers"] == barriers + 1
        host.store.release()
        sync.result(PATIENCE)
        assert not early and commit_blocks(host.store, since)


@on_both_file_systems
def test_a_failed_sync_at_the_barrier_is_mended_by_a_replay(rig, fs):
    image = small_image(rig, fs)
    start = image.copy(image.path.with_name("start.img"))
    host = StorageHost(rig, image)
    ledger = Ledger({}, host.store.now)
    with mount_ready(rig, host.volume, "overlay=off") as mount:
        since = host.store.now()
        host.store.fail(FLUSHES, errno.EIO, count=1)
        ledger.writing("file", 0, marked(b"data"))
        write_synced(mount, "file", marked(b"data"))
        ledger.synced("file")
        events = host.store.events()
        assert mount.stats()["replays"] == 1
    recent = [event for event in events if event.moment > since]
    cuts = choose_cuts(recent, ledger.promises, 9, random.Random(1))
    assert_cuts_keep_promises(ledger, start, events, cuts)


def test_a_replay_puts_no_older_content_under_a_commit_that_has_landed(rig):
    host = StorageHost(rig, small_image(rig))
    network, store = host.volume.network, host.store
    with (
        mount_ready(rig, host.volume, "overlay=off") as mount,
        opened(mount.path / "file", os.O_WRONLY | os.O_CREAT | os.O_DIRECT) as descriptor,
        mmap.mmap(-1, BLOCK) as aligned,
    ):
        aligned[:] = marked(b"older")
        os.pwrite(descriptor, aligned, 0)
        store.wait_until_written(b"older")
        aligned[:] = marked(b"newer")
        os.pwrite(descriptor, aligned, 0)
        since = store.now()

        store.hold(FLUSHES, after=1)
        sync = background(os.fsync, descriptor)
        store.wait_until_caught()
        # If a flush of the volume's own has come first, it is the barrier's that is held.
        wait_for(lambda: commit_blocks(store, since) or store.release(), "the commit block")
        network.cut()
        store.release()
        sync.result(PATIENCE)
    assert not [
        event for event in store.events() if event.moment > since and b"older" in event.data
    ]
    assert host.image.read_file("file") == marked(b"newer")
