"""Discards are answered before they are sent. The target then is slow with them, or fails them."""

import os

import pytest

from tests.lab import MIB, run, wait_for
from tests.lab.background import PATIENCE, background, still_waits
from tests.lab.contents import BLOCK, blank, marked, stored
from tests.lab.device import AT, in_use
from tests.lab.scsi_proxy import ABORTED_COMMAND, BUSY, MEDIUM_ERROR, WRITE_SAME, ScsiProxy
from tests.lab.stack import on_both_targets
from tests.lab.system import outcome

both_refusals = pytest.mark.parametrize(
    "refusal", [MEDIUM_ERROR, ABORTED_COMMAND], ids=["failed", "ends the connection"]
)


@on_both_targets
def test_io_goes_on_while_a_discard_hangs(rig, mailbox):
    volume = rig.volume(blank(rig), mailbox=mailbox, thin_provisioning=1)
    proxy = ScsiProxy(rig, volume)
    with in_use(rig, proxy.url) as device:
        proxy.rule = lambda c: BUSY if c.opcode == WRITE_SAME else None
        discard = background(device.discard, 2 * AT, MIB)
        wait_for(lambda: any(command.refusal for command in proxy.commands), "the discard")
        assert not still_waits(discard)
        assert device.read(4 * AT) == bytes(BLOCK)
        device.write(AT, marked(b"elsewhere"))
        wait_for(lambda: stored(volume.image, AT) == marked(b"elsewhere"), "the other write")

        device.write(2 * AT + BLOCK, marked(b"later"))
        assert device.read(2 * AT, 2 * BLOCK) == bytes(BLOCK) + marked(b"later")
        sync = background(device.sync)
        assert still_waits(sync)
        proxy.rule = lambda _: None
        sync.result(PATIENCE)
        assert stored(volume.image, 2 * AT, 2 * BLOCK) == bytes(BLOCK) + marked(b"later")


@on_both_targets
@both_refusals
def test_discards_that_the_target_fails_still_leave_zeros_and_fail_no_sync(rig, refusal, mailbox):
    """The loop device also discards to write zeros."""
    volume = rig.volume(blank(rig), mailbox=mailbox, thin_provisioning=1)
    proxy = ScsiProxy(rig, volume)
    with in_use(rig, proxy.url) as device:
        device.write(AT, marked(b"old", MIB))
        device.sync()
        proxy.rule = lambda command: refusal if command.opcode == WRITE_SAME else None
        with volume.network.stalled():
            for offset in range(AT, AT + MIB, MIB // 16):
                device.discard(offset, MIB // 16)
        device.sync()
        assert stored(volume.image, AT, MIB) == bytes(MIB)
        assert "fails discards" in rig.logs()


@both_refusals
def test_a_discard_too_large_to_answer_ahead_fails_alone(rig, refusal):
    volume = rig.volume(rig.image(None, 400 * MIB), mailbox=False, thin_provisioning=1)
    proxy = ScsiProxy(rig, volume)
    with in_use(rig, proxy.url) as device:
        proxy.rule = lambda command: refusal if command.opcode == WRITE_SAME else None
        assert outcome(device.discard, 8 * MIB, 300 * MIB) == "EIO"
        device.write(AT, marked(b"later"))
        device.sync()
    assert stored(volume.image, AT) == marked(b"later")


def test_passing_errors_of_a_discard_do_not_fill_a_thin_pool_with_zeros(rig):
    pool = rig.directory("pool")
    run("mount", "-t", "tmpfs", "-o", "size=8M", "pool", pool)
    image = rig.image(None, 32 * MIB).copy(pool / "lun.img")
    proxy = ScsiProxy(rig, rig.volume(image, mailbox=False, thin_provisioning=1))
    errors = [MEDIUM_ERROR] * 4
    with in_use(rig, proxy.url) as device:
        free = os.statvfs(pool).f_bavail
        proxy.rule = lambda c: errors.pop() if errors and c.opcode == WRITE_SAME else None
        device.discard(8 * MIB, 16 * MIB)
        device.sync()
        assert not errors and os.statvfs(pool).f_bavail == free


def test_a_long_discard_that_gets_on_is_not_taken_for_a_stuck_one(rig):
    """Each gigabyte is one command, and takes a third of the timeout."""
    volume = rig.volume(rig.image(None, 4096 * MIB), mailbox=False, thin_provisioning=1)
    with in_use(rig, volume.url, "timeout=3") as device:
        volume.network.shape(1_000_000)
        outcome(device.discard, 8 * MIB, 4000 * MIB)
        volume.network.shape(0)
        device.write(AT, marked(b"later"))
        device.sync()
        assert "no progress" not in rig.logs()


def test_a_discarded_range_can_be_read_while_flushes_fail(rig):
    proxy = ScsiProxy(rig, rig.volume(blank(rig), mailbox=False, thin_provisioning=1))
    with in_use(rig, proxy.url, "timeout=5", detach=False) as device:
        proxy.rule = lambda command: MEDIUM_ERROR if command.kind == "flush" else None
        device.discard(2 * AT, MIB)
        device.write(2 * AT + BLOCK, marked(b"new"))
        assert device.read(2 * AT, 2 * BLOCK) == bytes(BLOCK) + marked(b"new")
