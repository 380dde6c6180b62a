"""Rings at their limits: bad programs, full disks, freezes and restarts (safety rule 15)."""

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

import pytest

from tests.lab import KIB, MIB, run, wait_for
from tests.lab.absorbing import KEEP, open_files
from tests.lab.background import GRACE
from tests.lab.breakpoint import windows_left_open
from tests.lab.contents import noise
from tests.lab.files import opened, store
from tests.lab.ring_program import WINDOW_IS_OPEN, Program, RingFile, raw
from tests.lab.system import PAGE

OLD = noise(64 * PAGE)
AT = 5 * PAGE + 100
NEW = b"in the ring"
NAMES = [f"file{number}" for number in range(10)]

# As in common/ring.h.
RING_BYTES, ENTRIES_AT = 64 * KIB, 64
CALL = struct.Struct("QQQIIiIII")
CALL_MAGIC = 0x6261737372696E01
GRANT, READ = 1, 3
DECLINED, DONE = 0, 1
SEALS = fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW


def filled_image(rig, **options):
    image = rig.image(**options)
    image.write_files(dict.fromkeys(NAMES, OLD))
    return image


@pytest.fixture
def lower(rig):
    return rig.disk(filled_image(rig))


@contextlib.contextmanager
def ring_file(rig, mount, name=NAMES[0], **options):
    program = Program(rig, **options)
    try:
        yield RingFile(program, mount.path / name, OLD)
    finally:
        program.end()


def write_many(file, count, seed=1):
    """Overwrites of 50 bytes, one after another as fast as the program can."""
    writes = [(noise(50, seed + n), n * 997 % (len(OLD) - 50)) for n in range(count)]
    for data, offset in writes:
        file.expect(data, offset)
    file.program.start(lambda fd: sum(os.pwrite(fd, *write) for write in writes), file.fd)


def reason(rig, mount, name=NAMES[0]):
    return open_files(rig, mount)[name]["ring_reason"]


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
        assert mount.stats()["damaged_rings"] == len(DAMAGE)
    assert (lower / NAMES[-1]).read_bytes() == bystander.content
    assert (lower / NAMES[0]).read_bytes() == file.content


def call(descriptor, operation, memory_fd=-1, grant=0, length=0):
    """Returns the answer, the grant and the data."""
    message = bytearray(CALL.pack(CALL_MAGIC, grant, 0, length, 0, memory_fd, 0, 0, 0))
    message += bytes(length)
    fcntl.ioctl(descriptor, 3 << 30 | len(message) << 16 | 0xBA << 8 | operation, message)
    fields = CALL.unpack_from(message)
    return fields[4], fields[1], bytes(message[CALL.size :])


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
        memfd(seals=fcntl.F_SEAL_GROW),
        memfd(seals=fcntl.F_SEAL_SHRINK),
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


def test_rule_15_a_close_that_is_under_way_misdirects_no_write(rig, lower):
    """The number is free at once. The FLUSH waits here, for a bassd that is stopped."""
    other = store(rig.path / "other", b"")

    def reuse_during_close(fd, path):
        threading.Thread(target=raw.close, args=[fd]).start()
        while raw.fcntl(fd, fcntl.F_GETFD) >= 0:
            time.sleep(0.001)
        return os.open(path, os.O_RDWR) == fd and os.pwrite(fd, b"other", 0)

    with (
        rig.mount(lower, "absorb=always") as mount,
        windows_left_open(mount),
        ring_file(rig, mount) as file,
    ):
        file.commit(NEW, AT)
        os.kill(mount.pids[0], signal.SIGSTOP)
        try:
            assert file.program(reuse_during_close, file.fd, str(other)) == 5
        finally:
            os.kill(mount.pids[0], signal.SIGCONT)
    assert other.read_bytes() == b"other"
    assert (lower / NAMES[0]).read_bytes() == file.content


def test_rule_15_an_idle_ring_is_emptied_in_time(rig, lower):
    with rig.mount(lower, "max-age=0.1", "absorb=always") as mount, ring_file(rig, mount) as file:
        write_many(file, 20)
        file.program.answer()
        wait_for(lambda: (lower / NAMES[0]).read_bytes() == file.content, "the drain", timeout=10)
        assert mount.stats()["ring_writes"] > 0


def test_rule_15_a_freeze_has_the_ring_and_stops_it(rig):
    image = filled_image(rig)
    with rig.mount(rig.volume(image), KEEP) as mount, ring_file(rig, mount) as file:
        write_many(file, 300)
        assert file.program.answer() == 50 * 300
        rig.bassctl("freeze", mount.path)
        frozen = image.copy(rig.path / "frozen.img")
        assert frozen.read_file(NAMES[0]) == file.content
        assert mount.stats()["ring_writes"] > 0

        write_many(file, 1, seed=1000)
        assert not file.program.has_answered(GRACE)
        rig.bassctl("thaw", mount.path)
        assert file.program.answer() == 50
    assert image.read_file(NAMES[0]) == file.content


def test_rule_15_a_restart_takes_the_ring_along_and_gives_a_new_one(rig):
    image = filled_image(rig)

    def write_until_told(fd):
        """Returns how many it has written. Each has a place of its own, until they wrap."""
        signal.signal(signal.SIGUSR1, lambda *_: setattr(sys, "told", True))
        count = 0
        while not hasattr(sys, "told"):
            os.pwrite(fd, struct.pack("Q", count), 8 * count % len(OLD))
            count += 1
            time.sleep(0.0002)
        return count

    with rig.mount(rig.volume(image), KEEP) as mount, ring_file(rig, mount, eager=False) as file:
        file.program.start(write_until_told, file.fd)
        for _ in range(3):
            goal = mount.stats()["ring_writes"] + 100
            wait_for(lambda goal=goal: mount.stats()["ring_writes"] > goal, "writes by ring")
            mount.restart()
        os.kill(file.program.pid, signal.SIGUSR1)
        for count in range(file.program.answer()):
            file.expect(struct.pack("Q", count), 8 * count % len(OLD))
    assert image.read_file(NAMES[0]) == file.content


def test_rule_15_a_full_disk_refuses_the_write_and_loses_none(rig):
    lower = rig.disk(filled_image(rig, size=96 * MIB, mkfs=["-m0"]))
    with rig.mount(lower, KEEP, "absorb=always") as mount:
        with windows_left_open(mount), ring_file(rig, mount) as file:
            file.path.open("r+b").truncate(64 * MIB)
            wait_for(lambda: file.write(NEW, 0), "a ring")
            file.commit(NEW, 32 * MIB)
            run("fallocate", "-l", "1G", mount.path / "filler", check=False)
            run("dd", "if=/dev/zero", f"of={mount.path}/rest", "bs=4K", check=False)

            def fill_holes(fd):
                return [os.pwrite(fd, NEW, at) for at in range(MIB, 31 * MIB, PAGE)]

            assert file.program(fill_holes, file.fd) == "ENOSPC"
            assert not any(file.write(NEW, 0) for _ in range(3))
            assert "space is short" in reason(rig, mount)
            assert file.program(os.fsync, file.fd) is None
        assert mount.stats()["drain_errors"] == 0
    assert (lower / NAMES[0]).read_bytes()[32 * MIB :].startswith(NEW)


def test_rule_15_a_file_that_is_made_synchronous_gets_each_write_at_once(rig, lower):
    with (
        rig.mount(lower, KEEP, "absorb=always") as mount,
        windows_left_open(mount),
        ring_file(rig, mount) as file,
    ):
        file.commit(NEW, AT)
        run("chattr", "+S", file.path)
        wait_for(lambda: not file.write(NEW, 0) and "at once" in reason(rig, mount), "a grant")
        assert not file.write(b"durable", 1)
        assert (lower / NAMES[0]).read_bytes() == file.content


def test_rule_15_an_open_around_the_overlay_waits_for_the_ring(rig):
    image, name = rig.image(), "inside/file"
    image.write_files({name: OLD})
    mount = rig.mount(rig.volume(image), KEEP, "overlay=inside")
    around = rig.directory("around")
    run("mount", "--bind", "--make-private", mount.path, around)
    try:
        with ring_file(rig, mount, name) as file:
            for seed in range(0, 900, 300):
                write_many(file, 300, seed)
                file.program.answer()
                assert (around / name).read_bytes() == file.content
            assert mount.stats()["ring_writes"] > 0
    finally:
        run("umount", around)


def test_a_read_of_what_was_just_written_does_not_wait_for_the_network(rig):
    """The first write of each, with no ring yet, and with the library's usual habits."""

    def write_and_read(fd, other):
        found = []
        for offset in range(AT, AT + 40 * PAGE, PAGE):
            os.pwrite(fd, NEW, offset)
            found.append(os.pread(fd, len(NEW) - 1, offset + 1))
        os.lseek(other, AT, os.SEEK_SET)
        os.write(other, NEW)
        os.lseek(other, AT + 1, os.SEEK_SET)
        return {*found, os.read(other, len(NEW) - 1)}

    volume = rig.volume(filled_image(rig))
    with rig.mount(volume, KEEP) as mount, ring_file(rig, mount, eager=False) as file:
        other = RingFile(file.program, mount.path / NAMES[1], OLD)
        with volume.network.stalled():
            assert file.program(write_and_read, file.fd, other.fd) == {NEW[1:]}
            file.program.start(os.pread, file.fd, len(NEW) + 1, AT)
            assert not file.program.has_answered(GRACE)
        assert file.program.answer() == NEW + OLD[AT + len(NEW) :][:1]


def test_syncs_of_one_file_hold_up_no_write_and_share_a_flush(rig):
    def commit_side_by_side(fd):
        def commit():
            os.write(fd, NEW)
            os.fdatasync(fd)

        sys.threads = [threading.Thread(target=commit) for _ in range(16)]
        for thread in sys.threads:
            thread.start()

    volume = rig.volume()
    with rig.mount(volume, "absorb=always") as mount:  # ext4 holds up appends during a commit
        program = Program(rig, eager=False)
        log = RingFile(program, mount.path / "log", b"", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        assert program(lambda fd: [os.write(fd, NEW), os.fsync(fd)], log.fd) == [len(NEW), None]
        with volume.network.stalled():
            program(commit_side_by_side, log.fd)
            wait_for(lambda: log.path.stat().st_size == 17 * len(NEW), "all of the appends")
            time.sleep(GRACE)
            assert program(lambda: all(thread.is_alive() for thread in sys.threads))
        program(lambda: [thread.join() for thread in sys.threads])
        assert mount.stats()["shared_syncs"] >= 8
        assert volume.image.copy(rig.path / "crashed.img").read_file("log") == 17 * NEW
        program.end()


def test_rule_15_a_sync_by_call_reports_a_lost_write_once(rig, lower):
    mount = rig.mount(lower, KEEP, "absorb=always")
    with windows_left_open(mount), ring_file(rig, mount) as file:
        assert [file.program(os.fsync, file.fd) for _ in range(2)] == [None, None]
        file.commit(NEW, AT)
        run("chattr", "+i", lower / NAMES[0])
        assert file.program(os.fsync, file.fd) == "EPERM"
        run("chattr", "-i", lower / NAMES[0])
        assert file.program(os.fsync, file.fd) is None
        assert file.program(os.pread, file.fd, PAGE, AT) == OLD[AT : AT + PAGE]
    wait_for(lambda: not open_files(rig, mount), "the close")
    assert rig.bassctl("umount", mount.path, check=False).returncode != 0
