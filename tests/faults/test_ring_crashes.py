"""Power cuts and kills, under a program that `bassctl run` has started."""

import os
import random
import sys

import pytest

from tests.lab import MIB, LabError, counters, ring_service, wait_for
from tests.lab.background import PATIENCE, background
from tests.lab.contents import BLOCK, noise
from tests.lab.crash import choose_cuts, crash_states
from tests.lab.kills import VICTIMS, kill
from tests.lab.ledger import Ledger
from tests.lab.load import Load, mount_for_workload
from tests.lab.marks import long
from tests.lab.preloaded import preloaded, preloaded_threads
from tests.lab.ring import under_ring
from tests.lab.store import StorageHost
from tests.lab.workload import Workload

SEED = int(os.environ.get("BASS_SEED", 1))
THREADS, COMMITS, STRIPE = 4, 25, 8 * BLOCK


def roomy_image(rig, fs="ext4"):
    """No window opens while space is short."""
    return rig.image(fs, 300 * MIB if fs == "xfs" else 64 * MIB)


def check_crash_states(host, start, ledger, count):
    events = host.store.events()
    cuts = choose_cuts(events, ledger.promises, count, random.Random(SEED))
    for cut, state in crash_states(start, events, cuts):
        print(cut)
        with state.mounted() as root:
            ledger.check(root, cut.moment)
        state.fsck()


@pytest.mark.parametrize(("fs", "mailbox"), [("ext4", True), long("xfs", False)])
def test_every_crash_state_of_the_workload_keeps_what_was_synced(rig, fs, mailbox):
    image = roomy_image(rig, fs)
    workload = Workload(image, SEED, writer=preloaded(rig, eager=True))
    host, start = StorageHost(rig, image, mailbox), image.copy(image.path.with_name("start.img"))
    workload.ledger.clock = host.store.now
    with mount_for_workload(rig, host.volume) as mount:
        workload.run(mount, 96)
        assert mount.stats()["ring_writes"] > 0
    workload.ledger.synced()
    host.power_off()

    workload.verify()
    check_crash_states(host, start, workload.ledger, 18)


def commit(thread, descriptor, ledger, stripe):
    """Writes to a stripe of its own. A sync promises only what this thread wrote before it."""
    rng = random.Random(SEED * THREADS + stripe)
    for _ in range(COMMITS):
        writes = []
        for _ in range(rng.randint(2, 8)):
            data = rng.randbytes(rng.randint(1, 700))
            offset = stripe * STRIPE + rng.randrange(STRIPE - len(data))
            writes.append(ledger.writing("file", offset, data))
            assert thread(os.pwrite, descriptor, data, offset) == len(data)
        thread(rng.choice((os.fsync, os.fdatasync)), descriptor)
        ledger.synced_only(writes)


@pytest.mark.parametrize(
    ("fs", "mailbox", "threads"),
    [("ext4", True, 1), ("ext4", False, THREADS), long("xfs", True, THREADS)],
)
def test_every_crash_state_keeps_what_each_thread_has_synced(rig, fs, mailbox, threads):
    """The file stays open and nothing drains by age, so only the syncs store anything."""
    image = roomy_image(rig, fs)
    image.write_files(files := {"file": noise(threads * STRIPE)})
    host, start = StorageHost(rig, image, mailbox), image.copy(image.path.with_name("start.img"))
    ledger = Ledger(files, host.store.now)
    callers = preloaded_threads(rig, threads)
    with rig.mount(host.volume, "absorb=always", "max-age=600") as mount:
        # So that syncs arrive while another is under way.
        host.volume.network.shape(2000)
        descriptor = callers[0](os.open, mount.path / "file", os.O_RDWR)
        for committer in [
            background(commit, thread, descriptor, ledger, stripe)
            for stripe, thread in enumerate(callers)
        ]:
            committer.result(PATIENCE)
        callers[0](os.close, descriptor)
        stats = mount.stats()
        assert stats["ring_writes"] > threads * COMMITS // 2
        assert (stats["shared_syncs"] > 0) == (threads > 1)
    check_crash_states(host, start, ledger, 18 if threads == 1 else 36)


def test_a_repeated_sync_covers_stores_to_a_mapping(rig):
    """The kernel does not write them back before an ioctl. tests/vm has the older kernels."""
    image, done = roomy_image(rig), rig.directory() / "done"
    image.write_files({"file": ring_service.ORIGINAL})
    host = StorageHost(rig, image)
    mount = rig.mount(host.volume, "absorb=always", "max-age=600")
    command = (sys.executable, ring_service.__file__, mount.path / "file", done)
    rig.spawn(*under_ring(rig), *command).wait_until(done.exists, "the last sync", PATIENCE)
    assert mount.stats()["ring_writes"] > 0
    host.power_off()
    mount.kill()
    assert image.read_file("file") == ring_service.expected()


@pytest.mark.parametrize("victims", VICTIMS)
def test_a_kill_under_a_ring_hangs_nothing_and_fails_the_next_sync(rig, victims):
    image = roomy_image(rig)
    image.write_files({"file": bytes(counters.SIZE)})
    host = StorageHost(rig, image)
    mount = rig.mount(host.volume, "absorb=always", "max-age=600")
    writer, syncer = preloaded_threads(rig, 2)
    board = counters.Board(rig.directory() / "board")
    descriptor = writer(os.open, mount.path / "file", os.O_RDWR)
    writing = background(writer, counters.raise_counters, descriptor, board.path)
    board.allow(synced := 2 * counters.COUNTERS)
    wait_for(lambda: board.written == synced, "the first writes")
    syncer(os.fsync, descriptor)
    assert mount.stats()["ring_writes"] > synced // 2

    board.allow(counters.MOST_WRITES)
    wait_for(lambda: board.written > synced + 100, "further writes")
    kill(mount, victims)
    assert isinstance(writing.exception(PATIENCE), OSError)
    for sync in (os.fsync, os.fdatasync):
        with pytest.raises(OSError):
            syncer(sync, descriptor)

    # The program still has its descriptor and its ring.
    mount.umount(force=True)
    host.power_off()
    counters.assert_between(image.read_file("file"), synced, board.written + 1)
    image.fsck()


@pytest.mark.parametrize("victims", ["overlay", long("volume"), long("both")])
def test_a_kill_under_the_workload_loses_nothing_that_was_synced(rig, victims):
    image = roomy_image(rig)
    workload = Workload(image, SEED, writer=preloaded(rig, eager=True))
    host = StorageHost(rig, image)
    mount = mount_for_workload(rig, host.volume)
    load = Load(workload, mount)
    load.advance(72)
    assert mount.stats()["ring_writes"] > 0
    kill(mount, victims)
    assert isinstance(load.outcome.exception(PATIENCE), (OSError, LabError))

    mount.umount(force=True)
    host.power_off()
    workload.verify()
