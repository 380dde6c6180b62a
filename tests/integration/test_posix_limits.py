"""Running out of space or descriptors, and waiting for a slow disk."""

import contextlib
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from tests.lab import MIB, run, system, wait_for
from tests.lab.bass import Bassctl
from tests.lab.files import opened, store
from tests.lab.stack import BOTH_MODES, PLAIN, Setup, Stack
from tests.lab.system import PAGE, Mapping, User, outcome

every_setup = pytest.mark.parametrize("setup", PLAIN + BOTH_MODES, ids=str)
on_ext4 = pytest.mark.parametrize(
    "setup",
    [PLAIN[0], Setup("ext4", "directory", "always"), Setup("ext4", "directory", "never")],
    ids=str,
)
user = User(5001)


def available(root: Path) -> int:
    status = os.statvfs(root)
    return status.f_bavail * status.f_frsize


def leave_only(root: Path, space: int) -> None:
    with opened(root / "ballast", os.O_CREAT | os.O_RDWR) as descriptor:
        system.fallocate(descriptor, 0, 0, available(root) - space)


def fill(path: Path, length: int, stride: int) -> int:
    """Writes until the disk is full. Each write that succeeded must then survive an fsync."""
    with opened(path, os.O_CREAT | os.O_RDWR) as descriptor:
        count = 0
        while (result := outcome(os.pwrite, descriptor, b"x" * length, count * stride)) == length:
            count += 1
            assert count < 50_000, "the disk never filled"
        assert result == "ENOSPC" or result < length
        os.fsync(descriptor)
        return count


@pytest.mark.slow
@every_setup
@pytest.mark.parametrize(("length", "stride"), [(5000, 5000), (10, 2 * PAGE)], ids=["end", "holes"])
def test_a_full_disk_fails_the_write_and_loses_none_before_it(rig, setup, length, stride):
    with Stack(rig, setup) as stack:
        path = stack.directory() / "file"
        with opened(store(path, b"")) as descriptor:
            os.ftruncate(descriptor, 0 if length == stride else 200 * MIB)
        other = store(path.with_name("other"), bytes(PAGE))
        leave_only(stack.root, 4 * MIB)

        count = user(fill, path, length, stride)
        assert count > 500
        with opened(other) as descriptor:
            assert user(os.pwrite, descriptor, b"in place", 5) == 8
            os.fsync(descriptor)
        with stack.without_bass() as root, opened(root / path.parent.name / "file") as stored:
            assert all(os.pread(stored, length, n * stride) == b"x" * length for n in range(count))


@every_setup
def test_space_that_is_taken_after_a_write_does_not_fail_it(rig, setup):
    with Stack(rig, setup) as stack:
        path = store(stack.directory() / "file", b"")

        def write_then_take_the_rest():
            with opened(path) as file, opened(path.with_name("hog"), os.O_CREAT | os.O_RDWR) as hog:
                os.ftruncate(file, 8 * MIB)
                for number in range(200):
                    os.pwrite(file, b"new", number * 2 * PAGE)
                for size in (16 * MIB, MIB, PAGE):
                    while outcome(system.fallocate, hog, 0, os.fstat(hog).st_size, size) is None:
                        pass
                os.fsync(file)

        assert user(write_then_take_the_rest) is None
        assert path.read_bytes().count(b"new") == 200


@every_setup
def test_removing_a_file_gives_its_space_back(rig, setup):
    with Stack(rig, setup) as stack:
        before = available(stack.root)
        path = store(stack.root / "file", bytes(8 * MIB))
        with opened(path) as descriptor:
            os.pwrite(descriptor, b"new", 100)
            path.unlink()
            assert available(stack.root) <= before - 8 * MIB
        wait_for(lambda: available(stack.root) > before - MIB, "the space to come back")


def allocate(path: Path) -> None:
    with opened(path) as descriptor:
        system.fallocate(descriptor, 0, 0, 20 * MIB)


def make_directories(path: Path) -> None:
    for number in range(5000):
        path.with_name(str(number)).mkdir()


def copy_repeatedly(path: Path) -> None:
    with opened(path) as descriptor:
        os.write(descriptor, b"x" * PAGE)
        for number in range(1, 5000):
            os.copy_file_range(descriptor, descriptor, PAGE, 0, number * PAGE)


@on_ext4
@pytest.mark.parametrize(
    "consume",
    [partial(fill, length=5000, stride=5000), allocate, make_directories, copy_repeatedly],
    ids=["write", "fallocate", "mkdir", "copy"],
)
def test_reserved_blocks_are_not_for_users(rig, setup, consume):
    image = rig.image("ext4", size=64 * MIB, mkfs=["-m", "40"])
    with Stack(rig, setup, image=image) as stack:
        path = store(stack.directory() / "file", b"")
        status = os.statvfs(stack.root)
        reserved = status.f_bfree - status.f_bavail
        leave_only(stack.root, 2 * MIB)
        # Root opens the file first, so that anything done in the opener's name shows.
        with opened(path):
            user(consume, path)
        stack.flush()
        assert available(stack.root) < MIB // 4
        assert os.statvfs(stack.root).f_bfree > reserved - 64


@on_ext4
def test_reserved_blocks_are_for_root(rig, setup):
    image = rig.image("ext4", size=64 * MIB, mkfs=["-m", "40"])
    with Stack(rig, setup, image=image) as stack:
        leave_only(stack.root, MIB)
        for access in (os.O_WRONLY, os.O_RDWR):
            with opened(stack.root / str(access), os.O_CREAT | access) as descriptor:
                assert os.write(descriptor, bytes(8 * MIB)) == 8 * MIB
                os.fsync(descriptor)


@on_ext4
@pytest.mark.parametrize("reader_first", [False, True])
def test_sendfile_by_root_sees_other_writers_on_a_full_disk(rig, setup, reader_first):
    def send_around_a_write(roots):
        with opened(path) as users, open(os.memfd_create("sink"), "rb") as sink:
            os.sendfile(sink.fileno(), roots, 0, 3)
            os.write(users, b"new")
            os.sendfile(sink.fileno(), roots, 0, 3)
            return os.pread(sink.fileno(), 6, 0)

    small = rig.image("ext4", size=16 * MIB)  # space is short from the start
    small.write_files({"file": b"old"})
    with Stack(rig, setup, image=small) as stack, contextlib.ExitStack() as files:
        path = stack.root / "file"
        path.chmod(0o666)
        if reader_first:
            files.enter_context(opened(path, os.O_RDONLY))
        assert user(send_around_a_write, files.enter_context(opened(path))) == b"oldnew"


def test_a_file_takes_no_more_links_than_below(rig):
    most = 65000
    stack = Stack(rig, Setup("ext4", "directory"))
    stack.image.write_files({"file": b""})
    run("debugfs", "-wR", f"set_inode_field file links_count {most - 1}", stack.image.path)
    stack.mount()
    assert outcome(os.link, stack.root / "file", stack.root / "last") is None
    assert outcome(os.link, stack.root / "file", stack.root / "too many") == "EMLINK"
    stack.unmount()


@pytest.mark.slow
@pytest.mark.parametrize("setup", BOTH_MODES[1:3], ids=str)
def test_a_tree_may_have_far_more_files_than_bass_has_descriptors(rig, setup):
    rig.bassctl = Bassctl(rig.env, ("prlimit", "--nofile=256"))
    names = [f"{number % 300}/{number}" for number in range(1500)]
    stack = Stack(rig, setup)
    stack.image.write_files(dict.fromkeys(names, b"old" * 300))
    with stack:
        with stack.absorbing():
            for name in names:
                with opened(stack.root / name) as descriptor:
                    os.pwrite(descriptor, name.encode(), 3)
        # The kernel still knows the first directory by its old place.
        with opened(stack.root / "0", os.O_PATH) as first:
            (stack.root / "0").rename(stack.root / "1" / "moved")
            assert len(list(stack.root.rglob("[0-9m]*"))) == len(names) + 300
            assert os.stat("0", dir_fd=first).st_size == 900
        (stack.root / "1" / "moved").rename(stack.root / "0")
        with stack.without_bass() as root:
            assert all((root / name).read_bytes()[3:].startswith(name.encode()) for name in names)


@pytest.mark.parametrize("absorb", ["always", "never"])
def test_requests_that_wait_for_the_target_do_not_stall_others(rig, absorb):
    stack = Stack(rig, Setup("ext4", "mailbox", absorb))
    cold = [f"cold-{number}" for number in range(24)]
    stack.image.write_files(dict.fromkeys([*cold, "warm"], b"x" * 16 * PAGE))
    with stack, ThreadPoolExecutor(len(cold) + 1) as pool:
        warm = stack.root / "warm"
        started = threading.Barrier(len(cold) + 1)

        def wait_for_the_target(number, descriptor):
            started.wait()
            if number % 2:
                os.pread(descriptor, PAGE, 0)
            else:
                os.pwrite(descriptor, b"new", 100)
                os.fsync(descriptor)
            os.close(descriptor)

        def use_the_warm_file():
            with opened(warm, os.O_RDONLY | os.O_NOATIME) as descriptor:
                return os.read(descriptor, 3), os.listxattr(warm), available(stack.root) > 0

        descriptors = [os.open(stack.root / name, os.O_RDWR | os.O_NOATIME) for name in cold]
        expected = use_the_warm_file()
        # The mapping keeps the machine from dropping the page in the meantime.
        with opened(warm) as held, Mapping(held, PAGE) as mapping, stack.volume.network.stalled():
            mapping.load(0, 1)
            slow = [pool.submit(wait_for_the_target, *each) for each in enumerate(descriptors)]
            started.wait()
            for _ in range(200):
                assert pool.submit(use_the_warm_file).result(timeout=30) == expected
            assert not any(request.done() for request in slow)
        for request in slow:
            request.result()
