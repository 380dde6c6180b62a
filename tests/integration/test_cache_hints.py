"""bassctl cache keep and drop."""

import os
import random
import re
from pathlib import Path

import pytest

from tests.lab import BUILD, KIB, MIB, Image, run
from tests.lab.absorbing import KEEP
from tests.lab.background import PATIENCE
from tests.lab.commands import refusal
from tests.lab.contents import BLOCK, noise
from tests.lab.files import opened, store
from tests.lab.image import NO_BACKGROUND_READS, loop_device, mounted
from tests.lab.system import read_aligned, write_aligned

MEMORY = "memory=32M"  # about 5 MiB of blocks
TABLE = noise(MIB, 1)
SCAN_BYTES = 16 * MIB

on_every_layout = pytest.mark.parametrize(
    ("fs", "overlay"), [("ext4", "on"), ("xfs", "off"), ("xfs", "db")]
)


def mount_with(rig, files, *options, fs="ext4", mkfs=()):
    image = rig.image(fs, mkfs=mkfs)
    image.write_files(files)
    return rig.mount(rig.volume(image), *options, *NO_BACKGROUND_READS[fs])


def cache(rig, *arguments):
    return rig.bassctl("cache", *arguments, timeout=PATIENCE).stdout


def kept(mount):
    return mount.stats()["kept_bytes"]


def fetched_by_reading(mount, path, content):
    with opened(path, os.O_RDONLY | os.O_DIRECT) as descriptor:
        read_aligned(descriptor, BLOCK, len(content))  # brings in the file's metadata
        before = mount.stats()["fetched_bytes"]
        assert read_aligned(descriptor, len(content), 0) == content
        return mount.stats()["fetched_bytes"] - before


def scan(path):
    """Out of order, since the cache would let a stream pass by."""
    offsets = list(range(0, SCAN_BYTES, 64 * KIB))
    random.Random(0).shuffle(offsets)
    with opened(path, os.O_RDONLY | os.O_DIRECT) as descriptor:
        for offset in offsets:
            read_aligned(descriptor, 64 * KIB, offset)


@pytest.mark.slow
@on_every_layout
def test_a_kept_file_outlasts_scans_and_rewrites_until_it_is_dropped(rig, fs, overlay):
    files = {"db/table": TABLE, "db/other": TABLE[::-1], "big": noise(SCAN_BYTES)}
    mount = mount_with(rig, files, MEMORY, f"overlay={overlay}", fs=fs)
    table, other = mount.path / "db/table", mount.path / "db/other"
    assert cache(rig, "keep", table) == f"{mount.path}: kept 1 file, 1.0 MiB\n"
    assert kept(mount) == MIB
    assert fetched_by_reading(mount, other, TABLE[::-1]) >= MIB
    scan(mount.path / "big")
    assert fetched_by_reading(mount, table, TABLE) == 0
    assert fetched_by_reading(mount, other, TABLE[::-1]) > MIB // 2

    rewritten = noise(MIB, 2)
    with opened(table, os.O_WRONLY | os.O_DIRECT) as descriptor:
        write_aligned(descriptor, rewritten, 0)
    mount.flush()
    scan(mount.path / "big")
    assert fetched_by_reading(mount, table, rewritten) == 0

    assert cache(rig, "drop", table) == f"{mount.path}: dropped 1 file, 1.0 MiB\n"
    assert kept(mount) == 0
    assert fetched_by_reading(mount, table, rewritten) >= MIB


@on_every_layout
def test_what_was_just_written_is_kept(rig, fs, overlay):
    options = (f"overlay={overlay}", "absorb=always", KEEP)
    mount = mount_with(rig, {"db/log": noise(BLOCK)}, *options, fs=fs)
    with opened(mount.path / "db/log") as log:
        (mount.path / "db/new").write_bytes(noise(3 * BLOCK))
        os.pwrite(log, b"appended", BLOCK)
        assert overlay == "off" or mount.stats()["held_bytes"] > 0
        assert cache(rig, "keep", mount.path / "db").endswith(" 2 files, 20.0 KiB\n")
    assert kept(mount) == 5 * BLOCK


@pytest.mark.parametrize(("fs", "mkfs"), [("ext4", ["-Oinline_data"]), ("xfs", [])])
def test_a_directory_stands_for_the_blocks_of_its_regular_files(rig, fs, mkfs):
    image = rig.image(fs, mkfs=mkfs)
    image.write_files({"outside": TABLE, "top/covered/hidden": TABLE, "top/tiny": b"tiny"})
    with image.mounted() as root:
        top = root / "top"
        for name in ("a b", "new\nline", os.fsdecode(b"\xff\xfe"), "-x"):
            store(top / name, noise(BLOCK))
        os.link(top / "a b", top / "link")
        (top / "empty").touch()
        (top / "symlink").symlink_to("../outside")
        (top / "loop").symlink_to("..")
        os.mkfifo(top / "fifo")
        run("fallocate", "--length=1M", top / "unwritten")
        with opened(top / "sparse", os.O_WRONLY | os.O_CREAT) as descriptor:
            os.ftruncate(descriptor, 1 << 40)
            for number in range(150):
                os.pwrite(descriptor, noise(BLOCK), number << 30)
        deep = os.open(top, os.O_PATH)
        for _ in range(20):  # longer than a path can be
            os.mkdir("d" * 250, dir_fd=deep)
            above, deep = deep, os.open("d" * 250, os.O_PATH, dir_fd=deep)
            os.close(above)
        store(Path(f"/proc/self/fd/{deep}/leaf"), noise(BLOCK))
        os.close(deep)
        os.utime(top, (1, 2))

    mount = rig.mount(rig.volume(image))
    top = mount.path / "top"
    size = (4 + 150 + 1 + (fs == "xfs")) * BLOCK  # ext4 has the tiny file in its inode
    with mounted(rig.directory(), top / "covered", "bind"):
        assert cache(rig, "keep", top).endswith(f" 10 files, {size / KIB:.1f} KiB\n")
    assert kept(mount) == size
    assert top.stat().st_atime == 1
    cache(rig, "drop", top)
    assert kept(mount) == 0


@pytest.mark.parametrize("overlay", ["on", "off", "a b"])
def test_any_way_to_a_file_finds_it(rig, overlay):
    mount = mount_with(rig, {"a b/c/table": TABLE, "table": b"other"}, f"overlay={overlay}")
    directory = mount.path / "a b/c"
    (rig.path / "link").symlink_to(directory / "table")
    (mount.path / "link").symlink_to("a b/c")
    (rig.path / "file").touch()
    with (
        mounted(directory, rig.directory(), "bind") as bound,
        mounted(directory / "table", rig.path / "file", "bind") as bound_file,
    ):
        ways = ["table", ".", "../c//table", rig.path / "link", mount.path / "link/../c"]
        for way in [*ways, bound, bound / "table", bound_file]:
            for verb, words, size in (("keep", "kept", MIB), ("drop", "dropped", 0)):
                result = run(BUILD / "bassctl", "cache", verb, way, env=rig.env, cwd=directory)
                assert result.stdout == f"{mount.path}: {words} 1 file, 1.0 MiB\n"
                assert kept(mount) == size


def test_the_mount_point_drops_what_deleted_files_had_kept(rig):
    mount = mount_with(rig, {"db/table": TABLE, "beside": TABLE}, "overlay=db")
    assert cache(rig, "keep", mount.path).endswith(" 2 files, 2.0 MiB\n")
    (mount.path / "db/table").unlink()
    cache(rig, "drop", mount.path / "db")
    assert kept(mount) == 2 * MIB
    assert cache(rig, "drop", mount.path) == f"{mount.path}: dropped everything\n"
    assert kept(mount) == 0


def test_one_call_serves_a_partition_and_another_mount_despite_a_wrong_path(rig):
    image = rig.image(None, size=64 * MIB)
    run("sfdisk", "-q", image.path, stdin="3MiB,48MiB\n")
    with loop_device(image.path, f"--offset={3 * MIB}", f"--sizelimit={48 * MIB}") as device:
        Image(device).mkfs()
        with mounted(device, rig.directory()) as root:
            store(root / "table", TABLE)
    first = rig.mount(rig.volume(image), "partition=1", "ro")
    large = noise(17 * MIB)  # takes several requests
    second = mount_with(rig, {"a": large, "b": TABLE})
    paths = (second.path / "a", first.path / "missing", first.path / "table", second.path / "b")
    result = rig.bassctl("cache", "keep", *paths, check=False)
    assert result.returncode == 1 and "missing: No such file" in result.stderr
    assert result.stdout.splitlines() == [
        f"{second.path}: kept 2 files, 18.0 MiB",
        f"{first.path}: kept 1 file, 1.0 MiB",
    ]
    assert fetched_by_reading(first, first.path / "table", TABLE) == 0
    assert fetched_by_reading(second, second.path / "a", large) == 0


def test_more_than_memory_is_kept_on_a_local_disk(rig):
    large = noise(20 * MIB)
    small = {f"small{number % 2}/{number}": noise(BLOCK, number) for number in range(400)}
    options = (MEMORY, f"cache={rig.disk()}", "cache-size=128M")
    mount = mount_with(rig, {"large": large, **small}, *options)
    cache(rig, "keep", mount.path / "large", mount.path / "small0")
    assert mount.stats()["classes"]["kept"]["disk_bytes"] == len(large) + 200 * BLOCK


@pytest.mark.parametrize("overlay", ["on", "off", "db"])
def test_it_works_while_frozen(rig, overlay):
    mount = mount_with(rig, {"db/table": TABLE}, f"overlay={overlay}", "absorb=always", KEEP)
    with opened(mount.path / "db/table") as descriptor:
        os.pwrite(descriptor, b"held", 10)
        rig.bassctl("freeze", mount.path, "--timeout=60")
        cache(rig, "keep", mount.path)
        assert (kept(mount), mount.status()["state"]) == (MIB, "frozen")
        cache(rig, "drop", mount.path / "db")
        rig.bassctl("thaw", mount.path)
    assert kept(mount) == 0


def test_no_room_says_how_much_fits(rig):
    files = {f"{number}": noise(MIB, number) for number in range(8)}
    mount = mount_with(rig, files, MEMORY)
    line = refusal(rig, "cache", "keep", mount.path)
    assert "no room to keep 8.0 MiB" in line and "cache=DIR" in line and "cache-size" in line
    assert kept(mount) == 0

    fitting = int(float(re.findall(r"where ([\d.]+) MiB fit", line)[0]) - 0.05)
    paths = [mount.path / name for name in files]
    for _ in range(2):  # what is kept already takes no more room
        cache(rig, "keep", *paths[:fitting])
    assert "drop other files" in refusal(rig, "cache", "keep", *paths[fitting : fitting + 2])
    cache(rig, "drop", *paths[:fitting])
    cache(rig, "keep", *paths[fitting : fitting + 2])


def test_refusals(rig):
    uncached = mount_with(rig, {"table": TABLE}, "cache=off")
    disk = rig.disk()
    over_directory = rig.mount(rig.disk())
    os.mkfifo(uncached.path / "fifo")
    for verb in ("keep", "drop"):
        for path, words in [
            (rig.path, "is not on a BASS mount"),
            (disk, "is not on a BASS mount"),
            (over_directory.path, "its source is a directory"),
            (uncached.path / "table", "has cache=off"),
            (uncached.path / "fifo", "neither a regular file nor a directory"),
        ]:
            assert words in refusal(rig, "cache", verb, path)
    assert "too few" in refusal(rig, "cache", "keep", status=2)
    assert "keep or drop" in refusal(rig, "cache", "hold", disk, status=2)
