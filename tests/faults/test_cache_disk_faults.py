"""Whatever the cache's disk does costs time only, and `status` says so."""

import errno
import os
import signal

import pytest

from tests.lab import MIB, run, wait_for
from tests.lab.background import PATIENCE, background
from tests.lab.cache_disk import CHUNK, DATA, CachedMount, stopped
from tests.lab.contents import BLOCK, noise
from tests.lab.files import opened
from tests.lab.image import loop_device
from tests.lab.processes import wait_for_exit
from tests.lab.slow_store import SlowStore
from tests.lab.store import ALWAYS, READS, WRITES, VolatileStore
from tests.lab.system import fallocate


def cache_image(rig):
    """Without a journal, which a failed write would abort for good."""
    return rig.image(size=128 * MIB, mkfs=("-O^has_journal",))


def mount_device(rig, device):
    directory = rig.directory("disk")
    run("mount", device, directory)
    return directory


def on_a_store(rig):
    store = VolatileStore(rig, cache_image(rig))
    with loop_device(store.path, "--direct-io=on") as device:
        directory = mount_device(rig, device)
    return CachedMount(rig, directory), store


def promptly(call):
    return background(call).result(PATIENCE)


def assert_costs_only_time(cached, fault):
    """Reads are right, before and after writes, and status names the fault."""

    def is_noticed():
        promptly(cached.read_back)
        return fault in cached.reason()

    wait_for(is_noticed, f"'{fault}' in the status")
    assert cached.mount.feature("cache") == "failed"
    promptly(lambda: cached.write(100, 1001))
    promptly(lambda: cached.write(4 * CHUNK, CHUNK))
    promptly(cached.read_back)


def assert_recovers(cached):
    """Once the cache holds everything, nothing more is written that could show it."""
    cached.fill()
    cached.mount.wait_for_feature("cache", "on")


def test_a_full_disk(rig):
    directory = rig.disk(rig.image(size=128 * MIB, mkfs=("-m0",)))
    cached = CachedMount(rig, directory)
    space = os.statvfs(directory)
    with opened(directory / "filler", os.O_RDWR | os.O_CREAT) as filler:
        fallocate(filler, 0, 0, space.f_bavail * space.f_frsize - len(DATA) // 4)
    assert_costs_only_time(cached, "is full")
    (directory / "filler").unlink()
    assert_recovers(cached)
    cached.finish()


def test_a_slow_disk_is_passed_over(rig):
    store = SlowStore(rig, cache_image(rig), device=True)
    cached = CachedMount(rig, mount_device(rig, store.path))
    cached.fill()
    store.delay(0.05)
    assert_costs_only_time(cached, "slower than the target")
    store.reset_counts()
    cached.read_back()
    assert store.counts().reads < len(DATA) // CHUNK // 4
    cached.finish()


@pytest.mark.parametrize("kind", [READS, WRITES], ids=["reads", "writes"])
def test_a_failing_disk(rig, kind):
    cached, store = on_a_store(rig)
    if kind == READS:
        cached.fill()
    store.fail(kind, errno.EIO)
    assert_costs_only_time(cached, "fails reads" if kind == READS else "fails writes")
    assert cached.mount.stats()["cache_errors"] > 0
    store.release()
    if kind == READS:
        assert_recovers(cached)
    cached.read_back()
    cached.finish()


def test_a_hung_disk_holds_up_not_even_the_unmount(rig):
    cached, store = on_a_store(rig)
    cached.fill()
    helper = cached.helper()
    store.hold(READS + WRITES, count=ALWAYS)
    try:
        promptly(cached.read_back)
        store.wait_until_caught()
        promptly(lambda: cached.write(4 * CHUNK, CHUNK))
        promptly(cached.read_back)
        cached.finish()
        assert all(wait_for_exit(pid, PATIENCE) for pid in cached.mount.pids)
        rig.mount(cached.volume).umount()
    finally:
        store.release()
    assert wait_for_exit(helper, PATIENCE)


def test_hung_writes_that_land_late_bring_back_no_old_data(rig):
    cached, store = on_a_store(rig)
    store.hold(WRITES, count=ALWAYS)
    try:
        assert_costs_only_time(cached, "does not answer")
        promptly(lambda: cached.write(8 * CHUNK))
    finally:
        store.release()
    assert_recovers(cached)
    assert cached.mount.stats()["cache_errors"] == 0
    cached.finish()


@pytest.mark.parametrize("damage", ["one_bit_a_block", "shifted", "truncated"])
def test_an_overwritten_file(rig, damage):
    cached = CachedMount(rig, rig.disk(), "cache-size=48M")
    cached.fill()
    with cached.cache_file().open("r+b") as file:
        content = bytearray(file.read())
        if damage == "one_bit_a_block":
            content[BLOCK - 1 :: BLOCK] = bytes(byte ^ 1 for byte in content[BLOCK - 1 :: BLOCK])
        file.seek(0)
        file.truncate(0 if damage == "truncated" else len(content))
        if damage != "truncated":
            file.write(noise(BLOCK) * (damage == "shifted") + content)
    assert_costs_only_time(cached, "fails reads" if damage == "truncated" else "wrong data")
    assert cached.mount.stats()["cache_errors"] > 0
    if damage != "truncated":  # which also pauses reads
        cached.fill()
    cached.finish()


def test_a_killed_helper(rig):
    cached = CachedMount(rig, rig.disk())
    cached.fill()
    os.kill(cached.helper(), signal.SIGKILL)
    assert_costs_only_time(cached, "bassd-cache has ended")
    cached.finish()


def test_a_stopped_helper(rig):
    cached = CachedMount(rig, rig.disk())
    cached.fill()
    helper = cached.helper()
    with stopped(helper):
        assert_costs_only_time(cached, "does not answer")
        cached.finish()
        assert wait_for_exit(helper, PATIENCE)


def test_the_mount_works_where_the_file_cannot_be_made(rig):
    cached = CachedMount(rig, rig.disk(None, "ro"))
    assert "Read-only file system" in cached.mount.result.stderr
    assert_costs_only_time(cached, "cannot make")
    cached.finish()
