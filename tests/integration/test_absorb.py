"""Cold partial writes: they do not wait, and each drains by the cheapest route."""

import os
import threading

import pytest

from tests.lab import KIB, MIB, run, wait_for
from tests.lab.absorbing import KEEP, METADATA, checked_file, kept_in_cache, routes
from tests.lab.background import background, still_waits
from tests.lab.contents import noise
from tests.lab.files import opened
from tests.lab.system import PAGE

OLD = noise(256 * PAGE + 1000)


def cold_volume(rig, fs="ext4", **options):
    image = rig.image(fs)
    image.write_files({"file": OLD})
    return rig.volume(image, **options)


@pytest.mark.parametrize("mailbox", [True, False], ids=["mailbox", "stock"])
def test_cold_writes_return_while_the_target_is_stalled(rig, mailbox):
    volume = cold_volume(rig, mailbox=mailbox)
    with rig.mount(volume, KEEP) as mount, checked_file(mount.path / "file", OLD) as file:

        def write_and_look():
            file.scatter(range(200))
            file.write(noise(3000), 210 * PAGE - 1500)
            file.write(b"appended", len(OLD))
            return os.fstat(file.descriptor).st_size

        file.write(b"first", 1)  # the kernel reads the file's capabilities once
        with volume.network.stalled():
            assert background(write_and_look).result(timeout=30) == len(OLD) + 8
        assert mount.stats()["held_bytes"] == 5 + 200 * 100 + 3000 + 8
        file.check()
    assert volume.image.read_file("file") == file.content
    volume.image.fsck()


def test_the_same_write_waits_without_absorbing(rig):
    volume = cold_volume(rig)
    with rig.mount(volume, "absorb=never") as mount, checked_file(mount.path / "file", OLD) as file:
        file.write(b"first", 1)
        with volume.network.stalled():
            write = background(file.write, b"cold", 200 * PAGE + 1)
            with pytest.raises(TimeoutError):
                write.result(timeout=0.3)
        write.result(timeout=30)


def test_appends_to_many_cold_files_return_while_the_target_is_stalled(rig):
    files = {f"box-{number}": noise(5000 + number, number) for number in range(100)}
    volume = rig.volume()
    volume.image.write_files(files)
    with rig.mount(volume) as mount:

        def deliver():
            for name in [*files, *files]:
                with opened(mount.path / name, os.O_WRONLY | os.O_APPEND) as descriptor:
                    os.write(descriptor, name.encode())

        for name in files:
            os.stat(mount.path / name)
        with volume.network.stalled():
            background(deliver).result(timeout=30)
        mount.flush()
        assert mount.stats()["waits_avoided"] == len(files)
    with volume.image.mounted() as root:
        for name, old in files.items():
            assert (root / name).read_bytes() == old + 2 * name.encode()


@pytest.mark.parametrize("fs", ["ext4", "xfs"])
def test_patches_fetch_nothing(rig, fs):
    volume = cold_volume(rig, fs)
    with rig.mount(volume, KEEP) as mount, checked_file(mount.path / "file", OLD) as file:
        if mount.feature("patch") != "on":
            pytest.skip("this kernel has no cachestat")
        file.write(b"!", 0)
        mount.flush()
        mount.wait_for_feature("mailbox", "on")
        fetched, traffic = mount.stats()["fetched_bytes"], volume.network.traffic()
        file.scatter(range(1, 251))
        os.fdatasync(file.descriptor)
        assert (volume.network.traffic() - traffic).sent < 250 * 130
        assert mount.stats()["fetched_bytes"] - fetched <= METADATA
        assert routes(mount) == {"patch": 1 + 250 * 100}
        assert mount.stats()["waits_avoided"] == 251
    assert volume.image.read_file("file") == file.content


@pytest.mark.parametrize(("fs", "sector"), [("ext4", 512), ("xfs", 4096)])
def test_over_a_directory_only_partly_covered_sectors_are_read(rig, fs, sector):
    image = rig.image(fs, block_size=sector)
    image.write_files({"file": OLD})
    lower = rig.disk(image)
    device = os.stat(lower).st_dev

    def bytes_read():
        with open(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat") as counters:
            return int(counters.read().split()[2]) * 512

    with rig.mount(lower, KEEP) as mount, checked_file(mount.path / "file", OLD) as file:
        file.write(b"!", 0)
        os.fsync(file.descriptor)
        before = bytes_read()
        # Fewer than the 256 overwrites at which a drain may begin, and read a shared sector twice.
        file.scatter(range(1, 81), length=512, within=1024)
        file.scatter(range(81, 161), length=1000, within=500)  # a part, a whole and a part
        file.scatter(range(81, 161), length=10, within=1510)  # shares the last of them
        os.fsync(file.descriptor)
        assert 0 <= bytes_read() - before - 160 * sector <= METADATA
        assert routes(mount) == {"sector": 1 + 80 * (512 + 1000 + 10)}
        file.check()
    assert (lower / "file").read_bytes() == file.content


@pytest.mark.parametrize(
    ("missing", "route"), [("cachestat", "sector"), ("cachestat,aio", "cache")]
)
def test_an_older_kernel_takes_a_slower_route(rig, missing, route):
    volume = cold_volume(rig)
    with (
        rig.mount(volume, without=missing) as mount,
        checked_file(mount.path / "file", OLD) as file,
    ):
        assert "cachestat" in mount.status()["features"]["patch"]["reason"]
        file.scatter(range(100))
        os.fsync(file.descriptor)
        assert routes(mount) == {route: 100 * 100}
        file.check()
    assert volume.image.read_file("file") == file.content


def make_hole(path):
    os.truncate(path, 0)
    os.truncate(path, len(OLD))


def make_unwritten(path):
    os.truncate(path, 0)
    run("fallocate", "-l", len(OLD), path)


def make_shared(path):
    run("cp", "--reflink=always", path, path.with_name("clone"))


def make_inline(path):
    path.unlink()
    path.write_bytes(OLD[:50])


@pytest.mark.parametrize(
    ("fs", "mkfs", "option", "prepare"),
    [
        ("ext4", [], KEEP, make_hole),
        ("ext4", [], KEEP, make_unwritten),
        ("xfs", [], KEEP, make_shared),
        ("ext4", ["-Oinline_data"], KEEP, make_inline),
        ("ext4", [], "fs-options=data=journal", os.stat),
    ],
    ids=["hole", "unwritten", "shared", "inline", "journalled"],
)
def test_blocks_that_are_not_plain_are_never_patched(rig, fs, mkfs, option, prepare):
    image = rig.image(fs, mkfs=mkfs)
    image.write_files({"file": OLD})
    with image.mounted() as root:
        prepare(root / "file")
        before = {path.name: path.read_bytes() for path in root.iterdir() if path.is_file()}
    with (
        rig.mount(rig.volume(image), "absorb=always", option) as mount,
        checked_file(mount.path / "file", before["file"]) as file,
    ):
        file.write(b"new", 20)
        os.fsync(file.descriptor)
        assert routes(mount) == {"cache": 3}
    for name, content in {**before, "file": file.content}.items():
        assert image.read_file(name) == content
    image.fsck()


def test_a_file_of_many_small_extents_is_patched_in_the_right_places(rig):
    image = rig.image("ext4", mkfs=["-b1024"])
    with image.mounted() as root, opened(root / "file", os.O_RDWR | os.O_CREAT) as descriptor:
        for start in range(0, len(OLD), 7 * KIB):
            os.pwrite(descriptor, OLD[start : start + 6 * KIB], start)
        content = (root / "file").read_bytes()
    with (
        rig.mount(rig.volume(image), KEEP) as mount,
        checked_file(mount.path / "file", content) as file,
    ):
        file.scatter(range(256))
        os.fsync(file.descriptor)
        assert len(routes(mount)) == 2
        file.check()
    assert image.read_file("file") == file.content


def test_a_read_fetches_nothing_that_is_held(rig):
    volume = cold_volume(rig)
    with rig.mount(volume, KEEP) as mount, checked_file(mount.path / "file", OLD) as file:
        os.posix_fadvise(file.descriptor, 0, 0, os.POSIX_FADV_RANDOM)
        for offset in range(8 * PAGE, 10 * PAGE, 512):
            file.write(noise(512, offset), offset)
        with volume.network.stalled():
            read = background(os.pread, file.descriptor, 2 * PAGE, 8 * PAGE)
            assert read.result(timeout=30) == file.content[8 * PAGE : 10 * PAGE]


def test_whole_pages_go_straight_down_and_replace_what_is_held(rig):
    volume = cold_volume(rig)
    with rig.mount(volume, KEEP) as mount, checked_file(mount.path / "file", OLD) as file:
        file.scatter(range(10, 20))
        file.write(noise(20 * PAGE + 300), 5 * PAGE - 100)
        assert mount.stats()["held_bytes"] == 300
        file.check()
    assert volume.image.read_file("file") == file.content


@pytest.mark.slow
def test_writers_wait_at_the_memory_limit_and_readers_go_on(rig):
    big = noise(16 * MIB)
    volume = rig.volume()
    volume.image.write_files({"big": big, "other": OLD})
    with (
        rig.mount(volume, "memory=8M", KEEP) as mount,
        checked_file(mount.path / "big", big) as file,
        checked_file(mount.path / "other", OLD) as other,
        kept_in_cache(mount, "other"),
    ):
        file.write(b"first", 1)
        other.check()
        with volume.network.stalled():
            writer = background(file.scatter, range(4096), 3000)
            wait_for(lambda: mount.stats()["memory_waits"], "the writer to wait")
            background(other.check).result(timeout=30)
            with pytest.raises(TimeoutError):
                writer.result(timeout=1)
            assert mount.stats()["held_bytes"] <= 2 * MIB
        writer.result(timeout=60)
    assert volume.image.read_file("big") == file.content


def test_a_writer_far_ahead_of_the_target_is_paced_and_others_are_not(rig):
    big = noise(16 * MIB)
    volume = rig.volume()
    volume.image.write_files({"big": big, "other": OLD})
    with (
        rig.mount(volume, "max-age=1", "memory=32M") as mount,
        checked_file(mount.path / "big", big) as file,
        checked_file(mount.path / "other", OLD) as other,
    ):
        enough = threading.Event()

        def update():
            for offset in range(0, len(big), 32):
                if not enough.is_set():
                    file.write(b"twelve bytes", offset)

        other.write(b"first", 1)
        file.write(b"first", 1)
        mount.flush()
        with volume.network.stalled():
            writer = background(update)
            wait_for(
                lambda: (s := mount.stats())["pacing_waits"] and s["parked_requests"], "pacing"
            )
            background(other.scatter, range(1, 4)).result(timeout=30)
            background(other.write, b"appended", len(OLD)).result(timeout=30)
            enough.set()
            assert still_waits(writer)
        writer.result(timeout=60)
    assert volume.image.read_file("big") == file.content
    assert volume.image.read_file("other") == other.content


def test_nothing_stays_held_beyond_max_age_or_a_close(rig):
    image = rig.image()
    image.write_files({"aged": OLD, "closed": OLD})
    lower = rig.disk(image)
    with rig.mount(lower, "max-age=0.2") as mount, checked_file(mount.path / "aged", OLD) as file:
        file.scatter(range(3))
        wait_for(lambda: routes(mount) == {"sector": 300}, "the drain", timeout=20)
    with rig.mount(lower, KEEP) as mount:
        with checked_file(mount.path / "closed", OLD) as file:
            file.scatter(range(3))
        wait_for(lambda: routes(mount) == {"sector": 300}, "the drain", timeout=20)
        assert mount.stats()["held_bytes"] == 0
