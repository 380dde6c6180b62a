"""A write goes to the file that its descriptor means now, however it was closed (rule 15)."""

import contextlib
import ctypes
import fcntl
import mmap
import os
import signal
import struct
import sys
import threading
import time
from pathlib import Path

import pytest

from tests.lab import MIB, run, tool, wait_for
from tests.lab.absorbing import KEEP
from tests.lab.breakpoint import windows_left_open
from tests.lab.files import store
from tests.lab.processes import wait_for_exit
from tests.lab.ring import under_ring
from tests.lab.ring_files import (
    AT,
    NAMES,
    NEW,
    OLD,
    RingFile,
    filled_disk,
    filled_image,
    reason,
    ring_file,
)
from tests.lab.ring_program import Program, libc, raw
from tests.lab.system import PAGE

IO_URING_SETUP, IO_URING_ENTER, CLONE3 = 425, 426, 435
IO_URING_CLOSE = 19
CLONE_FILES = 0x400
SIGCHLD = int(signal.SIGCHLD)

lower = pytest.fixture(filled_disk, name="lower")


@contextlib.contextmanager
def stopped(pid):
    def is_stopped():
        states = (task / "stat" for task in Path(f"/proc/{pid}/task").iterdir())
        return all(state.read_text().rpartition(") ")[2][0] in "Tt" for state in states)

    os.kill(pid, signal.SIGSTOP)
    try:
        wait_for(is_stopped, "bassd to stop")
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def set_up_io_uring(through_library):
    parameters = ctypes.create_string_buffer(120)
    ring = (libc if through_library else raw).syscall(IO_URING_SETUP, 1, parameters)
    sys.io_uring = ring, *struct.unpack_from("I", parameters, 44)


def close_by_io_uring(fd):
    ring, tail_at = sys.io_uring
    for length, offset, at, data in [
        (64, 0x10000000, 0, struct.pack("Bxxxi", IO_URING_CLOSE, fd)),
        (PAGE, 0, tail_at, struct.pack("I", 1)),
    ]:
        with mmap.mmap(ring, length, offset=offset) as memory:
            memory[at : at + len(data)] = data
    raw.syscall(IO_URING_ENTER, ring, 1, 0, 0, None, None)


def close_by_clone(fd):
    stack = ctypes.create_string_buffer(MIB)
    libc.clone(raw.close, ctypes.byref(stack, MIB), CLONE_FILES | SIGCHLD, fd)


def close_by_clone3(fd):
    arguments = struct.pack("8Q", CLONE_FILES, 0, 0, 0, SIGCHLD, 0, 0, 0)
    if libc.syscall(CLONE3, arguments, ctypes.c_long(len(arguments))) == 0:
        os._exit(raw.close(fd))


def reuse_when_free(fd, path):
    while raw.fcntl(fd, fcntl.F_GETFD) >= 0:
        time.sleep(0.001)
    return os.open(path, os.O_RDWR) == fd and os.pwrite(fd, b"other", 0)


CLOSERS = {
    "thread": lambda fd: threading.Thread(target=raw.close, args=[fd]).start(),
    "clone": close_by_clone,
    "clone3": close_by_clone3,
    "io_uring": close_by_io_uring,
    "liburing": close_by_io_uring,
    "own-io_uring": close_by_io_uring,
}


@pytest.mark.parametrize("closer", CLOSERS)
def test_rule_15_a_close_that_is_under_way_misdirects_no_write(rig, lower, closer):
    """The number is free at once. The FLUSH waits here, for a bassd that is stopped.

    At the open, the program has one task. liburing makes its calls past libc, as `raw` does.
    """
    other = store(rig.path / "other", b"")
    wrapper = ("env", "LD_PRELOAD=liburing.so.2") if closer == "liburing" else ()
    with (
        rig.mount(lower, "absorb=always") as mount,
        windows_left_open(mount),
        ring_file(rig, mount, wrapper=wrapper) as file,
    ):
        file.commit(NEW, AT)
        if CLOSERS[closer] is close_by_io_uring:
            file.program(set_up_io_uring, closer == "io_uring")
        if closer == "own-io_uring":
            file.path.stat()  # closes the window
            file.write(NEW, AT)
        with stopped(mount.pids[0]):
            file.program(CLOSERS[closer], file.fd)
            assert file.program(reuse_when_free, file.fd, str(other)) == 5
    assert other.read_bytes() == b"other"
    assert (lower / NAMES[0]).read_bytes() == file.content


@pytest.mark.parametrize("case", ["swap", "redirect", "clone"])
def test_rule_15_a_dup2_during_a_grant_harms_neither_file(rig, lower, case):
    """The program checks both."""
    with rig.mount(lower, "absorb=always") as mount:
        other = mount.path / NAMES[1] if case == "swap" else store(rig.path / "other", OLD)
        run(*under_ring(rig, eager=True), tool("ring_swaps"), case, mount.path / NAMES[0], other)
        assert mount.stats()["ring_grants"] > 0


def test_a_program_whose_filter_kills_for_io_uring_gets_a_ring(rig, lower):
    with (
        rig.mount(lower, "absorb=always") as mount,
        windows_left_open(mount),
        ring_file(rig, mount, wrapper=(tool("without"), "io_uring")) as file,
    ):
        file.commit(NEW, AT)


def replace_and_write(fd, path):
    raw.dup2(os.open(path, os.O_RDWR), fd)
    return os.pwrite(fd, b"other", 0)


def test_rule_15_a_killed_bassd_leaves_no_window_open(rig, lower):
    """Nobody is left to hear of the close."""
    other, mount = store(rig.path / "other", b""), rig.mount(lower, "absorb=always")
    with ring_file(rig, mount) as first, ring_file(rig, mount, NAMES[1]) as second:
        with windows_left_open(mount):
            first.commit(NEW, AT)
            second.commit(NEW, AT)
            os.kill(mount.pids[0], signal.SIGKILL)
        assert wait_for_exit(mount.pids[0], 30)
        assert first.program(os.pwrite, first.fd, NEW, AT) == "ENOTCONN"
        assert second.program(replace_and_write, second.fd, str(other)) == 5
    assert other.read_bytes() == b"other"
    mount.umount(force=True)


def test_rule_15_a_close_that_the_kernel_does_not_report_misdirects_no_write(rig):
    """It sends no FLUSH while it has an error of writeback to report."""
    other, lower = store(rig.path / "other", b""), rig.disk(filled_image(rig, size=96 * MIB))
    os.truncate(lower / NAMES[0], 2 * len(OLD))
    mount = rig.mount(lower, KEEP, "absorb=always")

    def store_to_a_hole(fd):
        raw.mmap.restype = ctypes.c_void_p
        address = raw.mmap(None, PAGE, mmap.PROT_WRITE, mmap.MAP_SHARED, fd, len(OLD))
        ctypes.memset(address, 1, 1)
        raw.munmap(ctypes.c_void_p(address), PAGE)

    with windows_left_open(mount), ring_file(rig, mount) as file:
        file.program(os.dup, file.fd)
        run("dd", "if=/dev/zero", f"of={lower}/filler", "bs=4K", check=False)
        wait_for(lambda: not file.write(NEW, 0) and "space" in reason(rig, mount), "a full disk")
        file.program(store_to_a_hole, file.fd)
        wait_for(lambda: mount.stats()["drain_errors"], "the store to be lost")
        (lower / "filler").unlink()
        wait_for(lambda: file.write(NEW, AT), "a ring")
        assert file.program(replace_and_write, file.fd, str(other)) == 5
    assert other.read_bytes() == b"other"


@pytest.mark.parametrize("oddity", [None, "mappings", "io_uring", "thread"])
def test_only_a_plain_program_has_its_closes_reported(rig, lower, oddity):
    """bassd reads only so much of a list of mappings."""
    oddities = {
        "mappings": lambda: setattr(sys, "kept", [mmap.mmap(-1, PAGE) for _ in range(5000)]),
        "io_uring": lambda: setattr(
            sys,
            "kept",
            mmap.mmap(raw.syscall(IO_URING_SETUP, 1, ctypes.create_string_buffer(120)), 64),
        ),
        "thread": lambda: threading.Thread(target=time.sleep, args=[600]).start(),
    }
    with rig.mount(lower, "absorb=always") as mount, windows_left_open(mount):
        program = Program(rig)
        assert program(oddities.get(oddity, os.sched_yield)) is None
        file = RingFile(program, mount.path / NAMES[0], OLD)
        file.commit(NEW, AT)
        program(lambda fd: os.close(os.dup(fd)), file.fd)
        assert file.write(NEW, AT) == bool(oddity)
        program.end()
