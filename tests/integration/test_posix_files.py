"""Names, attributes and locks behave as below, also while a file has held bytes."""

import contextlib
import fcntl
import os
import socket
import stat
import struct
import time
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.lab import MIB, run, system, wait_for
from tests.lab.files import opened, store
from tests.lab.stack import Stack, stack_fixture
from tests.lab.system import PAGE, Child, Mapping, outcome

stack = stack_fixture()

OLD = b"." * (3 * PAGE + 10)
NEW = OLD[:100] + b"new" + OLD[103:] + b"tail"
LONG_AGO_NS = (1_000_000_000_123_456_789, 1_100_000_000_987_654_321)


@contextlib.contextmanager
def changed_file(stack: Stack) -> Iterator[tuple[Path, int]]:
    """An open file whose content has just gone from OLD to NEW."""
    path = store(stack.directory() / "file", OLD)
    with opened(path) as descriptor:
        with stack.absorbing():
            os.pwrite(descriptor, b"new", 100)
            os.pwrite(descriptor, b"tail", len(OLD))
        yield path, descriptor


def fresh_stat(path: Path) -> list[str]:
    """The times and the size, asked of the file system and not of the kernel's cache."""
    return run("stat", "--cached=never", "--format=%y|%z|%s", path).stdout.split("|")


def test_a_drain_does_not_undo_utimes(stack):
    with changed_file(stack) as (path, descriptor):
        os.utime(path, ns=LONG_AGO_NS)
        os.fsync(descriptor)
    with stack.after_crash() as root:
        for file in (path, root / path.relative_to(stack.root)):
            assert (file.stat().st_atime_ns, file.stat().st_mtime_ns) == LONG_AGO_NS


def test_a_write_sets_the_times_and_its_drain_leaves_them(stack):
    path = store(stack.directory() / "file", OLD)
    os.utime(path, ns=LONG_AGO_NS)
    with opened(path) as descriptor:
        start = time.time()
        with stack.absorbing():
            os.pwrite(descriptor, b"new", 100)
            os.pwrite(descriptor, b"tail", len(OLD))
        assert start - 0.1 < path.stat().st_mtime <= time.time()
        modified, _, size = fresh_stat(path)
        time.sleep(0.02)
        os.fsync(descriptor)
    assert fresh_stat(path)[::2] == [modified, size]
    with stack.after_crash() as root:
        assert fresh_stat(root / path.relative_to(stack.root))[::2] == [modified, size]


def test_a_store_through_a_mapping_changes_the_time(stack):
    path = store(stack.directory() / "file", OLD)
    os.utime(path, ns=LONG_AGO_NS)
    assert path.stat().st_mtime_ns == LONG_AGO_NS[1]
    with opened(path) as descriptor, Mapping(descriptor, PAGE) as mapping:
        mapping.store(0, b"x")
        mapping.sync()
    wait_for(lambda: path.stat().st_mtime_ns > LONG_AGO_NS[1], "a new time", timeout=10)


def test_writing_a_mapping_back_does_not_undo_utimes(stack):
    path = store(stack.directory() / "file", OLD)
    with opened(path) as descriptor, Mapping(descriptor, PAGE) as mapping:
        mapping.store(0, b"x")
        os.utime(path, ns=LONG_AGO_NS)
    with stack.without_bass() as root:
        assert (root / path.parent.name / path.name).stat().st_mtime_ns == LONG_AGO_NS[1]


@pytest.mark.parametrize("kind", ["file", "directory"])
def test_chattr_changes_the_ctime(stack, kind):
    with changed_file(stack) as (file, _):
        path = file if kind == "file" else file.parent
        before = path.stat().st_ctime_ns
        wait_for(lambda: time.time_ns() > before + 20_000_000, "the file system's clock to tick")
        run("chattr", "+d", path)
        assert path.stat().st_ctime_ns > before


def test_extended_attributes(stack):
    with changed_file(stack) as (path, descriptor):
        large = bytes(range(256)) * 12
        os.setxattr(path, "user.large", large, os.XATTR_CREATE)
        os.setxattr(descriptor, "user.empty", b"")
        assert outcome(os.setxattr, path, "user.large", b"", os.XATTR_CREATE) == "EEXIST"
        assert outcome(os.setxattr, path, "user.absent", b"", os.XATTR_REPLACE) == "ENODATA"
        assert outcome(os.setxattr, path, "unknown.name", b"") == "ENOTSUP"
        assert sorted(os.listxattr(path)) == ["user.empty", "user.large"]
        assert (os.getxattr(path, "user.large"), os.getxattr(path, "user.empty")) == (large, b"")
        os.removexattr(path, "user.large")
        assert outcome(os.getxattr, path, "user.large") == "ENODATA"


def test_changing_a_symlink_leaves_its_target_alone(stack):
    target = store(stack.directory() / "target", OLD)
    link, before = target.with_name("link"), target.stat()
    link.symlink_to(target)
    os.setxattr(link, "trusted.note", b"x", follow_symlinks=False)
    os.chown(link, 7, 8, follow_symlinks=False)
    os.utime(link, ns=LONG_AGO_NS, follow_symlinks=False)
    os.link(link, target.with_name("twin"), follow_symlinks=False)

    status = target.with_name("twin").lstat()
    assert (status.st_uid, status.st_gid, status.st_mtime_ns) == (7, 8, LONG_AGO_NS[1])
    assert os.listxattr(link, follow_symlinks=False) == ["trusted.note"]
    assert (target.stat(), os.listxattr(target)) == (before, [])


def test_hard_links_share_held_bytes(stack):
    with changed_file(stack) as (path, _):
        link = stack.directory() / "link"
        os.link(path, link)
        assert link.samefile(path) and path.stat().st_nlink == 2
        path.unlink()
    assert (link.read_bytes(), link.stat().st_nlink) == (NEW, 1)


def test_rename_flags_carry_held_bytes(stack):
    with changed_file(stack) as (path, descriptor):
        other = store(stack.directory() / "other", b"other")
        assert outcome(system.rename, path, other, system.RENAME_NOREPLACE) == "EEXIST"
        system.rename(path, other, system.RENAME_EXCHANGE)
        assert (path.read_bytes(), other.read_bytes()) == (b"other", NEW)
        system.rename(path, other, system.RENAME_WHITEOUT)
        assert stat.S_ISCHR(path.lstat().st_mode)
        assert (os.fstat(descriptor).st_nlink, os.pread(descriptor, 2 * len(NEW), 0)) == (0, NEW)


def test_an_unlinked_file_works_until_it_is_closed(stack):
    with changed_file(stack) as (path, descriptor):
        path.unlink()
        assert os.listdir(path.parent) == []
        path.parent.rmdir()
        os.fchmod(descriptor, 0o600)
        os.pwrite(descriptor, b"more", len(NEW))
        os.fsync(descriptor)
        assert Path(f"/proc/self/fd/{descriptor}").read_bytes() == NEW + b"more"


@pytest.mark.parametrize("size", [10, 4 * MIB])
def test_a_path_descriptor_keeps_an_unlinked_file(stack, size):
    path = store(stack.directory() / "file", bytes(size))
    with opened(path, os.O_PATH) as descriptor:
        path.unlink()
        stack.flush()
        assert os.fstat(descriptor).st_size == size
        assert Path(f"/proc/self/fd/{descriptor}").read_bytes() == bytes(size)


def test_a_name_that_is_being_replaced_can_always_be_opened(stack):
    directory = stack.directory()
    versions = [directory / str(number) for number in range(60)]
    for path in (*versions, directory / "current"):
        with opened(path, os.O_CREAT | os.O_WRONLY) as descriptor:
            system.fallocate(descriptor, 0, 0, 2 * MIB)

    def keep_opening():
        while versions[-1].exists():
            os.close(os.open(directory / "current", os.O_RDONLY))

    readers = [Child(keep_opening) for _ in range(3)]
    for path in versions:
        path.rename(directory / "current")
    assert [reader.result() for reader in readers] == [None] * 3


def test_an_unnamed_file_can_be_given_a_name(stack):
    directory = stack.directory()
    with opened(directory, os.O_TMPFILE | os.O_RDWR) as file, opened(directory, os.O_PATH) as at:
        os.write(file, NEW)
        assert (os.listdir(directory), os.fstat(file).st_nlink) == ([], 0)
        os.link(f"/proc/self/fd/{file}", "named", dst_dir_fd=at)
    assert (directory / "named").read_bytes() == NEW


def test_a_reused_inode_number_shows_nothing_of_the_old_file(stack):
    path = stack.directory() / "file"
    for number in range(30):
        with opened(store(path, OLD)) as descriptor:
            os.pwrite(descriptor, b"old", 100)
        path.unlink()
        if number % 2:
            path.mkdir()
            path.rmdir()
        with opened(path, os.O_CREAT | os.O_RDWR) as descriptor:
            os.ftruncate(descriptor, PAGE)
            assert os.read(descriptor, 2 * PAGE) == bytes(PAGE)


def test_fifos_and_sockets_carry_data(stack):
    directory = stack.directory()
    os.mkfifo(directory / "fifo")
    writer = Child(lambda: (directory / "fifo").write_bytes(b"piped"))
    assert ((directory / "fifo").read_bytes(), writer.result()) == (b"piped", 5)

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as endpoint:
        endpoint.bind(str(directory / "socket"))
        endpoint.sendto(b"sent", str(directory / "socket"))
        assert endpoint.recv(10) == b"sent"


def test_a_listing_survives_removals_and_tells_types_and_inodes(stack):
    directory = stack.directory()
    names = {f"{number}\n\udcff".ljust(number % 250, "x") for number in range(600)}
    for index, name in enumerate(names):
        (Path.touch, Path.mkdir)[index % 2](directory / name)
    listed = []
    with os.scandir(directory) as entries:
        for entry in entries:
            status = os.lstat(entry)
            assert (entry.inode(), entry.is_dir()) == (status.st_ino, stat.S_ISDIR(status.st_mode))
            (os.rmdir if entry.is_dir() else os.unlink)(entry)
            listed.append(entry.name)
    assert sorted(listed) == sorted(names)


def test_a_program_runs_straight_after_it_is_written(stack):
    program = stack.directory() / "echo"
    with stack.absorbing():
        run("dd", "if=/bin/echo", f"of={program}", "bs=1000")
    program.chmod(0o755)
    assert run(program, "runs").stdout == "runs\n"
    with opened(program):
        assert outcome(run, program) == "ETXTBSY"


@pytest.mark.parametrize("access", [os.O_WRONLY, os.O_RDONLY])
def test_a_running_program_cannot_be_truncated(stack, access):
    program = store(stack.directory() / "sleep", Path("/bin/sleep").read_bytes(), 0o755)
    process = stack.rig.spawn(program, "100")
    try:
        assert outcome(os.open, program, access | os.O_TRUNC) == "ETXTBSY"
    finally:
        process.kill()
    assert program.read_bytes() == Path("/bin/sleep").read_bytes()


def flock(descriptor: int, wait: bool) -> None:
    fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))


def process_lock(descriptor: int, wait: bool) -> None:
    fcntl.lockf(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB), 10, 100)


def description_lock(descriptor: int, wait: bool) -> None:
    lock = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 100, 10, 0)
    fcntl.fcntl(descriptor, fcntl.F_OFD_SETLKW if wait else fcntl.F_OFD_SETLK, lock)


@pytest.mark.parametrize("lock", [flock, process_lock, description_lock])
def test_a_lock_excludes_others_until_its_file_is_closed(stack, lock):
    with changed_file(stack) as (path, descriptor):
        link = path.with_name("link")
        os.link(path, link)

        def read_under_lock(wait):
            os.close(descriptor)
            with opened(link) as own:
                lock(own, wait)
                return os.pread(own, 4, 100)

        lock(descriptor, False)
        assert Child(lambda: read_under_lock(False)).result() == "EAGAIN"
        waiter = Child(lambda: read_under_lock(True))
        blocked = f":{path.stat().st_ino} "
        wait_for(
            lambda: any(
                "->" in line and blocked in line
                for line in Path("/proc/locks").read_text().split("\n")
            ),
            "the second process to wait for the lock",
        )
        os.pwrite(descriptor, b"last", 100)
    assert waiter.result() == b"last"


def test_a_lease_is_not_broken_by_its_holders_own_calls(stack):
    """A break comes as SIGIO, which ends a program that does not expect it."""
    path = store(stack.directory() / "file", OLD)

    def use_under_lease():
        with opened(path) as descriptor:
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            os.pwrite(descriptor, b"new", 100)
            os.utime(descriptor, ns=LONG_AGO_NS)
            os.lseek(descriptor, 0, os.SEEK_HOLE)
            return fcntl.fcntl(descriptor, fcntl.F_GETLEASE)

    assert Child(use_under_lease).result(timeout=20) == fcntl.F_WRLCK


def test_statfs_describes_the_lower_file_system(stack):
    def totals(root):
        status = os.statvfs(root)
        return status.f_bsize, status.f_frsize, status.f_blocks, status.f_namemax

    with stack.without_bass() as root:
        expected, available = totals(root), os.statvfs(root).f_bavail
    assert totals(stack.root) == expected
    assert abs(os.statvfs(stack.root).f_bavail - available) < 100
    store(stack.directory() / "file", bytes(1000 * PAGE))
    # XFS sets blocks aside for a growing file until the lower close, which comes a moment later.
    wait_for(lambda: abs(os.statvfs(stack.root).f_bavail - (available - 1000)) < 100, "the usage")
