"""What the fault tests share."""

import contextlib
import fcntl
import json
import mmap
import os
import random
import struct
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait

import pytest

from tests.lab import KIB, MIB, Image, Mount, Rig, Target, wait_for
from tests.lab.host import mounts_under
from tests.lab.processes import wait_for_exit
from tests.lab.workload import OPTIONS, Workload

BLOCK = 4 * KIB
AT = MIB
# So large that it goes to the data LUN even where there is a mailbox.
LARGE = 256 * KIB
BLKDISCARD = 0x1277
PATIENCE = 60
# Time for a wrong step to show. On a slow machine a test can only miss it, never imagine it.
GRACE = 0.4

on_both_targets = pytest.mark.parametrize("mailbox", [True, False], ids=["mailbox", "stock"])


def small_image(rig: Rig, fs: str = "ext4", block_size: int = 512) -> Image:
    return rig.image(fs, 300 * MIB if fs == "xfs" else 32 * MIB, block_size)


def background(function: Callable, *arguments) -> Future:
    """Unlike an executor's, this thread is not waited for if the test fails."""
    future = Future()

    def call():
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return future


def still_waits(future: Future) -> bool:
    return not wait([future], GRACE).done


def feature(mount: Mount, name: str) -> str:
    return mount.status()["features"][name]["state"]


def wait_for_feature(mount: Mount, name: str, state: str) -> None:
    wait_for(lambda: feature(mount, name) == state, f"{name} to be {state}")


def remove_when_idle(target: Target, lun: int) -> None:
    """tgt lets go of a LUN only while it has no command."""
    removal = ("logicalunit", "delete", "--tid=1", "--lun", lun)
    wait_for(lambda: target.admin(*removal, check=False).returncode == 0, f"LUN {lun} to be idle")


def mount_for_workload(rig: Rig, source, *options: str) -> Mount:
    return rig.mount(source, *OPTIONS, *options)


def abandon(rig: Rig, mount: Mount) -> None:
    """A forced unmount of a live mount whose writes are lost: it works, and says so."""
    result = rig.bassctl("umount", "--force", mount.path, check=False)
    assert result.returncode == 1, result.stderr
    assert "durable" in result.stderr or "lost" in result.stderr, result.stderr
    assert mounts_under(mount.path) == []
    assert all(wait_for_exit(pid, PATIENCE) for pid in mount.pids)


def assert_every_path_was_taken(mount: Mount, mailbox: bool) -> None:
    stats = mount.stats()
    paths = ["patch_route_bytes", "cache_route_bytes", "diff_hits", "whole_blocks"]
    if mailbox:
        paths += ["batches", "compressed_batches", "zero_hits", "hint_hits", "copy_hits"]
    unused = [name for name in paths if stats[name] == 0]
    assert not unused, f"the workload never took {unused}"


class Load:
    """A workload that runs in the background until it is told to finish, or fails."""

    def __init__(self, workload: Workload, mount: Mount) -> None:
        self.steps = 0
        self._finishing = False
        self.outcome = background(self._run, workload, mount)

    def advance(self, steps: int) -> None:
        goal = self.steps + steps
        wait_for(lambda: self.steps >= goal or self.outcome.done(), "progress", PATIENCE)
        if self.outcome.done():
            self.outcome.result()

    def finish(self) -> None:
        self._finishing = True
        self.outcome.result(PATIENCE)

    def _run(self, workload: Workload, mount: Mount) -> None:
        while not self._finishing:
            workload.run(mount, 1)
            self.steps += 1


def marked(marker: bytes, length: int = BLOCK) -> bytes:
    """Incompressible bytes that the store can know by their start."""
    return marker + random.Random(marker).randbytes(length - len(marker))


def changed(block: bytes, at: int = 1000, marker: bytes = b"changed") -> bytes:
    return block[:at] + marker + block[at + len(marker) :]


def blank(rig: Rig) -> Image:
    return rig.image(None, 16 * MIB)


def store_directly(image: Image, offset: int, data: bytes) -> None:
    with image.path.open("r+b") as file:
        os.pwrite(file.fileno(), data, offset)


def stored(image: Image, offset: int, length: int = BLOCK) -> bytes:
    with image.path.open("rb") as file:
        return os.pread(file.fileno(), length, offset)


class Device:
    """An attached LUN: the volume with no file system or cache above it."""

    def __init__(self, rig: Rig, path: str, fd: int) -> None:
        self.path, self._rig, self._fd = path, rig, fd

    def write(self, offset: int, data: bytes) -> None:
        with mmap.mmap(-1, len(data)) as aligned:
            aligned.write(data)
            assert os.pwrite(self._fd, aligned, offset) == len(data)

    def read(self, offset: int, length: int = BLOCK) -> bytes:
        with mmap.mmap(-1, length) as aligned:
            assert os.preadv(self._fd, [aligned], offset) == length
            return aligned.read()

    def discard(self, offset: int, length: int) -> None:
        fcntl.ioctl(self._fd, BLKDISCARD, struct.pack("QQ", offset, length))

    def sync(self) -> None:
        os.fsync(self._fd)

    def pids(self) -> list[int]:
        return json.loads(self._rig.bassctl("status", self.path, "--json").stdout)["pids"]

    def stats(self) -> dict:
        return json.loads(self._rig.bassctl("stats", self.path, "--json").stdout)


@contextlib.contextmanager
def attached(rig: Rig, url: str, *options: str, detach: bool = True) -> Iterator[Device]:
    path = rig.bassctl("attach", url, "-o", ",".join(options) or "defaults").stdout.strip()
    with open(os.open(path, os.O_RDWR | os.O_DIRECT), "rb", buffering=0) as file:
        yield Device(rig, path, file.fileno())
    if detach:
        rig.bassctl("detach", path)


@contextlib.contextmanager
def in_use(rig: Rig, url: str, *options: str, detach: bool = True) -> Iterator[Device]:
    """Past the first write, which takes a way of its own to prove the mailbox."""
    with attached(rig, url, *options, detach=detach) as device:
        device.write(2 * AT, marked(b"first"))
        device.sync()
        yield device


def write_synced(mount: Mount, name: str, data: bytes, offset: int = 0) -> None:
    with open(os.open(mount.path / name, os.O_RDWR | os.O_CREAT), "r+b", buffering=0) as file:
        assert os.pwrite(file.fileno(), data, offset) == len(data)
        os.fsync(file.fileno())
