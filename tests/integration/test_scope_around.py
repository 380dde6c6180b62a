"""overlay=DIR: links, bind mounts and renames that reach its files around the overlay."""

import contextlib
import fcntl
import mmap
import os
from pathlib import Path

import pytest

from tests.lab import MIB, run, wait_for
from tests.lab.absorbing import KEEP, checked_file, open_files, routes, wait_until_settled
from tests.lab.background import background
from tests.lab.cold_file import CHANGE, CHANGE_AT, CHANGED, COLD, held_change
from tests.lab.commands import assert_released
from tests.lab.contents import snapshot
from tests.lab.files import opened
from tests.lab.image import mounted
from tests.lab.scope import (
    DIRECTORIES,
    RECALL_PATIENCE,
    SCOPE,
    filled_image,
    on_both,
    scoped,
)
from tests.lab.system import PAGE, read_aligned, write_aligned

APPEND = os.O_WRONLY | os.O_APPEND
FICLONE = 0x40049409

on_both_kernels = pytest.mark.parametrize(
    "without", ["", "passthrough,cachestat"], ids=["new_kernel", "old_kernel"]
)


def around(rig, mount):
    """The lower files, as a bind mount that is not recursive shows them."""
    return mounted(mount.path, rig.directory("around"), "bind")


def append(path, data):
    with opened(path, APPEND) as descriptor:
        os.write(descriptor, data)


@on_both_kernels
def test_a_file_with_a_link_outside_is_the_same_on_both_sides(rig, without):
    image = filled_image(rig)
    with image.mounted() as root:
        os.link(root / "mail/cold", root / "link")
    mount = rig.mount(rig.volume(image), SCOPE, KEEP, "absorb=always", without=without)
    inside, outside = mount.path / "mail/cold", mount.path / "link"
    with held_change(mount.path / "mail"):
        assert "several links" in open_files(rig, mount)["mail/cold"]["reason"]
        assert mount.stats()["absorbed_writes"] == 0
    assert inside.read_bytes() == outside.read_bytes() == CHANGED
    wait_until_settled(rig, mount)
    outside.write_bytes(COLD)
    assert inside.read_bytes() == COLD
    outside.chmod(0o600)
    assert inside.stat().st_mode & 0o777 == 0o600

    with opened(inside, APPEND) as first, opened(outside, APPEND) as second:
        for descriptor, line in ((first, b"1"), (second, b"2"), (first, b"3")):
            os.write(descriptor, line)
        outside.unlink()
        assert inside.stat().st_nlink == 1
        os.write(second, b"4")
        assert inside.stat().st_size == len(COLD) + 4
    wait_until_settled(rig, mount)
    with held_change(mount.path / "mail"):
        assert mount.stats()["absorbed_writes"] == 1
    assert inside.read_bytes() == CHANGED + b"1234"


@on_both_kernels
@pytest.mark.parametrize("inside", ["looks", "appends"])
def test_a_link_outside_that_is_deleted_while_open_loses_no_append(rig, without, inside):
    """The overlay first meets the file when it is down to one link."""
    image = filled_image(rig)
    with image.mounted() as root:
        os.link(root / "mail/cold", root / "link")
    mount = rig.mount(rig.volume(image), SCOPE, KEEP, "absorb=always", without=without)
    path, first = mount.path / "mail/cold", b"first " if inside == "appends" else b""
    with opened(mount.path / "link", APPEND) as outside, contextlib.ExitStack() as stack:
        (mount.path / "link").unlink()
        assert path.stat().st_nlink == 1
        if first:
            os.write(stack.enter_context(opened(path, APPEND)), first)
        os.write(outside, b"outside ")
    wait_until_settled(rig, mount)
    append(path, b"last")
    assert mount.stats()["absorbed_writes"] == 1
    assert path.read_bytes()[len(COLD) :] == first + b"outside last"


@on_both_kernels
def test_the_next_open_finds_what_was_written_around_the_overlay(rig, without):
    _, mount = scoped(rig, "ext4", "absorb=always", without=without)
    path = mount.path / "mail/cold"
    assert path.read_bytes() == COLD
    with around(rig, mount) as lower:
        wait_until_settled(rig, mount)
        with held_change(lower / "mail"):
            pass
        assert path.read_bytes() == CHANGED
        for _ in range(2):
            wait_until_settled(rig, mount)
            append(lower / "mail/cold", b"around ")
            append(path, b"through ")
    assert path.read_bytes()[len(COLD) :] == b"around through " * 2


@pytest.mark.parametrize("absorb", ["always", "never"])
def test_its_own_changes_are_not_taken_for_ones_outside(rig, absorb):
    _, mount = scoped(rig, "ext4", f"absorb={absorb}", "log-level=debug")
    log, path = Path(rig.env["BASS_LOG_FILE"]), mount.path / "mail/new"
    for change in (
        lambda: path.write_bytes(b"new"),
        lambda: append(path, b"more"),
        lambda: os.truncate(path, 5),
        lambda: os.utime(path, (1, 1)),
    ):
        change()
        wait_until_settled(rig, mount)
        path.read_bytes()
    assert "has changed outside" not in log.read_text()
    wait_until_settled(rig, mount)
    with around(rig, mount) as lower:
        append(lower / "mail/new", b"!")
    assert path.read_bytes() == b"newmo!"
    assert "has changed outside" in log.read_text()


@on_both_kernels
@on_both
def test_whoever_goes_around_the_overlay_finds_every_write(rig, fs, without):
    volume, mount = scoped(rig, fs, without=without)
    with around(rig, mount) as lower, checked_file(mount.path / "mail/cold", COLD) as file:
        assert f"{lower} shows mail without its overlay" in mount.status()["reason"]
        file.scatter(range(3))
        assert mount.stats()["held_bytes"] == 300
        opening = background(open, lower / "mail/cold", "rb", 0)
        wait_for(opening.done, "the open", RECALL_PATIENCE)
        with opening.result() as reader:
            assert reader.read() == file.content
            file.scatter(range(3, 6))
            assert os.pread(reader.fileno(), MIB, 0) == file.content
        assert "patch" not in routes(mount), "a recalled lease may have run out"
        file.scatter(range(6, 9))
        assert mount.stats()["held_bytes"] == 300
    assert mount.status()["state"] == "ok"
    mount.umount()
    assert volume.image.read_file("mail/cold") == file.content


def test_a_clone_from_outside_waits_for_a_writer_that_never_pauses(rig):
    volume, mount = scoped(rig, "xfs")
    with (
        around(rig, mount) as lower,
        held_change(mount.path / "mail") as descriptor,
        opened(mount.path / "clone", os.O_RDWR | os.O_CREAT) as clone,
    ):
        opening = background(open, lower / "mail/cold", "rb")

        def write_and_look():
            for _ in range(1000):
                os.pwrite(descriptor, CHANGE, CHANGE_AT)
            return opening.done()

        wait_for(write_and_look, "the open", RECALL_PATIENCE)
        with opening.result() as source:
            fcntl.ioctl(clone, FICLONE, source.fileno())
        os.pwrite(descriptor, b"later", 5 * PAGE + 1)
        os.fsync(descriptor)
    mount.umount()

    assert volume.image.read_file("clone") == CHANGED


def test_direct_io_goes_with_held_writes(rig):
    _, mount = scoped(rig)
    with checked_file(mount.path / "mail/cold", COLD) as file:
        file.scatter(range(2))
        flags = os.O_RDWR | os.O_DIRECT
        direct = background(os.open, mount.path / "mail/cold", flags).result(RECALL_PATIENCE)
        file.scatter(range(2, 4))
        assert read_aligned(direct, 4 * PAGE, 0) == file.content[: 4 * PAGE]
        file.scatter(range(4, 6))
        write_aligned(direct, bytes(PAGE), 4 * PAGE)
        os.close(direct)
        file.content[4 * PAGE : 5 * PAGE] = bytes(PAGE)
        file.check()


def test_a_directory_follows_the_rename_of_its_parent(rig):
    volume, mount = scoped(rig)
    with opened(mount.path / DIRECTORIES[1] / "cold") as file, mmap.mmap(file, 0) as mapping:
        mapping[CHANGE_AT : CHANGE_AT + len(CHANGE)] = CHANGE
        (mount.path / "var").rename(mount.path / "moved")
        assert mount.status()["state"] == "ok"
        mount.flush()
        assert snapshot(rig, volume.image).read_file("moved/my metrics/cold") == CHANGED
    with mounted(mount.path / "moved", rig.directory("around"), "bind") as lower:
        assert f"{lower} shows" in mount.status()["reason"]
    mount.umount()
    assert_released(rig, mount.path, mount.pids)


def test_a_directory_that_was_in_use_can_be_replaced_around_the_overlay(rig):
    _, mount = scoped(rig)
    with mount:
        inside = mount.path / "mail/sub"
        inside.mkdir()
        (inside / "first").touch()
        (inside / "first").unlink()
        around = rig.directory("around")
        run("mount", "--bind", mount.path, around)
        try:
            (around / "mail/sub").rmdir()
            (around / "mail/sub").mkdir()
        finally:
            run("umount", around)
        (inside / "second").touch()
        assert os.listdir(inside) == ["second"]
