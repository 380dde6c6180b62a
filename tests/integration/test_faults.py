"""One short run through each kind of fault. tests/faults has the thorough ones."""

import random

import pytest

from tests.lab import LabError
from tests.lab.background import PATIENCE
from tests.lab.contents import small_image
from tests.lab.load import Load, assert_every_path_was_taken, mount_for_workload
from tests.lab.stack import on_both_targets
from tests.lab.store import FLUSHES, StorageHost
from tests.lab.workload import Workload


@on_both_targets
def test_a_busy_mount_rides_out_a_cut_connection_and_a_power_cut(rig, mailbox):
    image = small_image(rig)
    workload = Workload(image, seed=1)
    host = StorageHost(rig, image, mailbox)
    with mount_for_workload(rig, host.volume) as mount:
        load = Load(workload, mount)
        load.advance(24)
        host.volume.network.cut()
        load.advance(24)
        host.store.hold(FLUSHES)
        host.store.wait_until_caught()
        host.power_off(random.Random(1))
        host.power_on()
        load.advance(24)
        if mailbox:
            host.volume.mailbox.kill()
            mount.wait_for_feature("mailbox", "failed")
            load.advance(24)
        load.finish()
        assert mount.stats()["replays"] > 0
        assert_every_path_was_taken(mount, mailbox)
    workload.ledger.synced()
    host.power_off()
    workload.verify()


def test_what_was_synced_survives_the_loss_of_both_hosts(rig):
    image = small_image(rig)
    workload = Workload(image, seed=2)
    host = StorageHost(rig, image)
    mount = mount_for_workload(rig, host.volume)
    load = Load(workload, mount)
    load.advance(48)
    host.power_off(random.Random(2))
    mount.kill()
    assert isinstance(load.outcome.exception(PATIENCE), (OSError, LabError))
    mount.umount(force=True)
    workload.verify()


def test_the_ledger_notices_a_lost_sync_and_a_damaged_neighbour(rig):
    workload = Workload(small_image(rig), seed=3)
    ledger = workload.ledger
    with workload.image.mounted() as root:
        content = (root / "warm").read_bytes()
        ledger.writing("warm", 10, b"promised")
        ledger.check(root)
        ledger.synced("warm")
        with pytest.raises(LabError, match="wrong bytes from 10 to 17"):
            ledger.check(root)
        (root / "warm").write_bytes(content[:10] + b"promised" + content[18:])
        ledger.check(root)
        (root / "warm").write_bytes(content[:10] + b"promised!" + content[19:])
        with pytest.raises(LabError, match="wrong bytes from 18 to 18"):
            ledger.check(root)
