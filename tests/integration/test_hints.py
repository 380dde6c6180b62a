"""What the eBPF hints save on the wire, and that a wrong one loses nothing."""

import contextlib
import mmap
import os
import random

import pytest

from tests.lab import MIB
from tests.lab.absorbing import kept_in_cache

PAGE = 4096
WRITES = 2000
HINTS_ALONE = ("diff=off", "compress=off")


@contextlib.contextmanager
def cached_file(rig, image, content, *options):
    """Yields the volume, the mount and a descriptor; then checks that `content` was stored."""
    volume = rig.volume(image)
    mount = rig.mount(volume, *HINTS_ALONE, *options)
    with mount, (mount.path / "file").open("w+b", buffering=0) as file:
        file.write(content)
        os.fsync(file)
        mount.flush()
        yield volume, mount, file.fileno()
    assert image.read_file("file") == content
    image.fsck()


def write(fd, content, offset, length):
    content[offset : offset + length] = data = random.randbytes(length)
    os.pwrite(fd, data, offset)


def bytes_per_small_write(rig, fs, *options):
    content = bytearray(random.randbytes(64 * MIB))
    with (
        cached_file(rig, rig.image(fs), content, *options) as (volume, mount, fd),
        kept_in_cache(mount, "file"),
    ):
        before = volume.network.traffic()
        for page in random.Random(1).sample(range(len(content) // PAGE), WRITES):
            write(fd, content, page * PAGE + random.randrange(PAGE - 100), 100)
        os.fsync(fd)
        return (volume.network.traffic() - before).total / WRITES, mount.stats()


@pytest.mark.parametrize("fs", ["ext4", "xfs"])
def test_cached_small_writes_send_little_more_than_their_bytes(rig, fs):
    each, stats = bytes_per_small_write(rig, fs)
    assert 100 < each <= 250, stats
    assert stats["hint_hits"] >= 0.99 * WRITES
    assert stats["hint_refusals"] == stats["absorbed_writes"] == 0


@pytest.mark.parametrize("fs", ["ext4", "xfs"])
def test_without_ebpf_they_send_whole_pages(rig, fs):
    each, stats = bytes_per_small_write(rig, fs, "bpf=off")
    assert each >= PAGE
    assert stats["hint_hits"] == 0


@pytest.mark.parametrize("fs", ["ext4", "xfs"])
def test_a_wrong_hint_costs_only_bytes(rig, fs):
    image, content = rig.image(fs), bytearray(random.randbytes(MIB))
    with cached_file(rig, image, content) as (_, mount, fd):
        # The page now differs from the stored block in a byte that no hint will name.
        with image.path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as lun:
            lun[lun.find(content[5 * PAGE + 3000 :][:32])] ^= 0xFF
        for page in range(4, 8):
            write(fd, content, page * PAGE, 100)
        os.fsync(fd)
        stats = mount.stats()
        assert stats["hint_refusals"] == 1

        write(fd, content, 5 * PAGE, 100)
        os.fsync(fd)
        assert mount.stats()["hint_hits"] > stats["hint_hits"]
        assert mount.status()["state"] == "ok"


def test_journalled_data_gets_no_hints(rig):
    content = bytearray(random.randbytes(MIB))
    with cached_file(rig, rig.image(), content, "fs-options=data=journal") as (_, mount, fd):
        for page in range(50):
            write(fd, content, page * PAGE, 100)
        mount.flush()
        assert mount.stats()["hint_hits"] == mount.stats()["hint_refusals"] == 0
