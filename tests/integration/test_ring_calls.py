"""The library's own reads and syncs."""

import contextlib
import errno
import mmap
import os
import sys
import threading
import time

import pytest

from tests.lab import run, wait_for
from tests.lab.absorbing import KEEP, open_files
from tests.lab.background import GRACE
from tests.lab.breakpoint import windows_left_open
from tests.lab.image import loop_device, mounted
from tests.lab.ring_files import (
    AT,
    NAMES,
    NEW,
    OLD,
    RingFile,
    filled_disk,
    filled_image,
    ring_file,
)
from tests.lab.ring_program import Program
from tests.lab.store import VolatileStore
from tests.lab.system import PAGE

lower = pytest.fixture(filled_disk, name="lower")


def test_rule_15_a_sync_by_call_reports_a_lost_store(rig, lower):
    mount = rig.mount(lower, KEEP, "absorb=never", without="passthrough")
    with ring_file(rig, mount) as file:
        assert [file.program(os.fsync, file.fd) for _ in range(2)] == [None, None]
        file.program(lambda fd: setattr(sys, "kept", mmap.mmap(fd, 0)), file.fd)
        file.program(lambda: sys.kept.write(b"lost"))
        run("chattr", "+i", lower / NAMES[0])
        assert file.program(os.fsync, file.fd) == "EPERM"


def test_a_read_of_what_was_just_written_does_not_wait_for_the_network(rig):
    """The first write of each, with no ring yet, and with a library that is not eager."""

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


@pytest.mark.slow
def test_rule_15_syncs_side_by_side_each_hear_of_a_failed_write(rig):
    """The lower descriptor tells only the first. The second must not end before that is noted."""

    def count_successes(path, rounds):
        files, successes = [os.open(path, os.O_RDWR) for _ in range(2)], []

        def sync(file):
            with contextlib.suppress(OSError):
                successes.append(os.fdatasync(file))

        for _ in range(rounds):
            counted = len(successes)
            for file in 2 * files:  # hears all that is old
                sync(file)
            del successes[counted:]
            for number, file in enumerate(files):
                os.pwrite(file, b"DOOMED.." * (PAGE // 8), number * PAGE)
            threads = [threading.Thread(target=sync, args=[file]) for file in files]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        return len(successes)

    disk = VolatileStore(rig, filled_image(rig, mkfs=["-b4096"]))
    with loop_device(disk.path) as device, mounted(device, rig.directory("disk")) as lower:
        mount, program = rig.mount(lower, "absorb=always"), Program(rig)
        disk.fail("w", errno.EIO, b"DOOMED")
        successes = program(count_successes, str(mount.path / NAMES[0]), 1000)
        disk.release()
        program.end()
        rig.bassctl("umount", "--force", mount.path, check=False)
    assert successes == 0
