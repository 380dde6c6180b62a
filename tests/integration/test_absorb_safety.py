"""The ways in which holding and patching could lose data (safety rules 5, 6 and 7)."""

import ctypes
import errno
import fcntl
import mmap
import os
import random
import struct
import threading
import time
from concurrent.futures import wait
from pathlib import Path

import pytest

from tests.lab import MIB, LabError, run, wait_for
from tests.lab.absorbing import (
    KEEP,
    METADATA,
    CheckedFile,
    checked_file,
    lower_file,
    open_files,
    routes,
    wait_until_settled,
)
from tests.lab.background import PATIENCE, background, still_waits
from tests.lab.breakpoint import drain_stopped
from tests.lab.contents import noise
from tests.lab.files import opened
from tests.lab.system import PAGE, Mapping, fallocate, libc, outcome

OLD = noise(512 * PAGE)
SOON = "max-age=0.05"
RACE = 1  # seconds for a step that should wait, to show that it does not
NOBODY = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
PUNCH_HOLE = 3  # with KEEP_SIZE
FS_IOC_GETFLAGS, FS_IOC_SETFLAGS, FS_IMMUTABLE_FL = 0x80086601, 0x40086602, 0x10


def cold_image(rig, fs="ext4", **options):
    image = rig.image(fs, **options)
    image.write_files({"file": OLD})
    return image


@pytest.mark.parametrize("fs", ["ext4", "xfs"])
def test_rule_5_a_mapping_that_outlives_its_open_prevents_absorbing(rig, fs):
    """The kernel sends RELEASE at the close, while the mapping still shows the lower file."""
    libc.mmap.restype = ctypes.c_void_p
    with rig.mount(rig.volume(cold_image(rig, fs)), KEEP) as mount:
        if mount.feature("passthrough") != "on":
            pytest.skip("this kernel has no FUSE passthrough")
        path = mount.path / "file"
        with opened(path, os.O_RDONLY), opened(path) as descriptor:
            protection = mmap.PROT_READ | mmap.PROT_WRITE
            address = libc.mmap(None, PAGE, protection, mmap.MAP_SHARED, descriptor, 0)
        try:
            wait_until_settled(rig, mount)
            with opened(path) as descriptor:
                os.pwrite(descriptor, b"write", 10)
                assert ctypes.string_at(address + 10, 5) == b"write"
                os.pread(descriptor, PAGE, 0)
                ctypes.memmove(address + 20, b"store", 5)
                assert os.pread(descriptor, 5, 20) == b"store"
                assert "mapped" in open_files(rig, mount)["file"]["reason"]
        finally:
            libc.munmap(ctypes.c_void_p(address), PAGE)

        wait_until_settled(rig, mount)
        with opened(path):
            assert open_files(rig, mount)["file"]["mode"] == "absorbing"


def test_rule_5_a_file_absorbs_until_it_is_drained(rig):
    """A reader would get passthrough, and with it the lower file that lacks the append."""
    old = OLD[:5000]
    volume = rig.volume()
    volume.image.write_files({"file": old})
    with rig.mount(volume, KEEP) as mount:
        path = mount.path / "file"
        with checked_file(path, old) as file:
            file.write(b"held", len(old))
            volume.network.stall()
        wait_for(lambda: not open_files(rig, mount), "the close")
        with opened(path, os.O_RDONLY) as reader:
            assert open_files(rig, mount)["file"]["mode"] == "absorbing"
            volume.network.resume()
            assert os.pread(reader, 10000, 0) == file.content


def test_rule_5_a_reader_joins_a_writer_in_its_mode(rig):
    with (
        rig.mount(rig.volume(cold_image(rig)), KEEP) as mount,
        checked_file(mount.path / "file", OLD) as file,
    ):
        file.write(b"held", 0)
        assert run("head", "-c4", mount.path / "file").stdout == "held"


@pytest.mark.parametrize("fs", ["ext4", "xfs"])
def test_rule_6_a_page_that_is_being_read_ahead_is_not_patched(rig, fs):
    """
    readahead: page 300 enters the lower cache ........................ its old content arrives
    overlay:                    holds a write to it, and drains
    A patch would leave that page stale, and the next write to the page would erase the patch.
    """
    volume = rig.volume(cold_image(rig, fs))
    with rig.mount(volume, KEEP) as mount:
        if mount.feature("passthrough") != "on":
            pytest.skip("this kernel has no FUSE passthrough")
        path = mount.path / "file"
        with checked_file(path, OLD) as first:
            first.write(b"loads the extents", 1)
        wait_until_settled(rig, mount)
        before = routes(mount)

        with (
            opened(path, os.O_RDONLY | os.O_NOATIME) as reader,
            mmap.mmap(reader, 0, prot=mmap.PROT_READ) as mapping,
        ):
            volume.network.stall(requests=False)
            mapping.madvise(mmap.MADV_WILLNEED, 300 * PAGE, PAGE)
        wait_for(lambda: not open_files(rig, mount), "the close")
        with checked_file(path, first.content) as file:
            file.write(b"held", 300 * PAGE + 10)
            sync = background(os.fsync, file.descriptor)
            wait_for(lambda: not open_files(rig, mount)["file"]["held_bytes"], "the drain")
            volume.network.resume()
            sync.result(timeout=30)
            file.write(b"later", 300 * PAGE + 2000)
            os.fsync(file.descriptor)
            file.check()
            assert routes(mount) == {**before, "cache": 9}
    assert volume.image.read_file("file") == file.content


def test_rule_6_reads_bring_no_other_pages_into_the_lower_cache(rig):
    with (
        rig.mount(rig.volume(cold_image(rig)), KEEP) as mount,
        checked_file(mount.path / "file", OLD) as file,
    ):
        os.posix_fadvise(file.descriptor, 0, 0, os.POSIX_FADV_RANDOM)
        before = mount.stats()["fetched_bytes"]
        for page in range(8):
            os.pread(file.descriptor, PAGE, page * PAGE)
        assert mount.stats()["fetched_bytes"] - before <= 8 * PAGE + METADATA
        file.scatter(range(8, 16))
        os.fsync(file.descriptor)
        assert "cache" not in routes(mount)


def test_rule_6_reads_that_race_with_drains_see_every_write(rig):
    """Each page is read just as its write drains: between the look at the cache and the patch."""
    volume = rig.volume(cold_image(rig), rtt_us=200)
    with rig.mount(volume, KEEP) as mount, checked_file(mount.path / "file", OLD) as file:
        os.posix_fadvise(file.descriptor, 0, 0, os.POSIX_FADV_RANDOM)
        start = threading.Barrier(2, timeout=30)
        groups = [range(first, first + 8) for first in range(0, 512, 8)]

        def drain():
            for _ in groups:
                start.wait()
                os.fchmod(file.descriptor, 0o600)  # drains, and unlike fsync sends no flush

        drainer = background(drain)
        for group in groups:
            file.scatter(group)
            start.wait()
            for page in group:
                wanted = file.content[page * PAGE : (page + 1) * PAGE]
                assert os.pread(file.descriptor, PAGE, page * PAGE) == wanted
        drainer.result(timeout=30)
        file.check()
    assert volume.image.read_file("file") == file.content


def test_rule_6_a_read_waits_for_a_patch_on_its_way(rig):
    """
    drain:  finds page 5 uncached ........................... patches it
    reader:                        reads it into the lower cache
    """
    volume = rig.volume(cold_image(rig))
    with rig.mount(volume, SOON) as mount, checked_file(mount.path / "file", OLD) as file:
        with drain_stopped(mount, lambda: file.write(b"patch", 5 * PAGE + 10)):
            read = background(os.pread, file.descriptor, PAGE, 5 * PAGE)
            wait([read], RACE)
        assert read.result(PATIENCE) == file.content[5 * PAGE : 6 * PAGE]
        file.write(b"later", 5 * PAGE + 2000)
    assert volume.image.read_file("file") == file.content


def test_rule_6_a_prefetch_does_not_overtake_a_patch(rig):
    """
    drain:   finds page 5 uncached ............................... patches it
    opener:                        prefetches it into the lower cache
    """
    volume = rig.volume(cold_image(rig))
    with rig.mount(volume) as mount, opened(mount.path / "file") as descriptor:
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_RANDOM)
        for page in (5, 9):
            os.pread(descriptor, 1, page * PAGE)

    def write_and_close():
        with opened(mount.path / "file") as descriptor:
            with lower_file(mount, "file") as lower:
                for page in (5, 9):  # waits for this open's prefetch, to undo it
                    os.pread(lower, 1, page * PAGE)
                os.posix_fadvise(lower, 0, 0, os.POSIX_FADV_DONTNEED)
            os.pwrite(descriptor, b"patch", 5 * PAGE + 10)

    with rig.mount(volume) as mount:
        with drain_stopped(mount, write_and_close), opened(mount.path / "file"):
            time.sleep(RACE)
        assert mount.stats()["prefetches"] == 2
        wait_until_settled(rig, mount)
        with opened(mount.path / "file", os.O_RDONLY) as descriptor:
            assert os.pread(descriptor, 5, 5 * PAGE + 10) == b"patch"


def test_rule_6_a_whole_page_does_not_overtake_a_drain(rig):
    """
    drain:  finds page 5 uncached ............................ writes its older bytes
    writer:                        puts it in the lower cache
    """
    image = cold_image(rig)
    with (
        image.mounted() as lower,
        rig.mount(lower, SOON) as mount,
        checked_file(mount.path / "file", OLD) as file,
        drain_stopped(mount, lambda: file.write(b"older", 5 * PAGE + 10)),
    ):
        file.write(noise(PAGE, 1), 5 * PAGE)
    assert image.read_file("file") == file.content


def test_rule_6_a_patch_goes_before_an_append_that_caches_its_page(rig):
    """With blocks of four pages, XFS reads them all to append to one."""
    image, old = rig.image("xfs", mkfs=["-bsize=16384"]), OLD[: 2 * PAGE + 100]
    try:
        image.write_files({"file": old})
    except LabError:
        pytest.skip("this kernel mounts no XFS with blocks larger than a page")
    with (
        rig.mount(rig.volume(image), KEEP) as mount,
        checked_file(mount.path / "file", old) as file,
    ):
        file.write(b"patch", 10)
        file.write(b"append", len(old))
        os.fsync(file.descriptor)
        assert routes(mount) == {"patch": 5, "cache": 6}
    assert image.read_file("file") == file.content


def truncate(path, file):
    os.ftruncate(file.fileno(), 0)


def punch(path, file):
    fallocate(file.fileno(), PUNCH_HOLE, 0, len(OLD))


def unlink(path, file):
    path.unlink()
    file.close()


in_every_way = pytest.mark.parametrize("free", [truncate, punch, unlink])


def small_cold_image(rig):
    return cold_image(rig, size=32 * MIB, mkfs=["-m0"])


def give_every_free_block_to(path):
    fill = run("dd", "if=/dev/zero", f"of={path}", "bs=4k", "conv=fsync", check=False)
    assert "No space left" in fill.stderr


def assert_only_zeros_are_stored(image):
    with image.mounted() as root:
        for path in filter(Path.is_file, root.iterdir()):
            assert path.read_bytes().strip(b"\0")[:100] == b"", path.name
    image.fsck()


@in_every_way
def test_rule_6_no_patch_lands_in_a_freed_block(rig, free):
    """
    drain:   finds the block ............................................... patches it
    program:                  frees it, and another file takes and writes it
    """
    image = small_cold_image(rig)
    with rig.mount(rig.volume(image), SOON) as mount:
        path = mount.path / "file"

        def free_and_reuse():
            free(path, file)
            give_every_free_block_to(mount.path / "next")

        with path.open("r+b", buffering=0) as file:
            with drain_stopped(mount, lambda: os.pwrite(file.fileno(), b"patch", 5 * PAGE + 10)):
                race = background(free_and_reuse)
                # Only a program that has got past freeing is given the time to fill the disk.
                wait([race], RACE)
                wait([race], 10 * RACE * (mount.path / "next").exists())
            race.result(PATIENCE)
    assert_only_zeros_are_stored(image)


@in_every_way
def test_rule_6_what_was_held_for_a_freed_block_is_never_stored(rig, free):
    image = small_cold_image(rig)
    with rig.mount(rig.volume(image), KEEP) as mount:
        path = mount.path / "file"
        with path.open("r+b", buffering=0) as file:
            CheckedFile(file.fileno(), OLD).scatter(range(512))
            free(path, file)
            if free is not unlink:
                # Held bytes beyond the end would show once the file has grown over them.
                os.pwrite(file.fileno(), b"\0", len(OLD))
                assert not any(os.pread(file.fileno(), len(OLD), 0))
        wait_until_settled(rig, mount)
        give_every_free_block_to(mount.path / "next")
    assert_only_zeros_are_stored(image)


def test_rule_6_a_clone_is_ordered_against_patches(rig):
    image = cold_image(rig, "xfs")
    with (
        rig.mount(rig.volume(image), KEEP) as mount,
        checked_file(mount.path / "file", OLD) as file,
    ):
        file.scatter(range(0, 512, 2))
        cloned = bytes(file.content)
        with opened(mount.path / "clone", os.O_RDWR | os.O_CREAT) as clone:
            assert os.copy_file_range(file.descriptor, clone, len(OLD), 0, 0) == len(OLD)
        file.scatter(range(1, 512, 2))
    assert image.read_file("clone") == cloned
    assert image.read_file("file") == file.content


def test_rule_6_a_clone_replaces_what_is_held_for_its_destination(rig):
    image, source = cold_image(rig, "xfs"), noise(len(OLD), 1)
    image.write_files({"source": source})
    with (
        rig.mount(rig.volume(image), KEEP) as mount,
        checked_file(mount.path / "file", OLD) as file,
        opened(mount.path / "source", os.O_RDONLY) as original,
    ):
        file.scatter(range(0, 512, 2))
        assert os.copy_file_range(original, file.descriptor, len(OLD), 0, 0) == len(OLD)
    assert image.read_file("file") == image.read_file("source") == source


def set_immutable(path, immutable):
    with opened(path, os.O_RDONLY) as descriptor:
        (flags,) = struct.unpack("l", fcntl.ioctl(descriptor, FS_IOC_GETFLAGS, bytes(8)))
        flags = flags | FS_IMMUTABLE_FL if immutable else flags & ~FS_IMMUTABLE_FL
        fcntl.ioctl(descriptor, FS_IOC_SETFLAGS, struct.pack("l", flags))


def lose_a_write(rig, mount, lower):
    """The lower file refuses one drain, and is sound afterwards: only BASS knows of the loss."""
    with opened(mount.path / "file") as descriptor:
        os.pwrite(descriptor, b"lost", 10)
        set_immutable(lower / "file", True)
    wait_for(lambda: mount.stats()["drain_errors"], "the drain to fail")
    set_immutable(lower / "file", False)
    wait_for(lambda: not open_files(rig, mount), "the close")


def test_rule_7_a_lost_write_fails_the_next_fsync_of_any_process(rig):
    lower = rig.disk(cold_image(rig))
    mount = rig.mount(lower, KEEP)
    lose_a_write(rig, mount, lower)
    # The kernel forgets the inode. FUSE takes a remount only through the old system call.
    run("mount", "-o", "remount", "-i", mount.path, env={"LIBMOUNT_FORCE_MOUNT2": "always"})

    assert run("sync", mount.path / "file", check=False).returncode != 0
    run("sync", mount.path / "file")
    assert rig.bassctl("flush", mount.path, check=False).returncode != 0
    mount.flush()
    assert rig.bassctl("umount", mount.path, check=False).returncode != 0


def test_rule_7_every_open_hears_of_a_lost_write_once(rig):
    lower = rig.disk(cold_image(rig))
    mount = rig.mount(lower, KEEP)
    lose_a_write(rig, mount, lower)
    with opened(mount.path / "file") as first, opened(mount.path / "file") as second:
        for descriptor in (first, second):
            with pytest.raises(OSError):
                os.fdatasync(descriptor)
            os.fdatasync(descriptor)


@pytest.mark.parametrize("told_by", ["fsync", "open"])
def test_rule_7_lost_bytes_leave_the_cache(rig, told_by):
    """Mounted over its source, BASS keeps the kernel's cache from one open to the next."""
    lower, below = rig.disk(cold_image(rig)), rig.directory("below")
    run("mount", "--bind", "--make-private", lower, below)
    rig.defer(lambda: run("umount", "--lazy", below))
    mount = rig.mount(lower, KEEP, "absorb=always", at=lower)
    with opened(mount.path / "file") as descriptor, Mapping(descriptor, 2 * PAGE) as mapping:
        mapping.load(0, 1)  # keeps the page cached
        os.pwrite(descriptor, b"lost", 10)
        set_immutable(below / "file", True)
        os.lseek(descriptor, 0, os.SEEK_DATA)  # drains
        set_immutable(below / "file", False)
        assert mount.stats()["drain_errors"] == 1
        if told_by == "fsync":
            assert outcome(os.fsync, descriptor) == "EPERM"
            assert mapping.load(0, PAGE) == OLD[:PAGE]
    wait_for(lambda: not open_files(rig, mount), "the close")
    assert (mount.path / "file").read_bytes() == OLD


@pytest.mark.parametrize("absorb", ["always", "never"])
def test_rule_7_a_user_gets_no_reserved_blocks_through_roots_open(rig, absorb):
    image = rig.image("ext4", size=96 * MIB, mkfs=["-m40"])
    with rig.mount(rig.disk(image), f"absorb={absorb}") as mount:
        usage = os.statvfs(mount.path)
        reserved = usage.f_bfree - usage.f_bavail
        path = mount.path / "file"
        with opened(path, os.O_RDWR | os.O_CREAT) as descriptor:
            os.fchmod(descriptor, 0o666)
            fill = run(*NOBODY, "dd", "if=/dev/zero", f"of={path}", "bs=30000", check=False)
            assert "No space left" in fill.stderr
            os.fsync(descriptor)
        assert os.statvfs(mount.path).f_bfree >= reserved - 16
        assert mount.stats()["drain_errors"] == 0


@pytest.mark.parametrize("command", ["fallocate -l 30M", "cp source"], ids=["fallocate", "copy"])
def test_rule_7_a_user_gets_no_reserved_blocks_without_writing(rig, command):
    """The rest would fit, but only in the reserve. cp uses copy_file_range."""
    image = rig.image("ext4", size=96 * MIB, mkfs=["-m40"])
    image.write_files({"source": noise(30 * MIB), "file": b""})
    with rig.mount(rig.disk(image)) as mount:
        (mount.path / "file").chmod(0o666)
        result = run(*NOBODY, *command.split(), "file", cwd=mount.path, check=False)
        assert "No space left" in result.stderr


def test_rule_7_with_little_space_only_overwrites_are_held(rig):
    image = cold_image(rig, size=16 * MIB)
    with rig.mount(rig.disk(image), KEEP) as mount, checked_file(mount.path / "file", OLD) as file:
        file.write(b"over", 10)
        assert mount.stats()["absorbed_writes"] == 1
        offsets = random.Random(1).sample(range(len(OLD), 64 * MIB, PAGE), 8192)
        with pytest.raises(OSError) as failure:
            for offset in offsets:
                os.pwrite(file.descriptor, b"new", offset)
        assert failure.value.errno == errno.ENOSPC
        assert mount.stats()["absorbed_writes"] == 1
        os.fsync(file.descriptor)


def test_rule_7_space_that_a_waiting_call_will_take_is_not_promised(rig):
    """The allocation waits for a thaw, so statfs still shows all of the space as free."""
    lower = rig.disk(cold_image(rig, size=96 * MIB, mkfs=["-m0"]))
    os.truncate(lower / "file", 64 * MIB)
    (lower / "filler").touch()
    with (
        rig.mount(lower, KEEP, "absorb=always") as mount,
        opened(mount.path / "file") as file,
        opened(mount.path / "filler") as filler,
    ):
        run("fsfreeze", "--freeze", lower)
        try:
            allocation = background(outcome, os.posix_fallocate, filler, 0, 1024 * MIB)
            assert still_waits(allocation)
            write = background(outcome, os.pwrite, file, b"new", 32 * MIB)
            wait([write], RACE)
        finally:
            run("fsfreeze", "--unfreeze", lower)
        assert allocation.result(PATIENCE) == "ENOSPC"
        write.result(PATIENCE)
        assert outcome(os.fsync, file) != "ENOSPC"
        assert mount.stats()["absorbed_writes"] == 0
