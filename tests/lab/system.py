"""System calls that Python lacks, and running code as another user."""

import contextlib
import ctypes
import errno
import mmap
import os
import pickle
import re
import signal
import struct
import traceback
from collections.abc import Callable, Iterator, Sequence
from ctypes import c_int, c_long, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from tests.lab.processes import wait_for_exit

KERNEL = tuple(int(part) for part in re.findall(r"\d+", os.uname().release)[:2])
PAGE = 4096
AT_FDCWD = -100
RENAME_NOREPLACE, RENAME_EXCHANGE, RENAME_WHITEOUT = 1, 2, 4
KEEP_SIZE, COLLAPSE_RANGE, ZERO_RANGE, INSERT_RANGE = 0x01, 0x08, 0x10, 0x20
PUNCH_HOLE = 0x02 | KEEP_SIZE
MS_SYNC = 4
MAP_LOCKED = 0x2000
FAN_MARK_INODE, FAN_MARK_MOUNT, FAN_MARK_FILESYSTEM = 0, 0x10, 0x100

libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.restype = c_long
libc.mmap.argtypes = (c_void_p, c_size_t, c_int, c_int, c_int, c_long)
libc.munmap.argtypes = (c_void_p, c_size_t)
libc.msync.argtypes = (c_void_p, c_size_t, c_int)
libc.fallocate.argtypes = (c_int, c_int, c_long, c_long)


def _checked(result: int) -> int:
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def outcome(call: Callable[..., Any], *arguments: Any) -> Any:
    """What the call returns, or the name of its error, such as "EACCES"."""
    try:
        return call(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno or 0]


def fallocate(descriptor: int, mode: int, offset: int, length: int) -> None:
    _checked(libc.fallocate(descriptor, mode, offset, length))


def rename(old: Path, new: Path, flags: int) -> None:
    _checked(libc.renameat2(AT_FDCWD, bytes(old), AT_FDCWD, bytes(new), flags))


def syncfs(descriptor: int) -> None:
    _checked(libc.syncfs(descriptor))


def write_range_back(descriptor: int) -> None:
    """sync_file_range of the whole file, with all three flags."""
    _checked(libc.sync_file_range(descriptor, c_long(0), c_long(0), 7))


def statx_attributes(path: Path) -> tuple[int, int]:
    """The attributes that are set, and those that the file system says it supports."""
    force_sync, every_field = 0x2000, 0xFFF
    status = ctypes.create_string_buffer(256)
    _checked(libc.statx(AT_FDCWD, bytes(path), force_sync, every_field, status))
    return struct.unpack_from("8xQ40xQ", status)


def watch_with_handles(path: Path, scope: int) -> int:
    """A fanotify descriptor that reports writes with file handles. Reading it does not wait."""
    nonblocking, report_handles, add, modify = 0x2, 0x200, 0x1, c_uint64(0x2)
    group = _checked(libc.fanotify_init(nonblocking | report_handles, os.O_RDONLY))
    try:
        _checked(libc.fanotify_mark(group, add | scope, modify, AT_FDCWD, bytes(path)))
    except OSError:
        os.close(group)
        raise
    return group


@contextlib.contextmanager
def _idmapped(directory: Path, user_namespace: int) -> Iterator[int]:
    """An idmapped mount of the directory, which is attached nowhere."""
    clone, empty_path, idmap = 0x1, 0x1000, 0x100000
    mount = _checked(libc.open_tree(AT_FDCWD, bytes(directory), clone | os.O_CLOEXEC))
    try:
        change = struct.pack("4Q", idmap, 0, 0, user_namespace)
        _checked(libc.mount_setattr(mount, b"", empty_path, change, c_size_t(len(change))))
        yield mount
    finally:
        os.close(mount)


def owner_through_idmap(directory: Path, user_namespace: int) -> int:
    with _idmapped(directory, user_namespace) as mount:
        return os.fstat(mount).st_uid


def mount_idmapped(directory: Path, at: Path, user_namespace: int) -> None:
    from_empty_path = 0x4
    with _idmapped(directory, user_namespace) as mount:
        _checked(libc.move_mount(mount, b"", AT_FDCWD, bytes(at), from_empty_path))


def read_entries(descriptor: int, size: int) -> list[tuple[str, int]]:
    """One getdents64. With each name comes the position after it, as telldir gives it."""
    buffer = ctypes.create_string_buffer(size)
    length = _checked(libc.getdents64(descriptor, buffer, size))
    records, entries, at = buffer.raw, [], 0
    while at < length:
        position, record_length = struct.unpack_from("qH", records, at + 8)
        entries.append((records[at + 19 : records.index(0, at + 19)].decode(), position))
        at += record_length
    return entries


def write_aligned(descriptor: int, data: bytes, offset: int) -> int:
    """pwrite from a buffer that suits O_DIRECT."""
    with mmap.mmap(-1, len(data)) as buffer:
        buffer.write(data)
        return os.pwrite(descriptor, buffer, offset)


def read_aligned(descriptor: int, length: int, offset: int) -> bytes:
    with mmap.mmap(-1, length) as buffer:
        return buffer[: os.preadv(descriptor, [buffer], offset)]


class Mapping:
    """Unlike Python's mmap, this keeps no descriptor open, and may reach past the file's end."""

    def __init__(
        self, descriptor: int, length: int, writable: bool = True, flags: int = mmap.MAP_SHARED
    ) -> None:
        protection = mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0)
        self.length = length
        self._address = _checked(libc.mmap(None, length, protection, flags, descriptor, 0))

    def __enter__(self) -> "Mapping":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def load(self, offset: int, length: int) -> bytes:
        assert offset + length <= self.length
        return ctypes.string_at(self._address + offset, length)

    def store(self, offset: int, data: bytes) -> None:
        assert offset + len(data) <= self.length
        ctypes.memmove(self._address + offset, data, len(data))

    def sync(self) -> None:
        _checked(libc.msync(self._address, self.length, MS_SYNC))

    def close(self) -> None:
        _checked(libc.munmap(self._address, self.length))


class Child:
    """Runs `call` in a forked process."""

    def __init__(self, call: Callable[[], Any]) -> None:
        self._answer = os.fdopen(os.memfd_create("answer"), "w+b")
        self.pid = os.fork()
        if self.pid:
            return
        try:
            try:
                answer: tuple[Any, str | None] = (outcome(call), None)
            except BaseException:
                answer = (None, traceback.format_exc())
            pickle.dump(answer, self._answer)
            self._answer.flush()
        finally:
            os._exit(0)

    def running(self) -> bool:
        return not wait_for_exit(self.pid, 0)

    def result(self, timeout: float = 90) -> Any:
        """The `outcome` of the call."""
        with self._answer:
            if not wait_for_exit(self.pid, timeout):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(self.pid, signal.SIGKILL)
                raise AssertionError(f"process {self.pid} still runs after {timeout} s")
            assert os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1]) == 0
            self._answer.seek(0)
            value, failure = pickle.load(self._answer)
        assert not failure, failure
        return value


class User:
    """Needs no account. The primary group has the user's own number."""

    def __init__(self, uid: int, groups: Sequence[int] = ()) -> None:
        self.uid, self.groups = uid, groups

    def __call__(self, call: Callable[..., Any], *arguments: Any) -> Any:
        """The `outcome` of the call when this user makes it."""

        def as_user() -> Any:
            os.setgroups(self.groups)
            os.setgid(self.uid)
            os.setuid(self.uid)
            return call(*arguments)

        return Child(as_user).result()
