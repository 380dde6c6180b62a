"""What the volume puts on the wire, with the file system mounted straight on it."""

import contextlib
import mmap
import os
import random
import time

import pytest

from tests.lab import MIB, run
from tests.lab.contents import noise
from tests.lab.image import loop_device
from tests.lab.scsi_proxy import DATA_IN, RESERVE_IN, Refusal, ScsiProxy

PAGE = 4096
INVALID_FIELD = Refusal(0x02, 0x05, 0x2400)


def volume_with(rig, content, fs="ext4", block_size=512, **options):
    image = rig.image(fs, block_size=block_size)
    image.write_files({"f": content})
    return rig.volume(image, **options)


def assert_stored(volume, content, name="f"):
    assert volume.image.read_file(name) == content
    volume.image.fsck()


def rewrite_pages(path, content, count):
    """Changes a byte in two sectors of some pages, and writes them whole as a database would."""
    with path.open("r+b", buffering=0) as file:
        for start in range(0, count * 2 * PAGE, 2 * PAGE):
            page = bytearray(os.pread(file.fileno(), PAGE, start))
            page[9] ^= 1
            page[900] ^= 1
            content[start : start + PAGE] = page
            os.pwrite(file.fileno(), page, start)
        os.fdatasync(file.fileno())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mailbox", "diff", "least", "most"),
    [(True, "on", 0, 60), (False, "on", 1024, 1250), (True, "off", PAGE, 4300)],
    ids=["bytes", "sectors", "pages"],
)
def test_a_rewritten_page_costs_its_difference(rig, mailbox, diff, least, most):
    content = bytearray(noise(8 * MIB))
    volume = volume_with(rig, content, mailbox=mailbox)
    with rig.mount(volume, "overlay=off", f"diff={diff}", "fs-options=lazytime") as mount:
        before = volume.network.traffic()
        rewrite_pages(mount.path / "f", content, 1000)
        assert least <= (volume.network.traffic() - before).sent / 1000 <= most
    assert_stored(volume, content)


def test_a_log_of_changed_pages_costs_their_changes(rig):
    content, log = noise(MIB), b""
    volume = volume_with(rig, content)
    with rig.mount(volume, "overlay=off", "compress=off") as mount:
        (mount.path / "f").read_bytes()
        before = mount.stats()["sent_bytes"]
        for number in random.Random(1).sample(range(MIB // PAGE), 200):
            page = content[number * PAGE : (number + 1) * PAGE]
            log += noise(24, number + 1) + page[:2000] + noise(100, number + 1000) + page[2100:]
        with (mount.path / "log").open("wb", buffering=0) as file:
            for start in range(0, len(log), 8 * PAGE):
                file.write(log[start : start + 8 * PAGE])
                os.fsync(file.fileno())
        stats = mount.stats()
        assert stats["sent_bytes"] - before < len(log) / 4
        assert stats["copy_hits"] >= 190 and stats["hint_refusals"] == 0
    assert_stored(volume, log, "log")


def test_stores_through_a_mapping_cost_their_difference(rig):
    content = bytearray(noise(8 * MIB))
    volume = volume_with(rig, content)
    with rig.mount(volume, "overlay=off") as mount:
        before = mount.stats()["sent_bytes"]
        with (mount.path / "f").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
            for offset in random.Random(1).sample(range(len(content)), 300):
                mapping[offset] = content[offset] = content[offset] ^ 1
            mapping.flush()
        assert mount.stats()["sent_bytes"] - before < 64 * 1024
    assert_stored(volume, content)


def test_small_new_files_go_on_zeros_whatever_the_blocks_held(rig):
    image = rig.image(None, 64 * MIB)
    image.path.write_bytes(noise(64 * MIB))
    image.mkfs("-b", "4096", "-E", "nodiscard")
    volume = rig.volume(image)
    with rig.mount(volume, "overlay=off", "compress=off") as mount:
        for number in range(200):
            (mount.path / str(number)).write_bytes(noise(100, number))
        mount.flush()
        stats = mount.stats()
        assert stats["zero_hits"] >= 200
        assert stats["hint_refusals"] == stats["compressed_batches"] == 0
    assert_stored(volume, noise(100, 199), "199")


@pytest.mark.parametrize(("compress", "least", "most"), [("on", 0, 0.2), ("off", 1, 1.1)])
def test_text_is_compressed(rig, volume, compress, least, most):
    content = b"".join(b"Received: from relay by mail; message %08d\n" % n for n in range(50000))
    with rig.mount(volume, "overlay=off", f"compress={compress}") as mount:
        (mount.path / "f").write_bytes(content)
        mount.flush()
        assert least <= mount.stats()["sent_bytes"] / len(content) <= most
    assert_stored(volume, content)


@pytest.mark.slow
def test_an_incompressible_stream_goes_straight_to_the_data_lun(rig, volume):
    proxy, content = ScsiProxy(rig, volume), noise(24 * MIB)
    with rig.mount(proxy.url, "overlay=off", "memory=16M") as mount:
        (mount.path / "f").write_bytes(content)
    assert sum(len(write.sectors) for write in proxy.seen("write")) * 512 >= 0.99 * len(content)
    assert_stored(volume, content)


def test_data_and_flush_share_one_command(rig):
    volume = volume_with(rig, noise(MIB))
    proxy = ScsiProxy(rig, volume)
    with rig.mount(proxy.url, "overlay=off", "fs-options=lazytime") as mount:
        (mount.path / "f").read_bytes()
        mount.flush()
        counts, polls, started = [], 0, time.monotonic()
        with (mount.path / "f").open("r+b", buffering=0) as file:
            for number in range(50):
                before = len(proxy.commands)
                file.write(noise(100, number + 1))
                os.fdatasync(file.fileno())
                sent = proxy.commands[before:]
                counts.append([command.kind for command in sent if command.opcode != RESERVE_IN])
                polls += len(sent) - len(counts[-1])
        # Polls go by the clock, every 10 ms. One may have been on its way at the start.
        assert polls <= 2 + (time.monotonic() - started) / 0.01
    # A journal commit, or a pause of the machine between data and flush, adds one now and then.
    assert counts.count(["batch"]) >= 30


@pytest.mark.slow
@pytest.mark.parametrize("thin", [1, 0], ids=["thin", "thick"])
def test_discards_free_a_thin_lun_and_are_declined_by_others(rig, thin):
    volume = volume_with(rig, noise(32 * MIB), thin_provisioning=thin)
    with rig.mount(volume, "overlay=off") as mount:
        (mount.path / "f").read_bytes()
        (mount.path / "f").unlink()
        mount.flush()
        before = volume.image.path.stat().st_blocks
        run("fstrim", mount.path, check=bool(thin))
        freed = (before - volume.image.path.stat().st_blocks) * 512
        assert freed >= 32 * MIB if thin else freed <= 0

        # The same bytes in the same blocks: discarded content must not stay in the block cache.
        (mount.path / "f").write_bytes(noise(32 * MIB))
        mount.flush()
        assert mount.stats()["hint_refusals"] == 0
    assert_stored(volume, noise(32 * MIB))


@pytest.mark.parametrize("mailbox", [True, False], ids=["mailbox", "stock"])
@pytest.mark.parametrize("thin", [1, 0], ids=["thin", "thick"])
def test_zeroing_a_range_leaves_zeros_and_voids_the_block_cache(rig, thin, mailbox):
    image = rig.image(None, 4 * MIB)
    volume = rig.volume(image, mailbox=mailbox, thin_provisioning=thin)
    device = rig.bassctl("attach", volume.url).stdout.strip()
    content = noise(2 * MIB)
    with open(device, "r+b", buffering=0) as file:
        zeroings = [["blkdiscard", "--force", "--zeroout"]]
        if thin:
            zeroings.insert(0, ["fallocate", "--punch-hole"])
        for zeroing in zeroings:
            os.pwrite(file.fileno(), content, 0)
            os.fsync(file.fileno())
            run(*zeroing, "--length", MIB, device)
            os.pwrite(file.fileno(), content[:PAGE], 0)
            os.fsync(file.fileno())
            stored = image.path.read_bytes()[: 2 * MIB]
            assert stored == content[:PAGE] + bytes(MIB - PAGE) + content[MIB:]
    rig.bassctl("detach", device)


def churn(path, content):
    """Small and large writes at any alignment, with syncs and reads in between."""
    chance = random.Random(2)
    with path.open("r+b", buffering=0) as file:
        for number in range(300):
            data = chance.randbytes(chance.choice([1, 100, 512, 5000, 300000 * (number % 9 == 0)]))
            offset = chance.randrange(len(content) - len(data))
            content[offset : offset + len(data)] = data
            os.pwrite(file.fileno(), data, offset)
            if number % 40 == 0:
                os.fsync(file.fileno())
    assert path.read_bytes() == content


class LimitedTarget(ScsiProxy):
    """Announces a maximum transfer length, which tgt cannot, and enforces it."""

    def __init__(self, rig, volume, sectors):
        self.sectors = sectors
        super().__init__(rig, volume)
        self.rule = (
            lambda c: INVALID_FIELD if c.kind != "other" and len(c.sectors) > sectors else None
        )

    def _meddle(self, header, data, unanswered):
        if header[0] & 0x3F == DATA_IN and len(data) == 64 and data[:2] == b"\0\xb0":
            data[8:12] = self.sectors.to_bytes(4, "big")
        return super()._meddle(header, data, unanswered)


@pytest.mark.slow
@pytest.mark.parametrize(("sectors", "mailbox"), [(32, True), (3, False)])
def test_a_maximum_transfer_length_is_kept(rig, sectors, mailbox):
    content = bytearray(noise(2 * MIB))
    volume = volume_with(rig, content, mailbox=mailbox)
    target = LimitedTarget(rig, volume, sectors)
    with rig.mount(target.url) as mount:
        churn(mount.path / "f", content)
    assert not any(command.refusal for command in target.commands)
    assert bool(target.seen("batch")) == mailbox
    assert_stored(volume, content)


@pytest.mark.slow
@pytest.mark.parametrize(("fs", "block_size"), [("ext4", 512), ("xfs", 4096)])
def test_a_block_device_as_the_backing_store(rig, fs, block_size):
    content, image = bytearray(noise(8 * MIB)), rig.image(fs, block_size=block_size)
    image.write_files({"f": content})
    devices = contextlib.ExitStack()
    rig.defer(devices.close)
    device = devices.enter_context(loop_device(image.path, f"--sector-size={block_size}"))
    volume = rig.volume(image, backing=device)
    with rig.mount(volume) as mount:
        churn(mount.path / "f", content)
        mount.flush()
        assert mount.stats()["batches"] > 0
    assert_stored(volume, content)
