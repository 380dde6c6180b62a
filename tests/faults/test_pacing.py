"""Only writes that become small patches are paced by the rate at which those are stored."""

import os

import pytest

from tests.lab import MIB, wait_for
from tests.lab.background import PATIENCE, background
from tests.lab.contents import BLOCK, noise
from tests.lab.files import opened

PAGES = 3000  # a new volume's rate allows 1,000 patches within max-age


def update(descriptor, first_page, parts):
    for page in range(first_page, first_page + PAGES):
        for start, length in parts:
            os.pwrite(descriptor, b"x" * length, page * BLOCK + start)


@pytest.mark.parametrize("kind", ["holes", "whole-blocks"])
def test_writes_that_become_no_small_patch_are_not_paced(rig, kind):
    image = rig.image(size=256 * MIB)
    size, halves = 2 * PAGES * BLOCK, [(0, BLOCK // 2), (BLOCK // 2, BLOCK // 2)]
    image.write_files({"file": b"" if kind == "holes" else noise(size), "other": b""})
    parts = [(100, 12)] if kind == "holes" else halves
    volume = rig.volume(image, rtt_us=20000)
    with (
        rig.mount(volume, "absorb=always") as mount,
        opened(mount.path / "file") as file,
        opened(mount.path / "other") as other,
    ):
        os.ftruncate(file, size)
        if kind == "holes":
            os.pwrite(file, b"first", 100)
        else:
            for start, length in halves:
                os.pwrite(file, bytes(length), start)
        mount.flush()
        os.pwrite(other, b"held", 0)
        with volume.network.stalled():
            sync = background(os.fsync, other)
            writer = background(update, file, PAGES, parts)
            wait_for(lambda: writer.done() or mount.stats()["pacing_waits"], "the writes")
            waits = mount.stats()["pacing_waits"]
        sync.result(PATIENCE)
        writer.result(PATIENCE)
        assert waits == 0


def test_a_writer_that_goes_from_holes_to_cold_blocks_is_paced_again(rig):
    image = rig.image(size=256 * MIB)
    image.write_files({"file": noise(2 * PAGES * BLOCK)})
    volume = rig.volume(image)
    with rig.mount(volume, "absorb=always") as mount, opened(mount.path / "file") as file:
        os.ftruncate(file, 3 * PAGES * BLOCK)
        os.pwrite(file, b"in a hole", 2 * PAGES * BLOCK + 100)
        mount.flush()
        with volume.network.stalled():
            writer = background(update, file, 0, [(100, 12)])
            wait_for(lambda: writer.done() or mount.stats()["pacing_waits"], "the writes")
            if writer.done():  # it was quicker than the first drain
                wait_for(lambda: is_paced(mount, file), "a write to be paced")
        writer.result(PATIENCE)
        assert mount.stats()["pacing_waits"] > 0


def is_paced(mount, file):
    write = background(os.pwrite, file, b"x", 100)
    wait_for(lambda: write.done() or mount.stats()["pacing_waits"], "the write")
    return mount.stats()["pacing_waits"] > 0
