"""What is left out of a write is really at the target (safety rules 2 and 13)."""

import pytest

from tests.lab import MIB
from tests.lab.contents import BLOCK, blank, changed, colliding, marked, store_directly, stored
from tests.lab.device import AT, LARGE, attached, in_use
from tests.lab.rig import MAILBOX_LUN
from tests.lab.scsi_proxy import ScsiProxy
from tests.lab.sender import digest
from tests.lab.stack import on_both_targets
from tests.lab.store import StorageHost


@on_both_targets
def test_a_block_cached_before_a_discard_is_not_relied_on(rig, mailbox):
    host = StorageHost(rig, blank(rig), mailbox, thin_provisioning=1)
    with attached(rig, host.volume.url) as device:
        device.write(AT, marked(b"cache"))
        device.sync()
        device.discard(AT, BLOCK)
        device.sync()
        assert stored(host.image, AT) == bytes(BLOCK)
        device.write(AT, changed(marked(b"cache")))
        device.sync()
        assert stored(host.image, AT) == changed(marked(b"cache"))


def test_the_changes_to_one_block_travel_in_one_command(rig):
    """Or a crash of the guest could tear the block, which XFS's recovery does not repair."""
    volume = rig.volume(blank(rig), mailbox=False)
    proxy = ScsiProxy(rig, volume)
    with attached(rig, proxy.url) as device:
        device.write(AT, marked(b"cache"))
        device.sync()
        device.write(AT, changed(changed(marked(b"cache"), 100), 3000))
        device.sync()
    assert [len(command.sectors) for command in proxy.seen("write")] == [8, 6]


def test_a_delta_against_the_wrong_base_is_sent_again_whole(rig):
    volume = rig.volume(blank(rig))
    with attached(rig, volume.url) as device:
        device.write(AT, marked(b"cache"))
        device.sync()
        store_directly(volume.image, AT + 3000, b"behind its back")
        device.write(AT, changed(marked(b"cache")))
        device.sync()
        assert stored(volume.image, AT) == changed(marked(b"cache"))
        assert device.stats()["hint_refusals"] == 1


def test_a_base_that_is_crafted_to_collide_is_refused_all_the_same(rig):
    volume = rig.volume(blank(rig))
    meant, planted = (colliding(marked(b"cache"), variant) for variant in (1, 2))
    assert digest(changed(meant)) == digest(changed(planted))
    with in_use(rig, volume.url) as device:
        device.write(AT, meant)
        device.sync()
        store_directly(volume.image, AT, planted)
        device.write(AT, changed(meant))
        device.sync()
        assert stored(volume.image, AT) == changed(meant)
        assert device.stats()["hint_refusals"] == 1


def test_each_mount_has_a_key_of_its_own(rig):
    proxy = ScsiProxy(rig, rig.volume(blank(rig)))
    for marker in b"one", b"two":
        with attached(rig, proxy.url) as device:
            device.write(AT, marked(marker))
            device.sync()
    messages = [bytes(command.data) for command in proxy.commands if command.lun == MAILBOX_LUN]
    keys = {message[56:72] for message in messages if message.startswith(b"BASSMAIL\2\0\1")}
    assert len(keys) == 2


def test_no_part_of_a_refused_batch_is_written(rig):
    host = StorageHost(rig, blank(rig))
    blocks = marked(b"sound") + marked(b"spoilt")
    with in_use(rig, host.volume.url) as device:
        device.write(AT, blocks)
        device.sync()
        store_directly(host.image, AT + BLOCK + 3000, b"behind its back")
        blocks = changed(changed(blocks, 100, b"only once"), BLOCK + 100)
        device.write(AT, blocks)
        device.sync()
        assert device.stats()["hint_refusals"] == 1
    assert sum(b"only once" in event.data for event in host.store.events()) == 1
    assert stored(host.image, AT, 2 * BLOCK) == blocks


def test_a_sector_that_differs_in_one_byte_is_not_left_out(rig):
    volume, block = rig.volume(blank(rig), mailbox=False), bytearray(marked(b"first"))
    with in_use(rig, volume.url) as device:
        for positions in [(0,), (BLOCK - 1,), (511, 2000), (2000, BLOCK - 512), (2000, BLOCK - 1)]:
            for position in positions:
                block[position] ^= 1
            device.write(2 * AT, block)
            device.sync()
            assert stored(volume.image, 2 * AT) == block


# Each covers the last sector of the block at 12 MiB. A stream adds nothing to the block cache.
OVERWRITES = {
    "block": (12 * MIB, BLOCK),
    "part": (12 * MIB + BLOCK - 512, 512),
    "stream": (0, 13 * MIB),
}


@on_both_targets
@pytest.mark.parametrize("overwrite", OVERWRITES)
def test_a_block_cached_before_an_overwrite_is_not_relied_on(rig, overwrite, mailbox):
    volume, (start, length) = rig.volume(blank(rig), mailbox=mailbox), OVERWRITES[overwrite]
    between = marked(b"in between", length)
    with in_use(rig, volume.url) as device:
        device.write(12 * MIB, marked(b"cache"))
        device.sync()
        for offset in range(0, length, LARGE):
            device.write(start + offset, between[offset : offset + LARGE])
        device.sync()
        device.write(12 * MIB, changed(marked(b"cache")))
        device.sync()
        assert stored(volume.image, 12 * MIB) == changed(marked(b"cache"))
        assert device.stats()["hint_refusals"] == 0
