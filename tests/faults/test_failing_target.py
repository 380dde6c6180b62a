"""The target's own storage is full, or fails."""

import errno
import os
import random

import pytest

from tests.lab import MIB, run
from tests.lab.commands import abandon
from tests.lab.contents import BLOCK, marked, small_image
from tests.lab.files import write_synced
from tests.lab.load import mount_for_workload
from tests.lab.stack import on_both_targets
from tests.lab.store import FLUSHES, READS, WRITES, StorageHost
from tests.lab.workload import Workload


@on_both_targets
@pytest.mark.parametrize("kinds", [WRITES, FLUSHES])
def test_a_failing_target_fails_the_next_fsync(rig, mailbox, kinds):
    image = small_image(rig)
    workload = Workload(image, seed=8)
    host = StorageHost(rig, image, mailbox)
    mount = mount_for_workload(rig, host.volume, "timeout=2")
    workload.run(mount, 24)
    with (mount.path / "cold-0").open("r+b", buffering=0) as file:
        host.store.fail(kinds, errno.EIO)
        workload.ledger.writing("cold-0", 5000, b"never durable")
        os.pwrite(file.fileno(), b"never durable", 5000)
        with pytest.raises(OSError):
            os.fsync(file.fileno())
    assert mount.status()["state"] == "degraded"
    assert mount.stats()["target_errors"] > 0
    assert rig.bassctl("umount", mount.path, check=False).returncode == 1
    host.power_off()
    mount.kill()
    workload.verify()


def on_little_space(rig, mailbox):
    """A sparse image on a file system that has 2 MiB left."""
    pool = rig.directory("pool")
    run("mount", "-t", "tmpfs", "-o", "size=64M", "pool", pool)
    image = small_image(rig).copy(pool / "lun.img")
    image.write_files({"early": marked(b"early")})
    free = os.statvfs(pool)
    (pool / "ballast").write_bytes(bytes(free.f_bavail * free.f_frsize - 2 * MIB))
    return rig.volume(image, mailbox=mailbox), pool / "ballast"


@on_both_targets
def test_a_full_target_fails_the_next_fsync(rig, mailbox):
    volume, ballast = on_little_space(rig, mailbox)
    mount = rig.mount(volume, "timeout=2")
    with pytest.raises(OSError):
        write_synced(mount, "big", random.Random(1).randbytes(4 * MIB))
    abandon(rig, mount)
    ballast.unlink()
    assert volume.image.read_file("early") == marked(b"early")
    volume.image.fsck()


def test_a_read_error_fails_that_read_alone(rig):
    image = small_image(rig)
    image.write_files({"file": (content := marked(b"file", 4 * BLOCK))})
    host = StorageHost(rig, image)
    with rig.mount(host.volume) as mount:
        with (mount.path / "file").open("rb", buffering=0) as file:
            host.store.fail(READS, errno.EIO)
            with pytest.raises(OSError, match="Input/output"):
                file.read()
            host.store.release()
        assert (mount.path / "file").read_bytes() == content
        write_synced(mount, "later", b"fine")
    image.fsck()
