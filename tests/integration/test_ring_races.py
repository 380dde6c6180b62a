"""A grant that races with a request which would have revoked it (safety rule 15)."""

import contextlib
import os
import threading
import time

import pytest

from tests.lab import tool, wait_for
from tests.lab.absorbing import KEEP
from tests.lab.breakpoint import windows_left_open, worker_stopped
from tests.lab.files import opened
from tests.lab.ring_files import AT, NAMES, NEW, OLD, RingFile, filled_image, ring_file
from tests.lab.ring_program import Program, raw
from tests.lab.system import PAGE

PIDFD_GETFD = 438


@pytest.fixture
def mount(rig):
    """Of a volume, where the kernel keeps its pages although the file's times change."""
    volume = rig.volume(filled_image(rig))
    with rig.mount(volume, KEEP, "absorb=always") as mount, windows_left_open(mount):
        yield mount


def test_rule_15_a_read_that_is_under_way_prevents_a_grant(rig, mount):
    """
    readahead: revokes nothing, reads the old bytes ................. caches them
    program:                                          gets a grant               writes by ring

    Without cachestat, the library cannot see a page that has yet to be filled.
    """
    start, length = AT - AT % PAGE, 2 * PAGE  # too long for the library, so the cache answers
    with ring_file(rig, mount, wrapper=(tool("without"), "cachestat")) as file:

        def read_ahead():
            file.program.start(os.posix_fadvise, file.fd, start, length, os.POSIX_FADV_WILLNEED)

        with worker_stopped(mount, "pread64", read_ahead):
            assert file.program.answer() is None
            file.write(NEW, 0)
        wait_for(lambda: file.write(NEW, 0), "a ring")
        file.commit(NEW, AT)
        assert file.program(os.pread, file.fd, length, start) == file.content[start:][:length]


def test_rule_15_an_open_that_overtakes_a_grant_prevents_it(rig, mount):
    """
    grant: finds only one open ................................. is made
    other:                       opens to append, revokes nothing

    A program with threads knows its descriptor by the inode alone, and would mix the two opens up.
    """

    def replace_descriptor(fd, owner, theirs):
        os.dup(fd)  # the last close would end the grant
        return raw.dup2(raw.syscall(PIDFD_GETFD, os.pidfd_open(owner), theirs, 0), fd)

    program = Program(rig)
    program(lambda: threading.Thread(target=time.sleep, args=[600]).start())
    file = RingFile(program, mount.path / NAMES[0], OLD)

    def ask_for_grant():
        program.start(os.pwrite, file.fd, NEW, 0)

    with contextlib.ExitStack() as stack:
        stack.callback(program.end)
        # bassd makes a memfd to compare the program's with, just before it grants.
        with worker_stopped(mount, "memfd_create", ask_for_grant):
            appender = stack.enter_context(opened(file.path, os.O_WRONLY | os.O_APPEND))
        assert program.answer() == len(NEW)
        assert program(replace_descriptor, file.fd, os.getpid(), appender) == file.fd
        assert program(os.pwrite, file.fd, b"appended", AT) == len(b"appended")
        assert file.path.read_bytes() == NEW + OLD[len(NEW) :] + b"appended"
