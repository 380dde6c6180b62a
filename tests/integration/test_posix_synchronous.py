"""What the lower file system makes synchronous is durable when the call returns."""

import os
from pathlib import Path

import pytest

from tests.lab import run, wait_for
from tests.lab.files import opened, store
from tests.lab.stack import BOTH_MODES, OLD_KERNEL, PLAIN, Setup, Stack
from tests.lab.system import PAGE

OLD = bytes(range(256)) * 40
SETUPS = [*PLAIN, *BOTH_MODES, OLD_KERNEL, Setup("xfs", "stock", "auto")]
OVER_A_DISK = [Setup("ext4", "directory", "auto"), Setup("xfs", "directory", "always")]
every_setup = pytest.mark.parametrize("setup", SETUPS, ids=str)


def stored(stack: Stack, path: Path) -> bytes:
    with stack.after_crash() as root:
        return (root / path.relative_to(stack.root)).read_bytes()


def check_that_writes_are_durable(stack: Stack, path: Path, descriptor: int) -> None:
    expected = bytearray(OLD)
    for offset, data in ((100, b"inside"), (PAGE - 1, b"p" * (PAGE + 2)), (len(OLD), b"append")):
        assert os.pwrite(descriptor, data, offset) == len(data)
        expected[offset : offset + len(data)] = data
        assert stored(stack, path) == expected


@every_setup
@pytest.mark.parametrize("marked", ["directory/file", "directory"], ids=["set", "inherited"])
def test_writes_to_a_synchronous_file(rig, setup, marked):
    stack = Stack(rig, setup)
    with stack.image.mounted() as root:
        (root / "directory").mkdir()
        if marked == "directory/file":
            (root / marked).touch()
        run("chattr", "+S", root / marked)
        store(root / "directory/file", OLD)
    with stack, opened(path := stack.root / "directory/file") as descriptor:
        check_that_writes_are_durable(stack, path, descriptor)


@pytest.mark.slow
@every_setup
def test_a_file_may_become_synchronous_while_it_is_open(rig, setup):
    stack = Stack(rig, setup)
    stack.image.write_files({"file": OLD})
    with stack, opened(path := stack.root / "file") as descriptor:
        with stack.absorbing():
            os.pwrite(descriptor, OLD[:5], 0)
        run("chattr", "+S", path)
        check_that_writes_are_durable(stack, path, descriptor)
        run("chattr", "-S", path)
        with stack.absorbing():
            os.pwrite(descriptor, b"held", 0)


def test_a_synchronous_write_outlives_bassd(rig):
    volume = rig.volume()
    with volume.image.mounted() as root:
        run("chattr", "+S", store(root / "file", OLD))
    mount = rig.mount(volume, "max-age=600")
    with open(mount.path / "file", "r+b", buffering=0) as file:
        file.write(b"synced")
        mount.kill()
    mount.umount(force=True)
    assert volume.image.read_file("file") == b"synced" + OLD[6:]


@pytest.mark.slow
@every_setup
def test_writes_to_a_file_system_that_is_mounted_with_sync(rig, setup):
    stack = Stack(rig, setup, fs_option="sync")
    stack.image.write_files({"file": OLD})
    with stack, opened(path := stack.root / "file") as descriptor:
        check_that_writes_are_durable(stack, path, descriptor)


@pytest.mark.parametrize("setup", OVER_A_DISK, ids=str)
def test_the_disk_below_may_be_remounted_with_sync(rig, setup):
    def is_held():
        before = stack.bass.stats()["absorbed_writes"]
        os.pwrite(descriptor, OLD[:5], 0)
        return stack.bass.stats()["absorbed_writes"] > before

    stack = Stack(rig, setup)
    stack.image.write_files({"file": OLD})
    with stack, stack.lower() as disk, opened(path := stack.root / "file") as descriptor:
        assert is_held()
        run("mount", "-o", "remount,sync", disk)
        wait_for(lambda: not is_held(), "BASS to notice")
        check_that_writes_are_durable(stack, path, descriptor)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setup", "way"),
    [
        (setup, way)
        for setup in (*PLAIN, BOTH_MODES[0], *BOTH_MODES[2:])
        for way in ("dirsync", "+S", "+D" if setup.fs == "ext4" else "wsync")
        if (setup.fs, way) != ("xfs", "+S")  # XFS has the attribute only for data
    ],
    ids=str,
)
def test_changes_to_a_synchronous_directory(rig, setup, way):
    is_attribute = way.startswith("+")
    with Stack(rig, setup, fs_option="" if is_attribute else way) as stack:
        directory = stack.directory()
        if is_attribute:
            run("chattr", way, directory)
        stack.flush()
        for change in (
            lambda: (directory / "file").touch(exist_ok=False),
            lambda: os.link(directory / "file", directory / "link"),
            lambda: (directory / "file").rename(directory / "moved"),
            lambda: (directory / "directory").mkdir(),
            lambda: (directory / "link").unlink(),
        ):
            change()
            with stack.after_crash() as root:
                assert sorted(os.listdir(root / directory.name)) == sorted(os.listdir(directory))


@pytest.mark.parametrize("setup", [PLAIN[1], BOTH_MODES[2]], ids=str)
def test_with_wsync_a_truncation_stores_the_appends_before_it(rig, setup):
    stack = Stack(rig, setup, fs_option="wsync")
    stack.image.write_files({"file": OLD})
    with stack, opened(path := stack.root / "file") as descriptor, stack.absorbing():
        os.pwrite(descriptor, b"append", len(OLD))
        os.ftruncate(descriptor, len(OLD) + 10)
        assert stored(stack, path) == OLD + b"append" + bytes(4)
