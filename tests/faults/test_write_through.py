"""A stock target that reports its write cache off needs no flush command."""

from tests.lab.contents import BLOCK, blank, marked, stored
from tests.lab.device import AT, in_use
from tests.lab.rig import DATA_LUN
from tests.lab.scsi_proxy import MODE_CHANGED, ScsiProxy
from tests.lab.store import StorageHost


def set_write_cache(host, enabled):
    """The caching mode page, as tgt-admin sets it for `write-cache`."""
    page = [8, 0, 18, 0x14 if enabled else 0x10, 0, 255, 255, 0, 0, 255, 255, 255, 255, 0x80, 0x14]
    host.volume.target.update_lun(DATA_LUN, mode_page=":".join(map(str, page + [0] * 6)))


def host_without_cache(rig):
    host = StorageHost(rig, blank(rig), mailbox=False, thin_provisioning=1)
    set_write_cache(host, False)
    return host, ScsiProxy(rig, host.volume)


def flushes_for(proxy, device, data):
    before = len(proxy.seen("flush"))
    device.write(AT, data)
    device.sync()
    return len(proxy.seen("flush")) - before


def test_a_sync_sends_no_flush_and_is_durable(rig):
    host, proxy = host_without_cache(rig)
    with in_use(rig, proxy.url) as device:
        assert flushes_for(proxy, device, marked(b"data")) == 0
        assert stored(host.image, AT) == marked(b"data")


def test_a_cache_that_is_turned_on_in_silence_holds_no_synced_write(rig):
    host, proxy = host_without_cache(rig)
    with in_use(rig, proxy.url) as device:
        set_write_cache(host, True)
        flushes_for(proxy, device, marked(b"data"))
        assert stored(host.image, AT) == marked(b"data")


def test_a_cache_that_is_announced_is_flushed(rig):
    host, proxy = host_without_cache(rig)
    with in_use(rig, proxy.url) as device:
        set_write_cache(host, True)
        news = [MODE_CHANGED]
        proxy.rule = lambda command: news.pop() if news and command.kind == "write" else None
        flushes_for(proxy, device, marked(b"meets the news"))
        assert flushes_for(proxy, device, marked(b"data")) == 1


def test_a_discard_is_flushed_all_the_same(rig):
    host, proxy = host_without_cache(rig)
    with in_use(rig, proxy.url) as device:
        flushes_for(proxy, device, marked(b"data"))
        device.discard(AT, BLOCK)
        device.sync()
        assert stored(host.image, AT) == bytes(BLOCK)
