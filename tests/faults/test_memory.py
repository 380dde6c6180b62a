"""The volume's queue stays within its memory while the target takes nothing (safety rule 10)."""

from tests.lab import MIB, wait_for
from tests.lab.background import PATIENCE, background, still_waits
from tests.lab.contents import blank, marked, stored
from tests.lab.device import AT, LARGE, attached
from tests.lab.scsi_proxy import BUSY, ScsiProxy


def test_writers_wait_at_the_memory_limit(rig):
    volume, data = rig.volume(blank(rig)), marked(b"much", 12 * MIB)

    def write_all(device):
        for offset in range(0, len(data), LARGE):
            device.write(offset, data[offset : offset + LARGE])

    with attached(rig, volume.url, "memory=8M") as device:
        with volume.network.stalled():
            writer = background(write_all, device)
            wait_for(lambda: writer.done() or device.stats()["memory_waits"], "the limit")
            assert still_waits(writer) and device.stats()["queued_bytes"] < 8 * MIB
        writer.result(PATIENCE)
    assert stored(volume.image, 0, len(data)) == data


def test_a_flush_that_frees_too_little_leaves_writers_waiting(rig):
    """The target stores one small write, and is too busy for the large ones behind it."""
    volume = rig.volume(blank(rig), mailbox=False)
    proxy = ScsiProxy(rig, volume)

    def write_much(device):
        for offset in range(4 * MIB, 8 * MIB, LARGE):
            device.write(offset, marked(b"much", LARGE))

    with attached(rig, proxy.url, "memory=8M") as device:
        proxy.rule = lambda command: BUSY if command.kind == "write" else None
        device.write(AT, marked(b"little"))
        writer = background(write_much, device)
        wait_for(lambda: device.stats()["memory_waits"], "the limit")
        before = device.stats()
        proxy.rule = (
            lambda command: BUSY if command.kind == "write" and len(command.sectors) > 8 else None
        )
        wait_for(lambda: device.stats()["flushes"] > before["flushes"], "the flush")
        assert still_waits(writer) and device.stats()["queued_bytes"] < before["queued_bytes"]
        proxy.rule = lambda _: None
        writer.result(PATIENCE)


def test_a_huge_write_is_not_taken_in_all_at_once(rig):
    """The kernel sends its parts side by side, and each is in memory while it waits for room."""
    volume, data = rig.volume(rig.image(None, 128 * MIB)), marked(b"huge", MIB) * 96
    with attached(rig, volume.url, "memory=8M") as device:
        with volume.network.stalled():
            writer = background(device.write, 0, data)
            wait_for(lambda: device.stats()["memory_waits"], "the limit")
            assert still_waits(writer) and device.stats()["queued_bytes"] < 48 * MIB
        writer.result(PATIENCE)
    assert stored(volume.image, 0, len(data)) == data
