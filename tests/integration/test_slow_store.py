"""The rig's slow disk does what the tests above it rely on."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.lab import MIB
from tests.lab.slow_store import SlowStore

both_kinds = pytest.mark.parametrize("device", [False, True], ids=["file", "device"])


@both_kinds
def test_reads_wait_side_by_side_and_are_counted(rig, device):
    store = SlowStore(rig, rig.image(None, 16 * MIB), device)
    with store.path.open("rb") as file, ThreadPoolExecutor(8) as pool:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        store.drop_cache()
        store.delay(0.5)
        store.reset_counts()
        list(pool.map(lambda n: os.pread(file.fileno(), 1, n * MIB), range(8)))
    assert store.counts() == (8, 0, 8)


@both_kinds
def test_a_spoiled_block_fails_until_all_of_it_is_written(rig, device):
    store = SlowStore(rig, rig.image(None, 16 * MIB), device)
    store.spoil(MIB)
    with store.path.open("r+b", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        for attempt in (os.pread, lambda fd, _, offset: os.pwrite(fd, b"x", offset)):
            with pytest.raises(OSError) as failure:
                attempt(file.fileno(), 1, MIB + 5)
            assert failure.value.errno == errno.EIO
        assert os.pread(file.fileno(), 1, MIB + 4096) == b"\0"
        os.pwrite(file.fileno(), b"y" * 4096, MIB)
        store.drop_cache()
        assert os.pread(file.fileno(), 1, MIB + 5) == b"y"


@both_kinds
def test_a_mount_works_over_it(rig, device):
    image = rig.image()
    image.write_files({"f": bytes(MIB)})
    store = SlowStore(rig, image, device)
    volume = store.export()
    store.delay(0.001)
    with rig.mount(volume) as mount:
        with (mount.path / "f").open("r+b", buffering=0) as file:
            os.pwrite(file.fileno(), b"new", 70000)
            os.fsync(file.fileno())
        assert mount.status()["features"]["mailbox"]["state"] == "on"
    assert store.counts().reads > 0
    assert image.read_file("f") == bytes(70000) + b"new" + bytes(MIB - 70003)
