"""The cache in memory: what it serves, what it prefers, and that it stays current."""

import os

import pytest

from tests.lab import KIB, MIB
from tests.lab.contents import BLOCK, blank, changed, marked, noise
from tests.lab.device import AT, LARGE, attached, in_use
from tests.lab.image import NO_BACKGROUND_READS, mounted
from tests.lab.stack import on_both_targets


def fetched_by(source, work):
    before = source.stats()["fetched_bytes"]
    work()
    return source.stats()["fetched_bytes"] - before


def read_all(mount, names):
    return [(mount.path / name).read_bytes() for name in names]


def evict_pages(lower, names):
    """Below the overlay, where a file in passthrough has them."""
    for name in names:
        with (lower / name).open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@on_both_targets
@pytest.mark.parametrize("cache", ["on", "off"])
def test_what_was_read_or_written_is_not_fetched_again(rig, mailbox, cache):
    with in_use(rig, rig.volume(blank(rig), mailbox=mailbox).url, f"cache={cache}") as device:
        device.read(AT)
        device.write(AT + BLOCK, marked(b"written"))
        device.write(AT + 512, marked(b"a sector", 512))
        device.sync()
        expected = changed(bytes(BLOCK), 512, marked(b"a sector", 512)) + marked(b"written")
        before = device.stats()["fetched_bytes"]
        assert device.read(AT, 2 * BLOCK) == expected
        stats = device.stats()
        fetched, hit = stats["fetched_bytes"] - before, stats["classes"]["data"]["hit_bytes"]
        assert (fetched, hit >= 2 * BLOCK) == ((0, True) if cache == "on" else (2 * BLOCK, False))


def test_a_cached_block_is_read_while_the_target_is_silent(rig):
    volume = rig.volume(blank(rig))
    with in_use(rig, volume.url) as device:
        device.write(AT, marked(b"cache"))
        device.sync()
        with volume.network.stalled():
            device.write(AT, marked(b"a sector", 512))
            assert device.read(AT) == changed(marked(b"cache"), 0, marked(b"a sector", 512))


def test_streams_pass_by_even_side_by_side(rig):
    with attached(rig, rig.volume(rig.image(None, 64 * MIB)).url, "memory=8M") as device:
        for offset in range(0, 30 * MIB, LARGE):
            device.read(offset, LARGE)
            device.read(32 * MIB + offset, LARGE)
            if offset == 10 * MIB:
                device.read(31 * MIB)
        assert fetched_by(device, lambda: device.read(31 * MIB)) == 0


@pytest.mark.slow
@pytest.mark.parametrize("fs", ["ext4", "xfs"])
@pytest.mark.parametrize("option", ["overlay=on", "overlay=off", "bpf=off"])
def test_small_files_outlast_a_scan_unless_only_recency_is_known(rig, fs, option):
    small = {f"small-{number}": noise(8 * KIB, number) for number in range(100)}
    large = {f"large-{number}": noise(2 * MIB, number) for number in range(10)}
    image = rig.image(fs)
    image.write_files(large | small)
    options = ("memory=32M", "prefetch=off", option, *NO_BACKGROUND_READS[fs])
    with rig.mount(rig.volume(image), *options) as mount:
        with mounted(mount.status()["device"], rig.directory("lower")) as lower:
            # Each search for a file system has read parts of the device, of small files too.
            rig.bassctl("cache", "drop", mount.path)
            read_all(mount, small)
            read_all(mount, reversed(large))
            evict_pages(lower, small)
        before = mount.stats()["fetched_bytes"]
        assert read_all(mount, small) == list(small.values())
        stats = mount.stats()
    if option == "bpf=off":
        assert stats["fetched_bytes"] - before >= 100 * 8 * KIB
    else:
        assert stats["fetched_bytes"] == before
        assert stats["classes"]["small"]["hit_bytes"] >= 100 * 8 * KIB
