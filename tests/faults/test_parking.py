"""However many requests wait, they use up no threads, and other files can be read."""

import contextlib
import os
import resource
from concurrent.futures import wait
from ctypes import CDLL, c_long
from pathlib import Path

import pytest

from tests.lab import KIB, MIB, run, wait_for
from tests.lab.absorbing import KEEP, kept_in_cache
from tests.lab.background import PATIENCE, background
from tests.lab.contents import noise
from tests.lab.files import opened
from tests.lab.system import PAGE, Mapping, fallocate

CROWD = 1100  # more than the overlay may have threads
FEW_THREADS = 100
BYSTANDER = noise(8 * PAGE)
OLD = noise(PAGE - 10, 1)
START = 2  # SYNC_FILE_RANGE_WRITE
libc = CDLL(None)


@pytest.fixture
def files():
    """Keeps descriptors open. Close it before the unmount."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with contextlib.ExitStack() as stack:
        yield stack


def crowded_volume(rig):
    image = rig.image(size=512 * MIB)
    image.write_files({"bystander": BYSTANDER} | {str(number): OLD for number in range(CROWD)})
    return rig.volume(image)


def open_crowd(files, mount, flags=os.O_RDWR, count=CROWD):
    return [files.enter_context(opened(mount.path / str(n), flags)) for n in range(count)]


def wait_until_parked(mount, count):
    wait_for(lambda: mount.stats()["parked_requests"] >= count, f"{count} parked requests")


def threads_of(mount):
    return len(os.listdir(f"/proc/{mount.pids[0]}/task"))


def pipes_of(mount):
    descriptors = Path(f"/proc/{mount.pids[0]}/fd").iterdir()
    return sum(os.readlink(descriptor).startswith("pipe:") for descriptor in descriptors)


def read_bystander(mount):
    """The open and the read both have to reach the overlay."""

    def read():
        with opened(mount.path / "bystander", os.O_RDONLY | os.O_NOATIME) as descriptor:
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
            return os.pread(descriptor, len(BYSTANDER), 0)

    assert background(read).result(PATIENCE) == BYSTANDER


def results(calls):
    assert not wait(calls, PATIENCE).not_done
    return [call.result() for call in calls]


def data_of(number):
    """Of many lengths, up to that of the largest request."""
    return noise(256 * KIB - 100 if number % 50 == 0 else 40 * KIB + number, number)


def check_crowd(image, offset):
    with image.mounted() as root:
        for number in range(CROWD):
            assert (root / str(number)).read_bytes() == OLD[:offset] + data_of(number), number


def test_writers_wait_for_a_thaw_without_threads_or_copies(rig, files):
    volume = crowded_volume(rig)
    with rig.mount(volume, "memory=8M", "absorb=always") as mount, files:
        crowd = open_crowd(files, mount)
        for descriptor in crowd:
            os.pread(descriptor, PAGE, 0)  # or the kernel would send that page's part by itself
        rig.bassctl("freeze", mount.path)
        try:
            writes = [background(os.pwrite, fd, data_of(n), 100) for n, fd in enumerate(crowd)]
            read_bystander(mount)
            wait_until_parked(mount, CROWD)
            read_bystander(mount)
            assert threads_of(mount) < FEW_THREADS
            assert pipes_of(mount) > CROWD - 4 * MIB // (40 * KIB)
            assert not any(write.done() for write in writes)
        finally:
            rig.bassctl("thaw", mount.path)
        assert results(writes) == [len(data_of(number)) for number in range(CROWD)]
        wait_for(lambda: mount.stats()["parked_requests"] == 0, "nothing to be parked")
    check_crowd(volume.image, 100)


@pytest.mark.parametrize("overwritten", [0, 3 * PAGE], ids=["append", "overwrite and append"])
def test_a_parked_write_keeps_its_bytes_if_the_files_last_page_is_zeroed(rig, files, overwritten):
    """Some kernels zero a mapped page beyond the file's end at writeback. Here a store does."""
    fillers, old, new = 20, noise(4 * PAGE - 10), b"N" * (40 * KIB)
    start = len(old) - overwritten
    image = rig.image(size=128 * MIB)
    image.write_files({"log": old} | {str(number): b"" for number in range(fillers)})
    with rig.mount(rig.volume(image), "absorb=always") as mount, files:
        crowd = open_crowd(files, mount, os.O_WRONLY, fillers)
        log = files.enter_context(opened(mount.path / "log"))
        assert (mount.path / "log").read_bytes() == old
        rig.bassctl("freeze", mount.path)
        try:
            writes = [background(os.pwrite, fd, noise(256 * KIB), 0) for fd in crowd]
            wait_until_parked(mount, fillers)
            pipes = pipes_of(mount)
            writes.append(background(os.pwrite, log, new, start))
            wait_until_parked(mount, fillers + 1)
            assert pipes_of(mount) - pipes == 1
            files.enter_context(Mapping(log, 4 * PAGE)).store(len(old), bytes(10))
            # Writeback takes the page now, up to the old end, and leaves it clean.
            writes.append(background(libc.sync_file_range, log, c_long(0), c_long(0), START))
            wait_until_parked(mount, fillers + 2)
        finally:
            rig.bassctl("thaw", mount.path)
        results(writes)
    assert image.read_file("log") == old[:start] + new


def test_writers_wait_for_memory_without_threads(rig, files):
    """No append can drain, since each file's last page has to be read first."""
    volume = crowded_volume(rig)
    with rig.mount(volume, "memory=8M", "absorb=always", KEEP) as mount, files:
        crowd = open_crowd(files, mount)
        files.enter_context(kept_in_cache(mount, "bystander"))
        read_bystander(mount)
        with volume.network.stalled():
            writes = [background(os.pwrite, fd, data_of(n), len(OLD)) for n, fd in enumerate(crowd)]
            wait_until_parked(mount, CROWD - 2 * MIB // (40 * KIB))
            read_bystander(mount)
            stats = mount.stats()
            assert stats["memory_waits"] and stats["held_bytes"] <= 2 * MIB
            assert threads_of(mount) < FEW_THREADS
        assert results(writes) == [len(data_of(number)) for number in range(CROWD)]
    check_crowd(volume.image, len(OLD))


def test_syncs_that_wait_for_the_target_leave_threads_for_reads(rig, files):
    volume = crowded_volume(rig)
    with rig.mount(volume, "absorb=always", KEEP) as mount, files:
        crowd = open_crowd(files, mount)
        files.enter_context(kept_in_cache(mount, "bystander"))
        read_bystander(mount)
        for descriptor in crowd:
            os.pwrite(descriptor, b"held", 0)
        with volume.network.stalled():
            syncs = [background(os.fsync, descriptor) for descriptor in crowd]
            wait_until_parked(mount, CROWD - 256)
            read_bystander(mount)
            with opened(mount.path / "bystander", os.O_RDONLY) as clean:
                seek = background(os.lseek, clean, 0, os.SEEK_HOLE)
                assert seek.result(PATIENCE) == len(BYSTANDER)
        results(syncs)
    with volume.image.mounted() as root:
        assert {(root / str(n)).read_bytes() for n in range(CROWD)} == {b"held" + OLD[4:]}


def store_and_sync(_, file):
    with Mapping(file, len(OLD)) as mapping:
        mapping.store(0, b"stored")
        mapping.sync()


CHANGES = {
    "create": lambda place, _: os.close(os.open(place / "new", os.O_CREAT | os.O_WRONLY)),
    "tmpfile": lambda place, _: os.close(os.open(place, os.O_TMPFILE | os.O_WRONLY)),
    "mknod": lambda place, _: os.mkfifo(place / "new"),
    "mkdir": lambda place, _: os.mkdir(place / "new"),
    "symlink": lambda place, _: os.symlink("file", place / "new"),
    "link": lambda place, _: os.link(place / "file", place / "new"),
    "unlink": lambda place, _: os.unlink(place / "file"),
    "rmdir": lambda place, _: os.rmdir(place / "empty"),
    "rename": lambda place, _: os.rename(place / "file", place / "new"),
    "chmod": lambda _, file: os.fchmod(file, 0o600),
    "truncate": lambda _, file: os.ftruncate(file, 10),
    "setxattr": lambda _, file: os.setxattr(file, "user.new", b"value"),
    "removexattr": lambda _, file: os.removexattr(file, "user.old"),
    "fallocate": lambda _, file: fallocate(file, 0, 0, 4 * PAGE),
    "copy": lambda _, file: os.copy_file_range(file, file, 100, 0, PAGE),
    "write": lambda _, file: os.pwrite(file, b"new", 10),
    "writeback": store_and_sync,
}


def test_every_kind_of_change_is_parked_until_the_thaw(rig, files):
    with rig.mount(rig.volume(), "absorb=always") as mount, files:
        descriptors = {}
        for name in CHANGES:
            (mount.path / name / "empty").mkdir(parents=True)
            (mount.path / name / "file").write_bytes(OLD)
            os.setxattr(mount.path / name / "file", "user.old", b"value")
            descriptors[name] = files.enter_context(opened(mount.path / name / "file"))
        rig.bassctl("freeze", mount.path)
        try:
            calls = []
            for name, change in CHANGES.items():
                calls.append(background(change, mount.path / name, descriptors[name]))
                wait_until_parked(mount, len(calls))
            assert not any(call.done() for call in calls)
        finally:
            rig.bassctl("thaw", mount.path)
        results(calls)
        assert os.getxattr(descriptors["setxattr"], "user.new") == b"value"
        assert sorted(os.listdir(mount.path / "rename")) == ["empty", "new"]


def test_only_the_forgetting_of_a_deleted_file_waits_for_the_thaw(rig, files):
    with rig.mount(crowded_volume(rig), "absorb=always", "log-level=debug") as mount, files:
        deleted = files.enter_context(contextlib.ExitStack())
        deleted.enter_context(opened(mount.path / "0", os.O_PATH))
        os.unlink(mount.path / "0")
        for number in range(1, 100):
            os.stat(mount.path / str(number))
        rig.bassctl("freeze", mount.path)
        try:
            forgets = rig.logs().count("FORGET")
            run("mount", "-i", "-o", "remount", mount.path)  # drops the unused names
            wait_for(
                lambda: rig.logs().count("FORGET") > forgets or mount.stats()["parked_requests"],
                "the kernel to forget them",
            )
            read_bystander(mount)
            assert mount.stats()["parked_requests"] == 0
            deleted.close()
            wait_until_parked(mount, 1)
        finally:
            rig.bassctl("thaw", mount.path)
        wait_for(lambda: mount.stats()["parked_requests"] == 0, "nothing to be parked")
