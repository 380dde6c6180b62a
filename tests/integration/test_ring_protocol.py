"""Programs that break the protocol of the ring, or want too much (safety rule 15)."""

import contextlib
import ctypes
import fcntl
import mmap
import os
import struct

import pytest

from tests.lab import KIB, run, wait_for
from tests.lab.absorbing import KEEP, open_files
from tests.lab.breakpoint import windows_left_open
from tests.lab.contents import noise
from tests.lab.files import opened, store
from tests.lab.ring_files import (
    AT,
    NAMES,
    NEW,
    OLD,
    filled_disk,
    reason,
    ring_file,
)
from tests.lab.ring_program import WINDOW_IS_OPEN, Program
from tests.lab.system import PAGE, outcome

# As in common/ring.h.
RING_BYTES, ENTRIES_AT = 64 * KIB, 64
CALL = struct.Struct("QQQQIIQiII4x")
CALL_MAGIC = 0x6261737372696E02
GRANT, READ, SYNC = 1, 3, 4
DECLINED, DONE = 0, 1
SEALS = fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL


lower = pytest.fixture(filled_disk, name="lower")


DAMAGE = {
    "end": (0, struct.pack("Q", WINDOW_IS_OPEN | 2 * RING_BYTES)),
    "offset": (ENTRIES_AT, struct.pack("Q", len(OLD) - 1)),
    "length": (ENTRIES_AT + 8, struct.pack("Q", 2**63)),
    "everything": (0, noise(RING_BYTES)),
}


def test_rule_15_a_program_that_scribbles_on_its_ring_harms_only_its_file(rig, lower):
    with rig.mount(lower, KEEP, "absorb=always") as mount:
        with windows_left_open(mount), ring_file(rig, mount, NAMES[-1]) as bystander:
            for name, (offset, data) in zip(NAMES, DAMAGE.values(), strict=False):
                bystander.commit(name.encode(), offset % PAGE)
                with ring_file(rig, mount, name) as file:
                    file.commit(NEW, AT)
                    (address,) = file.program.ring_addresses()
                    file.program(lambda *to: ctypes.memmove(*to), address + offset, data, len(data))
                    assert file.program(os.fsync, file.fd) == "EIO"
                    assert reason(rig, mount, name) == "the program has damaged it"
                    assert file.path.stat().st_size == len(OLD)
                    file.commit(NEW, AT)
                    assert file.program(os.fsync, file.fd) is None
            mount.flush()
            with ring_file(rig, mount, NAMES[-2]) as careless:
                careless.commit(NEW, AT)
                careless.program(
                    lambda at: ctypes.memset(at, 255, 4), *careless.program.ring_addresses()
                )
            wait_for(lambda: NAMES[-2] not in open_files(rig, mount), "the close")
            run("sync", careless.path)  # no error has kept the file in memory
        assert mount.stats()["damaged_rings"] == len(DAMAGE) + 1
    assert (lower / NAMES[-1]).read_bytes() == bystander.content
    assert (lower / NAMES[0]).read_bytes() == file.content


def call(descriptor, operation, memory_fd=-1, grant=0, length=0, meant=None):
    """Returns the answer, the grant and the data. `meant` is the file that the caller has seen."""
    file = os.stat(meant or descriptor)
    head = (CALL_MAGIC, file.st_dev, grant, 0, length, 0)
    message = bytearray(CALL.pack(*head, file.st_ino, memory_fd, 0, 0))
    message += bytes(length)
    fcntl.ioctl(descriptor, 3 << 30 | len(message) << 16 | 0xBA << 8 | operation, message)
    fields = CALL.unpack_from(message)
    return fields[5], fields[2], bytes(message[CALL.size :])


@contextlib.contextmanager
def memfd(size=RING_BYTES, seals=SEALS, owner=0):
    with open(os.memfd_create("ring", os.MFD_ALLOW_SEALING), "r+b") as memory:
        memory.truncate(size)
        fcntl.fcntl(memory, fcntl.F_ADD_SEALS, seals)
        os.fchown(memory.fileno(), owner, owner)
        yield memory.fileno()


def test_rule_15_only_sealed_memory_of_the_callers_own_is_taken(rig, lower):
    os.mkfifo(rig.path / "fifo")
    unfit = [
        memfd(seals=SEALS & ~fcntl.F_SEAL_SHRINK),
        memfd(seals=SEALS & ~fcntl.F_SEAL_GROW),
        memfd(seals=SEALS & ~fcntl.F_SEAL_SEAL),
        memfd(seals=SEALS | fcntl.F_SEAL_WRITE),
        memfd(size=PAGE),
        memfd(owner=1234),
        opened(store(rig.path / "plain", bytes(RING_BYTES))),
        opened(rig.path / "fifo", os.O_RDONLY | os.O_NONBLOCK),
        contextlib.nullcontext(9999),
    ]
    with rig.mount(lower, "absorb=always") as mount, opened(mount.path / NAMES[0]) as file:
        for memory in unfit:
            with memory as memory_fd:
                assert call(file, GRANT, memory_fd)[0] == DECLINED
            assert "no sealed memfd" in reason(rig, mount)
        with memfd() as memory_fd:
            assert call(file, GRANT, memory_fd)[0] == DONE
            os.pwrite(file, NEW, AT)
            with mmap.mmap(memory_fd, 0) as memory:
                memory.madvise(mmap.MADV_REMOVE)
            os.fsync(file)
        assert os.pread(file, len(NEW), AT) == NEW


def test_rule_15_a_grant_is_only_for_the_file_that_is_meant(rig, lower):
    with (
        rig.mount(lower, "absorb=always") as mount,
        opened(mount.path / NAMES[0]) as file,
        memfd() as memory,
    ):
        assert call(file, GRANT, memory, meant=mount.path / NAMES[1])[0] == DECLINED
        assert call(file, GRANT, memory)[0] == DONE


def test_rule_15_a_grant_allows_only_what_the_descriptor_does(rig, lower):
    with rig.mount(lower, "absorb=always") as mount, memfd() as memory:
        with opened(mount.path / NAMES[0], os.O_RDONLY) as reader:
            assert call(reader, GRANT, memory)[0] == DECLINED
        for name, flags in ((NAMES[1], os.O_WRONLY), (NAMES[2], os.O_RDWR)):
            with opened(mount.path / name, flags) as file, memfd() as own:
                answer, grant, _ = call(file, GRANT, own)
                assert answer == DONE
                assert call(file, READ, grant=grant + 1, length=9)[::2] == (DECLINED, bytes(9))
                expected = (DONE, OLD[:9]) if flags == os.O_RDWR else (DECLINED, bytes(9))
                assert call(file, READ, grant=grant, length=9)[::2] == expected


def test_rule_15_pages_that_a_program_has_not_dropped_go_with_its_close(rig, lower):
    with rig.mount(lower, "absorb=always", at=lower) as mount:
        with windows_left_open(mount), opened(mount.path / NAMES[0]) as file, memfd() as memory:
            assert os.pread(file, 3, 0) == OLD[:3]
            assert call(file, GRANT, memory)[0] == DONE
            os.pwrite(file, NEW, AT)
            os.pwrite(memory, struct.pack("QQ3s", 0, 3, b"new"), ENTRIES_AT)
            os.pwrite(memory, struct.pack("I", WINDOW_IS_OPEN | 64), 0)
        wait_for(lambda: not open_files(rig, mount), "the close")
        assert (mount.path / NAMES[0]).read_bytes()[:3] == b"new"


def test_rule_15_rings_take_a_bounded_share_of_memory(rig, lower):
    """Over a directory nearly all of 8 MiB is for held writes, and a quarter of that for rings."""
    names = [store(lower / f"small{number}", OLD[:PAGE]).name for number in range(48)]

    def write_to_each(paths):
        files = [os.open(path, os.O_RDWR) for path in paths]
        return [os.pwrite(file, NEW, 0) for file in files]

    with rig.mount(lower, "absorb=always", "memory=8M") as mount:
        programs = [Program(rig, user=uid) for uid in (1001, 1002, 1003)]
        for number, program in enumerate(programs):
            paths = [str(mount.path / name) for name in names[number::3]]
            assert program(write_to_each, paths) == [len(NEW)] * 16
        files = open_files(rig, mount)
        assert [len(program.ring_addresses()) for program in programs] == [15, 15, 1]
        assert "its user has as many" in files[names[-3]]["ring_reason"]
        assert "the mount has as many" in files[names[-1]]["ring_reason"]
        assert mount.stats()["ring_bytes"] == 31 * RING_BYTES
        for program in programs:
            program.end()
        wait_for(lambda: mount.stats()["ring_bytes"] == 0, "the rings' memory to be freed")


def test_rule_15_a_call_that_another_file_system_passes_on_is_refused(rig, lower):
    """Its own fsync must not be skipped."""
    with rig.mount(lower) as mount, opened(mount.path / NAMES[0]) as file:
        assert call(file, SYNC)[0] == DONE
        assert outcome(lambda: call(file, SYNC, meant=lower / NAMES[0])) == "ENOTTY"
