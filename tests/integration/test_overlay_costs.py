"""What the overlay does to be cheap, and that nothing waits or is left over for it."""

import collections
import os
import re

import pytest

from tests.lab import MIB, run, wait_for
from tests.lab.absorbing import lower_file, open_files, wait_until_settled
from tests.lab.background import PATIENCE, background
from tests.lab.contents import noise
from tests.lab.files import opened
from tests.lab.system import PAGE

LARGE = 64 * MIB
# The kernel sends these as it sees fit, and each release differently.
INCIDENTAL = {"GETATTR", "STATX", "FORGET", "BATCH_FORGET"}


def create(path):
    with opened(path.with_name("new"), os.O_WRONLY | os.O_CREAT) as descriptor:
        os.write(descriptor, b"data")


def append(path):
    with opened(path, os.O_WRONLY | os.O_APPEND) as descriptor:
        os.write(descriptor, b"data")


def read(path):
    with opened(path, os.O_RDONLY) as descriptor:
        os.read(descriptor, PAGE)


@pytest.mark.parametrize(
    ("operation", "requests"),
    [
        (create, "LOOKUP CREATE GETXATTR RELEASE"),
        (append, "OPEN GETXATTR WRITE RELEASE"),
        (read, "OPEN RELEASE"),
        (os.stat, ""),
        (os.unlink, "UNLINK"),
    ],
)
def test_the_requests_of_an_operation(rig, operation, requests):
    image = rig.image()
    image.write_files({"file": b"cold"})
    log = rig.path / "bassd.log"
    with rig.mount(rig.volume(image), "log-level=debug") as mount:
        (mount.path / "file").stat()
        start = len(log.read_text())
        operation(mount.path / "file")
        wait_for(lambda: not open_files(rig, mount), "the close")
        seen = re.findall(r"request \d+ is (\w+) of node", log.read_text()[start:])
    seen = collections.Counter(name for name in seen if name not in INCIDENTAL | {"STATFS"})
    assert seen == collections.Counter(requests.split())


def test_a_lone_caller_that_waits_for_the_target_holds_nobody_up(rig):
    image = rig.image()
    with image.mounted() as root:
        for name in ("cold", "warm"):
            (root / name).mkdir()
            (root / name / "file").touch()
    volume = rig.volume(image)
    with rig.mount(volume) as mount:
        assert (mount.path / "cold").exists() and (mount.path / "warm/file").exists()

        def look_around():
            for number in range(100):
                assert not (mount.path / f"warm/{number}").exists()
            return (mount.path / "cold/file").exists()

        with volume.network.stalled():
            lone = background(look_around)
            wait_for(lambda: mount.stats()["oldest_command_seconds"] > 0.5, "the cold lookup")
            assert not background((mount.path / "warm/other").exists).result(PATIENCE)
            assert not lone.done()
        assert lone.result(PATIENCE)


def test_a_directory_that_was_in_use_is_freed_when_it_is_removed(rig):
    with rig.mount(rig.volume()) as mount:
        free = os.statvfs(mount.path).f_ffree
        (mount.path / "a/b").mkdir(parents=True)
        (mount.path / "a/b").rmdir()
        (mount.path / "a").rmdir()
        wait_for(lambda: os.statvfs(mount.path).f_ffree == free, "the inodes")


def cached_below(mount, name):
    with lower_file(mount, name) as lower:
        path = f"/proc/{os.getpid()}/fd/{lower}"
        return int(run("fincore", "--bytes", "--noheadings", "--output=RES", path).stdout)


@pytest.mark.slow
@pytest.mark.parametrize("fs", ["ext4", "xfs"])
def test_a_large_file_that_is_read_is_cached_once(rig, fs):
    content = bytearray(noise(LARGE))
    image = rig.image(fs, 512 * MIB)
    image.write_files({"file": bytes(content)})
    with rig.mount(rig.volume(image)) as mount:
        with opened(mount.path / "file") as descriptor:
            assert os.pread(descriptor, LARGE, 0) == content
            assert cached_below(mount, "file") < LARGE / 2
            for at in range(100, LARGE, MIB):
                content[at : at + 7] = b"changed"
                os.pwrite(descriptor, b"changed", at)
        wait_until_settled(rig, mount)
        assert mount.stats()["waits_avoided"] == 0
        with opened(mount.path / "file", os.O_RDONLY) as descriptor:
            assert open_files(rig, mount)["file"]["reason"] == "cached only above the overlay"
            assert os.pread(descriptor, LARGE, 0) == content
    assert image.read_file("file") == content


@pytest.mark.slow
def test_a_stream_is_cached_once(rig):
    content = noise(LARGE)
    volume = rig.volume()
    with (
        rig.mount(volume, "absorb=always") as mount,
        opened(mount.path / "file", os.O_RDWR | os.O_CREAT) as descriptor,
    ):
        for at in range(0, LARGE, 8 * MIB):
            os.write(descriptor, content[at : at + 8 * MIB])
            os.fsync(descriptor)
        assert cached_below(mount, "file") < LARGE / 2
    assert volume.image.read_file("file") == content


def large_cold_volume(rig):
    image = rig.image("ext4", 256 * MIB)
    image.write_files({"file": noise(LARGE)})
    return rig.volume(image)


def mib_fetched_by_scan(mount, descriptor):
    before = mount.stats()["fetched_bytes"]
    for at in range(0, LARGE, MIB):
        os.pread(descriptor, MIB, at)
    return (mount.stats()["fetched_bytes"] - before) // MIB


@pytest.mark.slow
def test_the_one_copy_serves_the_next_writer(rig):
    with rig.mount(large_cold_volume(rig)) as mount:
        fetched = []
        for _ in range(2):
            with opened(mount.path / "file") as descriptor:
                fetched.append(mib_fetched_by_scan(mount, descriptor))
            wait_until_settled(rig, mount)
    assert fetched == [LARGE // MIB, 0]


@pytest.mark.slow
def test_the_one_copy_serves_further_opens(rig):
    with rig.mount(large_cold_volume(rig)) as mount:
        path = mount.path / "file"
        read(path)  # in passthrough, after which the cache above counts as stale
        wait_until_settled(rig, mount)
        with opened(path) as first:
            assert mib_fetched_by_scan(mount, first) > 0
            with opened(path) as second:
                assert mib_fetched_by_scan(mount, second) == 0


@pytest.mark.slow
def test_a_file_that_is_resized_keeps_its_copy_below(rig):
    with rig.mount(large_cold_volume(rig)) as mount, opened(mount.path / "file") as descriptor:
        fetched = []
        for pages in range(1, 4):
            os.ftruncate(descriptor, LARGE + pages * PAGE)
            fetched.append(mib_fetched_by_scan(mount, descriptor))
    assert fetched == [LARGE // MIB, 0, 0]


def test_readahead_in_passthrough_leaves_nothing_stale(rig):
    image = rig.image()
    image.write_files({"file": b"old" + noise(MIB)})
    with rig.mount(rig.volume(image)) as mount:
        path = mount.path / "file"
        with opened(path, os.O_RDONLY) as reader, opened(path, os.O_WRONLY) as writer:
            os.posix_fadvise(reader, 0, PAGE, os.POSIX_FADV_WILLNEED)
            wait_for(lambda: cached_below(mount, "file") > 0, "the page")
            os.pwrite(writer, b"new", 0)
        wait_until_settled(rig, mount)
        with opened(path) as descriptor:
            assert open_files(rig, mount)["file"]["mode"] == "absorbing"
            assert os.pread(descriptor, 3, 0) == b"new"
