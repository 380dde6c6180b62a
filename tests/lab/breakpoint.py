"""Stops one thread of the overlay where it matters, as a debugger would, while the rest run on."""

import contextlib
import ctypes
import os
import signal
import struct
from collections.abc import Callable, Iterator
from pathlib import Path

from tests.lab import Mount, wait_for

PTRACE_DETACH, PTRACE_SYSCALL = 17, 24
PTRACE_SEIZE, PTRACE_INTERRUPT, PTRACE_GET_SYSCALL_INFO = 0x4206, 0x4207, 0x420E
PTRACE_O_TRACESYSGOOD = 1
WAIT_FOR_THREADS = 0x40000000  # __WALL
SYSCALL_STOP = signal.SIGTRAP | 0x80
SYSCALL_INFO = struct.Struct("B23xQ6Q")  # entry or exit, the number, the arguments
SYSCALL_ENTRY = 1
FS_IOC_FIEMAP = 0xC020660B

_libc = ctypes.CDLL(None, use_errno=True)


def _ptrace(request: int, thread: int, address: int = 0, data: int = 0) -> None:
    if _libc.ptrace(request, thread, ctypes.c_void_p(address), ctypes.c_void_p(data)) < 0:
        raise OSError(ctypes.get_errno(), f"ptrace request {request:#x} for thread {thread}")


class _TracedThread:
    def __init__(self, thread: int) -> None:
        self._thread, self._in_fiemap, self._stopped = thread, False, False
        _ptrace(PTRACE_SEIZE, thread, data=PTRACE_O_TRACESYSGOOD)
        self.stop()
        self._go_on()

    def has_left_fiemap(self) -> bool:
        """If so, it stays stopped. If not, it goes on to the next system call."""
        while (event := os.waitpid(self._thread, WAIT_FOR_THREADS | os.WNOHANG))[0]:
            self._stopped = True
            if os.WSTOPSIG(event[1]) == SYSCALL_STOP:
                if self._in_fiemap:
                    return True
                self._in_fiemap = self._is_entering_fiemap()
            self._go_on()
        return False

    def detach(self) -> None:
        if not self._stopped:
            self.stop()
        _ptrace(PTRACE_DETACH, self._thread)

    def reap(self) -> None:
        """Of a process that was killed, which cannot end before that."""
        os.waitpid(self._thread, WAIT_FOR_THREADS)

    def _is_entering_fiemap(self) -> bool:
        info = ctypes.create_string_buffer(SYSCALL_INFO.size)
        _ptrace(PTRACE_GET_SYSCALL_INFO, self._thread, len(info), ctypes.addressof(info))
        stage, _number, _fd, command, *_ = SYSCALL_INFO.unpack(info)
        return (stage, command & 0xFFFFFFFF) == (SYSCALL_ENTRY, FS_IOC_FIEMAP)

    def stop(self) -> None:
        _ptrace(PTRACE_INTERRUPT, self._thread)
        os.waitpid(self._thread, WAIT_FOR_THREADS)
        self._stopped = True

    def _go_on(self) -> None:
        _ptrace(PTRACE_SYSCALL, self._thread)
        self._stopped = False


def _threads_named(mount: Mount, name: str) -> list[int]:
    threads = []
    for task in Path(f"/proc/{mount.pids[0]}/task").iterdir():
        with contextlib.suppress(OSError):  # a worker may end at any time
            if (task / "comm").read_text() == f"{name}\n":
                threads.append(int(task.name))
    return threads


@contextlib.contextmanager
def drain_stopped(mount: Mount, write: Callable[[], object]) -> Iterator[None]:
    """Inside, the drain of `write` has found its page uncached and its block, and sent nothing.

    The mount needs a short max-age, so that the drain is one of the flusher's own.
    """
    threads: list[_TracedThread] = []
    try:
        threads.extend(map(_TracedThread, _threads_named(mount, "bass-drain")))
        write()
        wait_for(lambda: any(thread.has_left_fiemap() for thread in threads), "a drain's FIEMAP")
        yield
    finally:
        for thread in threads:
            thread.detach()


@contextlib.contextmanager
def windows_left_open(mount: Mount) -> Iterator[None]:
    """Inside, time closes no window of a ring. None may have been opened before."""
    (thread,) = map(_TracedThread, _threads_named(mount, "bass-rings"))
    thread.stop()
    try:
        yield
    finally:
        try:
            thread.detach()
        except ProcessLookupError:
            thread.reap()
