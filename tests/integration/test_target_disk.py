"""bass-target on a disk that is slow, or has a block that cannot be read."""

import errno
import random
import re

import pytest

from tests.lab import MIB
from tests.lab.image import mounted
from tests.lab.processes import tool
from tests.lab.sender import BATCH, FLUSH, ON_STORED, WHOLE, Sender, digest, records
from tests.lab.slow_store import SlowStore

BLOCK, SIZE = 4096, 16 * MIB
BAD = 8 * MIB
IO_ERROR = 4

# Some file systems, such as ZFS before 2.2, have a cache but ignore advice to fill it.
every_kind = pytest.mark.parametrize("kind", ["file", "file-without-advice", "device"])
both_forms = pytest.mark.parametrize("form", [WHOLE, ON_STORED], ids=["patches", "deltas"])


class Disk:
    """A cold disk under bass-target, and a model of what it should hold."""

    def __init__(self, rig, kind):
        self.model = bytearray(random.Random(0).randbytes(SIZE))
        image = rig.image(None, SIZE)
        image.path.write_bytes(self.model)
        self.store = SlowStore(rig, image, device=kind == "device")
        wrapper = (tool("without"), "fadvise") if kind == "file-without-advice" else ()
        self.mailbox = rig.mailbox(self.store.path, wrapper=wrapper)
        self.sender = Sender(self.mailbox.path)
        self.store.drop_cache()
        self.store.reset_counts()

    def change(self, blocks, form):
        """Spans that change a byte of each block: 12-byte patches, or deltas of whole blocks."""
        start, length = (1000, 12) if form == WHOLE else (0, BLOCK)
        spans = [(at + start, self.model[at + start : at + start + length]) for at in blocks]
        for _, content in spans:
            content[0] ^= 0xFF
        return spans

    def send(self, spans, form=WHOLE):
        done = self.sender.send(BATCH, records(spans, form), FLUSH)
        for offset, content in spans if done else ():
            self.model[offset : offset + len(content)] = content
        return done

    def matches_model(self):
        return digest(self.store.image.path.read_bytes()) == digest(self.model)


@pytest.mark.slow
@every_kind
@both_forms
def test_the_reads_of_a_batch_are_made_many_at_a_time(rig, kind, form):
    disk = Disk(rig, kind)
    blocks = random.Random(1).sample(range(0, SIZE, 8 * BLOCK), 200)
    disk.store.delay(0.2)
    assert disk.send(disk.change(blocks, form), form)
    counts = disk.store.counts()
    assert counts.most_in_flight >= 32 and counts.reads <= len(blocks) + 10
    assert disk.matches_model()


@every_kind
def test_a_block_that_is_written_whole_is_not_read(rig, kind):
    disk = Disk(rig, kind)
    blocks = range(0, SIZE, MIB)
    assert disk.send([(at + part, b"s" * 512) for at in blocks for part in range(0, BLOCK, 512)])
    assert disk.store.counts().reads == 0
    assert disk.matches_model()


@every_kind
@both_forms
def test_an_unreadable_block_fails_its_batch_and_nothing_else(rig, kind, form):
    disk = Disk(rig, kind)
    disk.store.spoil(BAD)
    blocks = range(BAD - 20 * BLOCK, BAD + 20 * BLOCK, BLOCK)
    spans = disk.change(blocks, form)
    assert not disk.send(spans, form)
    status = disk.sender.status()
    assert (status.result, status.errno, status.sequence) == (IO_ERROR, errno.EIO, 1)
    ((length, offset),) = re.findall(r"(\d+) bytes at offset (\d+)", disk.mailbox.process.output())
    assert BAD <= int(offset) < int(offset) + int(length) <= BAD + BLOCK

    # Any span of the failed batch may have been stored, but only whole, and nothing else has.
    assert disk.send([])
    stored = disk.store.image.path.read_bytes()
    for offset, content in spans:
        if stored[offset : offset + len(content)] == content:
            disk.model[offset : offset + len(content)] = content
    assert disk.matches_model()

    assert disk.send(disk.change([at for at in blocks if at != BAD], form), form)
    assert disk.sender.status().errno == 0
    assert disk.matches_model()


@every_kind
def test_an_unreadable_block_is_repaired_by_a_write_with_patches_beside_it(rig, kind):
    disk = Disk(rig, kind)
    disk.store.spoil(BAD)
    assert disk.send([(BAD - 12, b"b" * 12), (BAD, b"w" * BLOCK), (BAD + BLOCK, b"a" * 12)])
    disk.store.drop_cache()
    assert disk.send(disk.change([BAD], ON_STORED), ON_STORED)
    assert disk.matches_model()


@pytest.mark.slow
@pytest.mark.parametrize("fs", ["ext4", "xfs"])
def test_reading_up_to_a_bad_block_leaves_its_neighbours_readable(rig, fs):
    """Read-ahead would take them into one large folio, which fails as a whole."""
    blocks = [f"block {number}.".encode().ljust(BLOCK) for number in range(200)]
    image = rig.image(fs, 320 * MIB)
    image.write_files({"volume": b"".join(blocks)})
    store = SlowStore(rig, image, device=True)
    store.spoil(image.path.read_bytes().index(blocks[100]))
    with mounted(store.path, rig.directory()) as root:
        mailbox = rig.mailbox(root / "volume")
        sender = Sender(mailbox.path)
        bodies = [records([(n * BLOCK, block)], ON_STORED) for n, block in enumerate(blocks)]
        failed = [n for n, body in enumerate(bodies) if not sender.send(BATCH, body)]
        mailbox.stop()
    assert failed == [100]


def test_each_bad_block_is_logged_but_retries_do_not_flood_the_log(rig):
    disk = Disk(rig, "device")
    disk.store.spoil(MIB, BAD)
    for block in [MIB] + [BAD] * 200:
        assert not disk.send(disk.change([block], ON_STORED), ON_STORED)
    log = disk.mailbox.process.output()
    assert f"offset {MIB}:" in log and 0 < log.count(f"offset {BAD}:") < 100
