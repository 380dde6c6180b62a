"""A patch that the target cannot merge is its own file's loss, however late that is asked about."""

import os
import threading

import pytest

from tests.lab import MIB, run, wait_for
from tests.lab.absorbing import open_files
from tests.lab.background import PATIENCE, background
from tests.lab.contents import noise
from tests.lab.files import opened
from tests.lab.slow_store import SlowStore
from tests.lab.system import PAGE, Mapping, outcome

OLD = noise(MIB)
BAD = 100 * PAGE


def spoilable(rig):
    """A mount, and a call that makes the block at BAD in the file "damaged" unreadable."""
    image = rig.image(size=64 * MIB, mkfs=["-b4096"])
    image.write_files({"damaged": OLD, "sound": OLD})
    block = int(run("debugfs", "-R", f"bmap /damaged {BAD // PAGE}", image.path).stdout)
    store = SlowStore(rig, image, device=True)
    mount = rig.mount(store.export(), "absorb=always", "diff=off")
    if mount.feature("patch") != "on":
        pytest.skip("this kernel has no cachestat")
    return mount, lambda: store.spoil(block * PAGE)


def drop_lower_cache(mount, inode):
    for descriptor in os.scandir(f"/proc/{mount.pids[0]}/fd"):
        if descriptor.is_file() and descriptor.stat().st_ino == inode:
            with opened(descriptor.path, os.O_RDONLY) as lower:
                os.posix_fadvise(lower, 0, 0, os.POSIX_FADV_DONTNEED)


@pytest.mark.parametrize("restarts", [False, True], ids=["running on", "restarted"])
def test_a_file_that_was_closed_and_forgotten_still_hears_of_it(rig, restarts):
    mount, spoil = spoilable(rig)
    spoil()
    with opened(mount.path / "damaged") as file:
        os.pwrite(file, b"lost", BAD + 10)
    wait_for(lambda: not open_files(rig, mount) and mount.stats()["patch_route_bytes"], "the drain")
    # The kernel forgets the inode. FUSE takes a remount only through the old system call.
    run("mount", "-o", "remount", "-i", mount.path, env={"LIBMOUNT_FORCE_MOUNT2": "always"})

    with opened(mount.path / "sound") as sound:
        os.pwrite(sound, b"kept", BAD + 10)
        os.fsync(sound)
    if restarts:
        mount.restart()
    with opened(mount.path / "damaged", os.O_RDONLY) as file:
        assert [outcome(os.fsync, file) for _ in range(2)] == ["EIO", None]
    assert rig.bassctl("flush", mount.path, check=False).returncode != 0
    mount.flush()


def test_each_open_hears_of_it_once_across_a_restart(rig):
    mount, spoil = spoilable(rig)
    spoil()
    with opened(mount.path / "damaged") as told, opened(mount.path / "damaged") as untold:
        os.pwrite(told, b"lost", BAD + 10)
        assert outcome(os.fsync, told) == "EIO"
        assert rig.bassctl("flush", mount.path, check=False).returncode != 0
        mount.restart()
        assert [outcome(os.fsync, file) for file in (told, untold, untold)] == [None, "EIO", None]
    mount.flush()


def test_lost_bytes_leave_the_cache_while_a_mapping_is_stored_to(rig):
    """Dropping the cache writes the mapping's pages back, in the middle of the fsync."""
    mount, spoil = spoilable(rig)
    with opened(mount.path / "damaged") as file, Mapping(file, len(OLD)) as mapping:
        assert mapping.load(BAD, PAGE) == OLD[BAD : BAD + PAGE]
        drop_lower_cache(mount, os.fstat(file).st_ino)
        spoil()
        enough = threading.Event()

        def keep_storing():
            while not enough.is_set():
                mapping.store(0, b"stored")

        storer = background(keep_storing)
        try:
            os.pwrite(file, b"lost", BAD + 10)
            assert os.pread(file, 4, BAD + 10) == b"lost"
            assert background(outcome, os.fsync, file).result(PATIENCE) == "EIO"
        finally:
            enough.set()
            storer.result(PATIENCE)
        assert outcome(os.pread, file, 4, BAD + 10) in ("EIO", OLD[BAD + 10 : BAD + 14])
        assert os.pread(file, 6, 0) == b"stored"
