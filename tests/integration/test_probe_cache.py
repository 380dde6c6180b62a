"""What `bassctl probe` says that a read cache would save."""

import mmap
import os
import random

import pytest

from tests.lab import KIB, MIB, run
from tests.lab.probe import probing, probing_to_file

PIECE = 16 * KIB


@pytest.fixture(params=["ext4", "xfs"])
def root(request, rig):
    return rig.disk(rig.image(request.param))


def make(path, size):
    path.write_bytes(random.randbytes(size))
    run("sync", "-f", path)
    return path


def read_cold(path):
    """Once through the page cache, in pieces, backwards."""
    with path.open("rb", 0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        for offset in reversed(range(0, path.stat().st_size, PIECE)):
            os.pread(file.fileno(), PIECE, offset)


def read_directly(path, offsets):
    fd = os.open(path, os.O_RDONLY | os.O_DIRECT)
    try:
        with mmap.mmap(-1, PIECE) as buffer:
            for offset in offsets:
                os.preadv(fd, [buffer], offset)
    finally:
        os.close(fd)


def asked(report):
    (entry,) = (entry for entry in report["cache"]["sizes"] if entry["asked"])
    return entry


@pytest.mark.slow
def test_rereading_saves_only_with_a_cache_that_holds_the_set(rig, root):
    path = make(root / "table", 16 * MIB)
    with (
        probing(rig, root, "--cache-size=8M") as report,
        probing_to_file(rig, root, "--cache-size=20M") as text,
    ):
        for _ in range(3):
            read_cold(path)

    cache, verdict = report["cache"], report["verdict"]
    assert cache["read_bytes"] == pytest.approx(48 * MIB, rel=0.02)
    small, *usual = cache["sizes"]
    assert (small["size_bytes"], small["asked"]) == (8 * MIB, True)
    assert small["saved_bytes"] <= 2 * PIECE  # the file's head
    assert [entry["size_bytes"] // MIB for entry in usual] == [64, 256, 1024, 4096, 16384, 65536]
    for entry in usual:
        assert entry["saved_bytes"] == pytest.approx(32 * MIB, rel=0.02)
        assert entry["saved_reads"] == pytest.approx(32 * MIB / PIECE, rel=0.02)
        assert entry["saved_seconds"] == pytest.approx(report["cold_read_seconds"] * 2 / 3, 0.05)
    assert (verdict["helps"], verdict["options"]) == ("yes", "overlay=off")
    assert verdict["cache_size_bytes"] == 64 * MIB
    assert "cache=DIR,cache-size=64M " in verdict["cache_advice"]

    output = text.read_text()
    (row,) = (line for line in output.splitlines() if "20.0 MiB (as asked)" in line)
    assert row.endswith(("66%", "67%"))
    assert verdict["cache_advice"] in " ".join(output.split())


def test_reading_once_saves_nothing(rig):
    path = make(rig.disk() / "table", 16 * MIB)
    with probing(rig, path) as report:
        read_cold(path)
    assert report["cache"]["read_bytes"] == pytest.approx(16 * MIB, rel=0.02)
    assert {entry["saved_reads"] for entry in report["cache"]["sizes"]} == {0}
    verdict = report["verdict"]
    assert (verdict["helps"], verdict["cache_size_bytes"], verdict["cache_advice"]) == ("no", 0, "")


def test_small_files_that_were_written_outlast_a_scan(rig, root):
    table = make(root / "table", 16 * MIB)
    with probing(rig, root, "--cache-size=4M") as report:
        files = [make(root / str(number), 64 * KIB) for number in range(16)]
        read_cold(table)
        for path in files:
            read_cold(path)
    assert asked(report)["saved_bytes"] == pytest.approx(MIB, rel=0.2)


def test_an_idle_backup_leaves_the_cache_alone(rig):
    root = rig.disk()
    table, archive = make(root / "table", 2 * MIB), make(root / "archive", 8 * MIB)
    with probing(rig, root, "--cache-size=4M") as report:
        read_directly(table, range(0, 2 * MIB, PIECE))
        run("ionice", "-c3", "dd", f"if={archive}", "of=/dev/null", "bs=1M", "iflag=direct")
        read_directly(table, range(0, 2 * MIB, PIECE))
    assert asked(report)["saved_bytes"] == 2 * MIB


@pytest.mark.slow
@pytest.mark.parametrize("size_mib", [6, 12])
def test_the_real_cache_hits_as_estimated(rig, size_mib):
    """The one in memory: a disk is passed over whenever load makes it slower than the target."""
    image = rig.image()
    with image.mounted() as root:
        make(root / "table", 16 * MIB)
    memory = f"memory={size_mib * 4 // 3}M"  # the queue takes a quarter
    mount = rig.mount(rig.volume(image, mailbox=False), "overlay=off", "mailbox=off", memory)
    with probing(rig, mount.path, f"--cache-size={size_mib}M") as report:
        offsets = random.Random(1).choices(range(0, 16 * MIB, PIECE), k=3000)
        read_directly(mount.path / "table", offsets)
    hit_bytes = sum(counts["hit_bytes"] for counts in mount.stats()["classes"].values())
    assert asked(report)["saved_bytes"] == pytest.approx(hit_bytes, rel=0.1)
