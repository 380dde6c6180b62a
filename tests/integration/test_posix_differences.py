"""The known differences that FUSE imposes. Each is in docs/semantics.md."""

import fcntl
import os
import struct

from tests.posix import system
from tests.posix.stack import opened, stack_fixture, store
from tests.posix.system import PAGE, outcome

stack = stack_fixture()

FICLONE = 0x40049409
FS_IOC_FIEMAP = 0xC020660B
CONTENT = b"a" * PAGE + b"b" * PAGE


def test_calls_that_fuse_does_not_forward_are_refused_as_unsupported(stack):
    """Programs such as cp know this error, and fall back on reading and writing."""
    directory = stack.directory()
    path, other = store(directory / "file", CONTENT), store(directory / "other", b"")
    every_extent = struct.pack("QQ4I", 0, 1 << 40, 0, 0, 0, 0)
    with opened(path) as file, opened(other) as clone:
        results = [
            outcome(system.fallocate, file, system.INSERT_RANGE, 0, PAGE),
            outcome(system.fallocate, file, system.COLLAPSE_RANGE, 0, PAGE),
            outcome(fcntl.ioctl, file, FS_IOC_FIEMAP, every_extent),
        ]
        if stack.setup.fs == "xfs":
            results.append(outcome(fcntl.ioctl, clone, FICLONE, file))
    assert {result == "ENOTSUP" for result in results} == {not stack.setup.is_plain}
    assert path.read_bytes() == CONTENT


def test_a_descriptor_opened_to_append_in_passthrough_cannot_stop(stack):
    path = store(stack.directory() / "file", CONTENT)
    passes_through = (
        stack.setup.absorb == "never"
        and stack.bass.status()["features"]["passthrough"]["state"] == "on"
    )
    with opened(path, os.O_WRONLY | os.O_APPEND) as descriptor:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, 0)
        os.pwrite(descriptor, b"new", 0)
    assert path.read_bytes() == (CONTENT + b"new" if passes_through else b"new" + CONTENT[3:])
