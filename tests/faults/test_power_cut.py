"""The storage host loses power, and with it any part of what no flush has covered."""

import ctypes
import mmap
import os
import random
import time

import pytest

from tests.lab import Image, wait_for
from tests.lab.contents import BLOCK, blank, marked, small_image, stored
from tests.lab.crash import choose_cuts, crash_states
from tests.lab.device import AT, in_use
from tests.lab.files import opened, write_synced
from tests.lab.ledger import Ledger
from tests.lab.load import Load, assert_every_path_was_taken, mount_for_workload
from tests.lab.stack import on_both_targets
from tests.lab.store import FLUSHES, WRITES, StorageHost, VolatileStore
from tests.lab.workload import Workload

SEED = int(os.environ.get("BASS_SEED", 1))
STEPS = 96
STATES, RECOVERY_STATES = 42, 9

on_both_file_systems = pytest.mark.parametrize("fs", ["ext4", "xfs"])


def on_volatile_host(rig, image, mailbox=True, **params):
    workload = Workload(image, SEED)
    host = StorageHost(rig, image, mailbox, **params)
    workload.ledger.clock = host.store.now
    return workload, host, image.copy(image.path.with_name("start.img"))


def verify_crash_states(workload, start, events, count):
    cuts = choose_cuts(events, workload.ledger.promises, count, random.Random(SEED))
    for cut, state in crash_states(start, events, cuts):
        print(cut)
        workload.verify(state, cut.moment)


@on_both_targets
@on_both_file_systems
def test_every_crash_state_keeps_what_was_synced(rig, fs, mailbox):
    workload, host, start = on_volatile_host(rig, small_image(rig, fs), mailbox)
    with mount_for_workload(rig, host.volume) as mount:
        workload.run(mount, STEPS)
        assert_every_path_was_taken(mount, mailbox)
    workload.ledger.synced()
    host.power_off()

    workload.verify()
    verify_crash_states(workload, start, host.store.events(), STATES)


@pytest.mark.parametrize(
    ("block_size", "option"), [(4096, "bpf=off"), (512, "overlay=off"), (512, "fs-options=discard")]
)
def test_crash_states_with_other_settings(rig, block_size, option):
    image = small_image(rig, block_size=block_size)
    workload, host, start = on_volatile_host(rig, image, thin_provisioning=1)
    with mount_for_workload(rig, host.volume, option) as mount:
        workload.run(mount, STEPS)
    verify_crash_states(workload, start, host.store.events(), 12)


def test_crash_states_of_a_directory_source(rig):
    image = small_image(rig)
    workload = Workload(image, SEED)
    start = image.copy(image.path.with_name("start.img"))
    store = VolatileStore(rig, image)
    workload.ledger.clock = store.now
    with mount_for_workload(rig, rig.disk(Image(store.path))) as mount:
        workload.run(mount, STEPS)
        assert mount.stats()["sector_route_bytes"] > 0
    workload.ledger.synced()
    verify_crash_states(workload, start, store.events(), 18)


@on_both_targets
@on_both_file_systems
def test_a_second_cut_during_recovery(rig, fs, mailbox):
    rng = random.Random(SEED)
    workload, host, _ = on_volatile_host(rig, small_image(rig, fs), mailbox)
    mount = mount_for_workload(rig, host.volume)
    workload.run(mount, STEPS // 2)
    host.power_off(rng)
    crashed_at = host.store.now()
    mount.kill()
    mount.umount(force=True)

    crashed = host.image.copy(host.image.path.with_name("crashed.img"))
    host.power_on()
    with rig.mount(host.volume) as mount:
        events = host.store.events()
        workload.ledger.check(mount.path, crashed_at)
    assert len(events) > 5, "the journal was not replayed"
    for cut, state in crash_states(crashed, events, choose_cuts(events, [], RECOVERY_STATES, rng)):
        print(cut)
        workload.verify(state, crashed_at)


@on_both_targets
@on_both_file_systems
def test_an_agent_that_outlives_the_cuts_repairs_the_target(rig, fs, mailbox):
    rng = random.Random(SEED)
    image = small_image(rig, fs)
    workload = Workload(image, SEED)
    host = StorageHost(rig, image, mailbox)
    with mount_for_workload(rig, host.volume) as mount:
        load = Load(workload, mount)
        for _ in range(2):
            load.advance(24)
            host.store.hold(FLUSHES)
            host.store.wait_until_caught()
            host.power_off(rng)

            # And once more, in the middle of the replay.
            host.power_on(reachable=False)
            host.store.hold(WRITES, after=rng.randrange(1, 4))
            host.volume.network.resume()
            host.store.wait_until_caught()
            host.power_off(rng)
            host.power_on()
        load.advance(24)
        load.finish()
        assert mount.stats()["replays"] >= 2
        assert_every_path_was_taken(mount, mailbox)
    workload.ledger.synced()
    host.power_off()
    workload.verify()


def write_back(path):
    """A direct read makes the kernel write the dirty pages first, and asks for no flush."""
    with open(os.open(path, os.O_RDONLY | os.O_DIRECT), "rb", 0) as file:
        file.readinto(mmap.mmap(-1, 4 * BLOCK))


@on_both_targets
def test_writes_that_the_target_answered_and_lost_are_there_after_the_next_sync(rig, mailbox):
    image, page = small_image(rig), marked(b"page")
    image.write_files(
        files := {"cold": marked(b"cold", 4 * BLOCK), "tail": b"start", "table": page}
    )
    changes = {
        "cold": (5000, b"a patch"),
        "tail": (5, b"an append"),
        "table": (0, b"a difference" + page[12:]),
        "zeros": (0, b"on a zero base"),
        "text": (0, b"compresses well, " * 900),
    }
    host = StorageHost(rig, image, mailbox)
    ledger = Ledger(files, time.monotonic)
    with rig.mount(host.volume, "absorb=*cold:*tail") as mount:
        write_synced(mount, "table", page)
        for name, (offset, data) in changes.items():
            ledger.writing(name, offset, data)
            with open(os.open(mount.path / name, os.O_WRONLY | os.O_CREAT), "wb") as file:
                os.pwrite(file.fileno(), data, offset)
        wait_until_drained(mount)
        for name in changes:
            write_back(mount.path / name)
        for _, data in changes.values():
            host.store.wait_until_written(data[:16])
        host.power_off()
        host.power_on()
    ledger.synced()
    host.power_off()
    with image.mounted() as root:
        ledger.check(root)


def wait_until_drained(mount):
    wait_for(lambda: mount.stats()["held_bytes"] == 0, "the held bytes to drain")


@on_both_file_systems
def test_a_patch_to_a_newly_written_extent_survives(rig, fs):
    """FIEMAP calls the extent written before the journal does; a flush alone would leave zeros."""
    image = small_image(rig, fs)
    image.write_files({"file": b""})
    host = StorageHost(rig, image)
    mount = rig.mount(host.volume, "absorb=always", "max-age=0.1")
    first, second = marked(b"first", 2 * BLOCK), marked(b"second", 100)
    with (mount.path / "file").open("w+b", buffering=0) as file:
        os.posix_fallocate(file.fileno(), 0, len(first))
        os.fsync(file.fileno())
        file.write(first)
        wait_until_drained(mount)
        os.pwrite(file.fileno(), second, 1000)
        os.fdatasync(file.fileno())
        host.power_off()
    mount.kill()
    assert host.image.read_file("file") == first[:1000] + second + first[1100:]


def sync_file_system(fd):
    assert ctypes.CDLL(None).syncfs(fd) == 0


@on_both_file_systems
@pytest.mark.parametrize("how", ["fdatasync", "syncfs", "flush"])
def test_a_sync_covers_patches_that_the_file_system_knows_nothing_of(rig, fs, how):
    """A clean file system may find no reason to flush its device."""
    image, patch = small_image(rig, fs), marked(b"patch", 100)
    image.write_files({"file": (before := marked(b"file", 4 * BLOCK))})
    host = StorageHost(rig, image)
    mount = rig.mount(host.volume, "absorb=always")
    if how == "syncfs" and mount.feature("syncfs") != "on":
        how = "flush"
    syncs = {
        "fdatasync": os.fdatasync,
        "syncfs": sync_file_system,
        "flush": lambda _: mount.flush(),
    }
    with (mount.path / "file").open("r+b", buffering=0) as file:
        for offset in (5000, 9000):
            os.pwrite(file.fileno(), patch, offset)
            syncs[how](file.fileno())
        host.power_off()
        assert mount.stats()["patch_route_bytes"] == 200
    mount.kill()
    assert (
        image.read_file("file") == before[:5000] + patch + before[5100:9000] + patch + before[9100:]
    )


def test_a_sync_covers_pages_that_leave_the_journal_clean(rig):
    """Another file's fsync commits the new mtime. XFS then writes the page, and sends no flush."""
    host = StorageHost(rig, small_image(rig, "xfs"))
    mount = rig.mount(host.volume, "absorb=never")
    write_synced(mount, "file", marked(b"old"))
    with opened(mount.path / "file") as descriptor:
        os.pwrite(descriptor, marked(b"new"), 0)
        write_synced(mount, "other", b"commits")
        mount.flush()
        host.power_off()
    mount.kill()
    assert host.image.read_file("file") == marked(b"new")


def test_a_sync_covers_the_names_in_a_directory(rig):
    host = StorageHost(rig, small_image(rig))
    mount = rig.mount(host.volume)
    (mount.path / "new").mkdir()
    with opened(mount.path, os.O_RDONLY) as directory:
        os.fsync(directory)
    host.power_off()
    mount.kill()
    with host.image.mounted() as root:
        assert (root / "new").is_dir()


@pytest.mark.parametrize("absorb", ["always", "never"])
def test_a_sync_covers_a_direct_write_with_o_dsync(rig, absorb):
    image = small_image(rig)
    image.write_files({"file": marked(b"old")})
    host = StorageHost(rig, image)
    mount = rig.mount(host.volume, f"absorb={absorb}")
    with (
        opened(mount.path / "file"),
        opened(mount.path / "file", os.O_WRONLY | os.O_DIRECT | os.O_DSYNC) as descriptor,
        mmap.mmap(-1, BLOCK) as aligned,
    ):
        aligned.write(marked(b"new"))
        os.pwrite(descriptor, aligned, 0)
        host.power_off()
    mount.kill()
    assert image.read_file("file") == marked(b"new")


@on_both_targets
def test_an_unsynced_write_leaves_the_agent_after_max_age(rig, mailbox):
    host = StorageHost(rig, small_image(rig), mailbox)
    with rig.mount(host.volume) as mount:
        write_synced(mount, "file", marked(b"file", 4 * BLOCK))
    with (
        rig.mount(host.volume, "absorb=always", "max-age=0.2") as mount,
        (mount.path / "file").open("r+b", buffering=0) as file,
    ):
        os.pwrite(file.fileno(), b"unsynced", 5000)
        # Sooner than the kernel's own write-back, which waits 30 seconds.
        host.store.wait_until_written(b"unsynced", timeout=20)


@on_both_targets
def test_an_unsynced_write_is_flushed_after_max_age(rig, mailbox):
    """With no file system, whose journal would ask for a flush sooner or later."""
    host = StorageHost(rig, blank(rig), mailbox)
    with in_use(rig, host.volume.url) as device:
        device.write(AT, marked(b"unsynced"))
        wait_for(lambda: stored(host.image, AT) == marked(b"unsynced"), "the flush", timeout=20)
