"""The cache answers only for a LUN that is still ours, and as we left it (safety rule 12)."""

from tests.lab import MIB, Rig, wait_for
from tests.lab.background import PATIENCE, background, still_waits
from tests.lab.cache_disk import stopped
from tests.lab.contents import BLOCK, blank, changed, marked, noise, store_directly, stored
from tests.lab.device import AT, LARGE, attached, in_use
from tests.lab.rig import MAILBOX_LUN


def state_of(rig, device):
    return rig.bassctl("status", device.path, check=False).returncode


def test_a_host_that_is_cut_off_serves_nothing_that_its_heir_may_have_changed(rig):
    volume = rig.volume(blank(rig), mailbox=False)
    with Rig() as other, in_use(rig, volume.url, detach=False) as device:
        device.write(AT, marked(b"old"))
        device.sync()
        volume.network.refuse()
        volume.network.cut()
        wait_for(lambda: state_of(rig, device) != 0, "the loss to be noticed")
        heir = ("initiator-name=iqn.2026-01.test:heir", "takeover")
        with attached(other, volume.target.url(), *heir) as taken:
            taken.write(AT, marked(b"new"))
            taken.sync()
            read = background(device.read, AT)
            assert still_waits(read)
            volume.network.resume()
            assert isinstance(read.exception(PATIENCE), OSError)


def test_a_change_among_the_targets_luns_empties_the_cache(rig):
    """Another LUN may have stood in for ours meanwhile."""
    volume = rig.volume(blank(rig), mailbox=False)
    with in_use(rig, volume.url) as device:
        assert device.read(AT) == bytes(BLOCK)
        store_directly(volume.image, AT, marked(b"ours"))
        volume.target.add_lun(MAILBOX_LUN + 1, blank(rig).path)
        wait_for(lambda: device.read(AT) == marked(b"ours"), "the block to be fetched again")


def test_the_source_of_a_copy_is_not_overwritten_under_it(rig):
    volume = rig.volume(blank(rig))
    old, new = noise(LARGE, 1), noise(LARGE, 2)
    store_directly(volume.image, 4 * MIB, old)
    with in_use(rig, volume.url) as device:
        assert device.read(4 * MIB, LARGE) == old
        with stopped(volume.mailbox.process.pid):
            device.write(8 * MIB, old)
            wait_for(lambda: device.stats()["twin_hits"] > 0, "the batch to be sent")
            device.write(4 * MIB, new)
            sync = background(device.sync)
            assert still_waits(sync)
        sync.result(PATIENCE)
        assert device.stats()["hint_refusals"] == 0
    assert (stored(volume.image, 4 * MIB, LARGE), stored(volume.image, 8 * MIB, LARGE)) == (
        new,
        old,
    )


def test_a_source_that_is_not_as_believed_costs_only_itself(rig):
    volume = rig.volume(blank(rig))
    store_directly(volume.image, 4 * MIB, marked(b"source"))
    with in_use(rig, volume.url) as device:
        device.read(AT)
        device.read(4 * MIB)
        store_directly(volume.image, 4 * MIB, changed(marked(b"source")))
        device.write(8 * MIB, marked(b"source"))
        device.sync()
        before = device.stats()
        assert (before["hint_refusals"], stored(volume.image, 8 * MIB)) == (1, marked(b"source"))
        assert device.read(4 * MIB) == changed(marked(b"source"))
        device.read(AT)
        assert device.stats()["fetched_bytes"] - before["fetched_bytes"] == BLOCK
