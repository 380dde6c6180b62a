"""Stops one thread of the overlay where it matters, as a debugger would, while the rest run on."""

import contextlib
import ctypes
import os
import signal
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from tests.lab import LabError, Mount
from tests.lab.background import PATIENCE

PTRACE_DETACH, PTRACE_SYSCALL, PTRACE_GETEVENTMSG = 17, 24, 0x4201
PTRACE_SEIZE, PTRACE_INTERRUPT, PTRACE_GET_SYSCALL_INFO = 0x4206, 0x4207, 0x420E
PTRACE_O_TRACESYSGOOD, PTRACE_O_TRACECLONE = 1, 8
WAIT_FOR_THREADS = 0x40000000  # __WALL
SYSCALL_STOP = signal.SIGTRAP | 0x80
CLONE_STOP = signal.SIGTRAP | 3 << 8  # PTRACE_EVENT_CLONE
SYSCALL_INFO = struct.Struct("B23xQ6Q")  # entry or exit, the number, the arguments
SYSCALL_ENTRY = 1
FS_IOC_FIEMAP = 0xC020660B
SYSCALL_NUMBERS = {
    "x86_64": {"pread64": 17, "memfd_create": 319},
    "aarch64": {"pread64": 67, "memfd_create": 279},
}

CallFilter = Callable[[int, list[int]], bool]
"""Takes a system call's number and arguments."""

_libc = ctypes.CDLL(None, use_errno=True)


def _ptrace(request: int, thread: int, address: int = 0, data: int = 0) -> None:
    if _libc.ptrace(request, thread, ctypes.c_void_p(address), ctypes.c_void_p(data)) < 0:
        raise OSError(ctypes.get_errno(), f"ptrace request {request:#x} for thread {thread}")


class _TracedThread:
    """It begins stopped. So does each thread that it starts, which then joins `traced`."""

    def __init__(self, thread: int, traced: dict[int, "_TracedThread"], seize: bool = True) -> None:
        self._thread, self._traced, self._in_call, self._stopped = thread, traced, False, False
        if seize:
            _ptrace(PTRACE_SEIZE, thread, data=PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACECLONE)
            _ptrace(PTRACE_INTERRUPT, thread)
        traced[thread] = self
        self._wait()

    def has_left(self, is_wanted: CallFilter) -> bool:
        """If so, it stays stopped. If not, it goes on to the next system call."""
        if not self._stopped and self._wait(os.WNOHANG) == SYSCALL_STOP:
            if self._in_call:
                return True
            self._in_call = self._is_entering(is_wanted)
        self.go_on()
        return False

    def go_on(self) -> None:
        if self._stopped:
            _ptrace(PTRACE_SYSCALL, self._thread)
            self._stopped = False

    def detach(self) -> None:
        del self._traced[self._thread]
        if not self._stopped:
            _ptrace(PTRACE_INTERRUPT, self._thread)
            self._wait()
        _ptrace(PTRACE_DETACH, self._thread)

    def reap(self) -> None:
        """Of a process that was killed, which cannot end before that."""
        os.waitpid(self._thread, WAIT_FOR_THREADS)

    def _is_entering(self, is_wanted: CallFilter) -> bool:
        info = ctypes.create_string_buffer(SYSCALL_INFO.size)
        _ptrace(PTRACE_GET_SYSCALL_INFO, self._thread, len(info), ctypes.addressof(info))
        stage, number, *arguments = SYSCALL_INFO.unpack(info)
        return stage == SYSCALL_ENTRY and is_wanted(number, arguments)

    def _wait(self, options: int = 0) -> int:
        """Returns the kind of stop, or 0 if it still runs."""
        thread, status = os.waitpid(self._thread, WAIT_FOR_THREADS | options)
        self._stopped = thread != 0
        if status >> 8 == CLONE_STOP:
            child = ctypes.c_ulong()
            _ptrace(PTRACE_GETEVENTMSG, self._thread, data=ctypes.addressof(child))
            _TracedThread(child.value, self._traced, seize=False)
        return status >> 8


def _threads_named(mount: Mount, name: str) -> list[int]:
    threads = []
    for task in Path(f"/proc/{mount.pids[0]}/task").iterdir():
        with contextlib.suppress(OSError):  # a worker may end at any time
            if (task / "comm").read_text() == f"{name}\n":
                threads.append(int(task.name))
    return threads


def _run_until(traced: dict[int, _TracedThread], is_wanted: CallFilter, what: str) -> _TracedThread:
    """Not wait_for(), whose growing pauses would come twice in every system call."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        for thread in list(traced.values()):
            if thread.has_left(is_wanted):
                return thread
        time.sleep(0.0002)
    raise LabError(f"waited {PATIENCE} s in vain for {what}")


@contextlib.contextmanager
def _stopped_after(
    mount: Mount, name: str, is_wanted: CallFilter, what: str, start: Callable[[], object]
) -> Iterator[None]:
    traced: dict[int, _TracedThread] = {}
    try:
        # Again, since one may have started another before it stopped.
        while untraced := set(_threads_named(mount, name)) - set(traced):
            _TracedThread(untraced.pop(), traced)
        for thread in traced.values():
            thread.go_on()  # it may have a lock that `start` needs
        start()
        stopped = _run_until(traced, is_wanted, what)
        while others := [thread for thread in traced.values() if thread is not stopped]:
            others[0].detach()
        yield
    finally:
        while traced:
            next(iter(traced.values())).detach()


def drain_stopped(mount: Mount, write: Callable[[], object]) -> AbstractContextManager[None]:
    """Inside, the drain of `write` has found its page uncached and its block, and sent nothing.

    The mount needs a short max-age, so that the drain is one of the flusher's own.
    """

    def is_fiemap(_number: int, arguments: list[int]) -> bool:
        return arguments[1] & 0xFFFFFFFF == FS_IOC_FIEMAP

    return _stopped_after(mount, "bass-drain", is_fiemap, "a drain's FIEMAP", write)


def worker_stopped(
    mount: Mount, call: str, start: Callable[[], object]
) -> AbstractContextManager[None]:
    """Inside, the first worker to make that system call has just returned from it.

    `start` causes the request. It must not wait for any, since no worker gets far meanwhile.
    """
    wanted = SYSCALL_NUMBERS[os.uname().machine][call]
    return _stopped_after(
        mount, "bass-overlay", lambda number, _: number == wanted, f"a worker's {call}", start
    )


@contextlib.contextmanager
def windows_left_open(mount: Mount) -> Iterator[None]:
    """Inside, time closes no window of a ring. None may have been opened before."""
    (closer,) = _threads_named(mount, "bass-rings")
    thread = _TracedThread(closer, {})
    try:
        yield
    finally:
        try:
            thread.detach()
        except ProcessLookupError:
            thread.reap()
