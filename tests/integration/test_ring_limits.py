"""Rings through old kernels, freezes, restarts and a full disk (safety rule 15)."""

import os
import signal
import struct
import sys
import threading
import time

import pytest

from tests.lab import MIB, run, tool, wait_for
from tests.lab.absorbing import KEEP
from tests.lab.background import GRACE
from tests.lab.breakpoint import windows_left_open
from tests.lab.ring_files import (
    AT,
    NAMES,
    NEW,
    OLD,
    filled_disk,
    filled_image,
    reason,
    ring_file,
    write_many,
)
from tests.lab.system import PAGE

lower = pytest.fixture(filled_disk, name="lower")


def test_rule_15_without_cachestat_another_reader_prevents_a_ring(rig, lower):
    """mincore() does not see a page that such a thread has yet to mark as read."""

    def read_in_thread(fd):
        thread = threading.Thread(target=os.pread, args=[fd, 2 * PAGE, 0])
        thread.start()
        thread.join()

    old_kernel = (tool("without"), "cachestat")
    with rig.mount(lower, "absorb=always") as mount, windows_left_open(mount):
        for name, wrapper in zip(NAMES, (old_kernel, ()), strict=False):
            with ring_file(rig, mount, name, wrapper=wrapper) as file:
                file.program(os.pread, file.fd, 2 * PAGE, 0)
                file.commit(NEW, AT)
                file.program(read_in_thread, file.fd)
                assert any(file.write(NEW, AT) for _ in range(3)) == (not wrapper)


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
