"""bass-target, spoken to by a sender written from docs/wire-format.md alone.

Without a key the sender is version 1 as released. If a change breaks those tests, it breaks
deployed programs.
"""

import os
import random
import struct

import pytest

from tests.lab import BUILD, MIB, run
from tests.lab.image import loop_device
from tests.lab.sender import (
    BARRIER,
    BATCH,
    FLUSH,
    ON_COPIES,
    ON_STORED,
    ON_ZEROS,
    PROOF,
    WHOLE,
    Sender,
    digest,
    record,
    span_check,
)

KEY = b"sixteen byte key"
in_both_versions = pytest.mark.parametrize("key", [b"", KEY], ids=["version-1", "version-2"])


@pytest.fixture
def store(rig):
    path = rig.directory() / "store"
    path.write_bytes(random.Random(0).randbytes(MIB))
    return path


@in_both_versions
def test_the_documented_example(rig, store, key):
    expected = bytearray(store.read_bytes())
    expected[1000:1002] = b"hi"
    expected[4096:8192] = block = bytes(5) + b"A" + bytes(4090)
    body = bytes.fromhex("d00f 08 6869 ac30 828001")
    body += span_check(block, key) + bytes.fromhex("03 050141")

    sender = Sender(rig.mailbox(store).path, key)
    assert sender.send(BATCH, body, FLUSH)
    assert store.read_bytes() == expected
    assert sender.status() == (b"BASSINFO", 1, 2, 0, sender.instance, 1, 1, MIB, 0)


def random_batch(chance, model, key=b""):
    """Changes the model, and returns the body that makes the same change."""
    before, body, position = bytes(model), b"", 0
    for _ in range(chance.choice([1, 10, 300])):
        length = chance.choice([512, 4096, chance.randint(64, 700)])
        offset = chance.randrange(MIB - length) // (unit := chance.choice([1, 512])) * unit
        form = chance.randrange(4) if length < 4096 else ON_STORED
        base = bytearray(before[offset : offset + length] if form == ON_STORED else length)
        copies = []
        for _ in range(chance.randint(0, 6) if form == ON_COPIES else 0):
            start, source = chance.randrange(length), chance.randrange(MIB - length)
            size = chance.randint(1, length - start)
            base[start : start + size] = before[source : source + size]
            copies.append((start, size, source - offset))
        start = chance.randrange(length - 20)
        content = base[:start] + chance.randbytes(20) + base[start + 20 :]
        model[offset : offset + length] = content
        body += record(offset - position, form, content, [(start, start + 20)], copies, key)
        position = offset + length
    return body


@pytest.mark.parametrize("sector_size", [None, 512, 4096], ids=["file", "device", "device-4k"])
def test_random_batches_agree_with_a_model(rig, store, sector_size):
    volume = store
    if sector_size:
        device = loop_device(store, f"--sector-size={sector_size}")
        volume = device.__enter__()
        rig.defer(lambda: device.__exit__(None, None, None))
    sender = Sender(rig.mailbox(volume).path)
    chance, model = random.Random(1), bytearray(store.read_bytes())
    for _ in range(40):
        assert sender.send(BATCH, random_batch(chance, model), chance.randrange(4))
        assert digest(store.read_bytes()) == digest(model)


def test_random_keyed_batches_agree_with_a_model(rig, store):
    sender = Sender(rig.mailbox(store).path, KEY)
    chance, model = random.Random(2), bytearray(store.read_bytes())
    for _ in range(20):
        assert sender.send(BATCH, random_batch(chance, model, KEY), chance.randrange(4))
        assert digest(store.read_bytes()) == digest(model)


def test_version_2_takes_only_checks_under_its_key(rig, store):
    content = store.read_bytes()
    sender = Sender(rig.mailbox(store).path, KEY)
    for other in b"", KEY.upper():
        assert not sender.send(BATCH, record(0, ON_ZEROS, bytes(100), key=other))
        assert sender.status().result == 3
    assert store.read_bytes() == content
    assert KEY not in sender.path.read_bytes()


@in_both_versions
def test_proofs_and_refusals_change_nothing(rig, store, key):
    content = store.read_bytes()
    sender = Sender(rig.mailbox(store).path, key)
    assert sender.send(PROOF, struct.pack("<QQQ", 7, 100, digest(content[7:107])))
    assert not sender.send(PROOF, struct.pack("<QQQ", 8, 100, digest(content[7:107])))
    assert not sender.send(PROOF, struct.pack("<QQQ", 0, MIB, digest(content)))

    assert not sender.send(BATCH, record(0, ON_STORED, bytes(100), [(0, 1)], key=key))
    assert sender.status().result == 3
    assert not sender.send(BATCH, record(MIB - 1, WHOLE, b"xy"))
    assert sender.status().result == 1
    assert not sender.send(BATCH, record(0, WHOLE, b"x"), version=3)
    assert not sender.send(BATCH, record(0, WHOLE, b"x") + BARRIER, version=1)
    assert not sender.send(BATCH, record(0, WHOLE, b"x") + BARRIER + BARRIER, version=2)
    assert store.read_bytes() == content


def test_a_version_2_batch_is_malformed_after_an_open_without_a_key(rig, store):
    content = store.read_bytes()
    sender = Sender(rig.mailbox(store).path)
    assert not sender.send(BATCH, record(0, WHOLE, b"x"), version=2)
    assert sender.status().result == 1
    assert store.read_bytes() == content


def test_a_restart_clears_the_stale_mount_and_refuses_the_old_instance(rig, store):
    mailbox = rig.mailbox(store)
    sender = Sender(mailbox.path)
    mailbox.kill()
    mailbox.start()
    assert not sender.send(BATCH, record(0, WHOLE, b"x"))
    assert Sender(mailbox.path).send(BATCH, record(0, WHOLE, b"x"))
    mailbox.stop()
    assert not os.path.ismount(mailbox.path)


def test_debug_lines_follow_a_batch_and_hold_no_data(rig, store):
    def lines_of_a_batch(*flags):
        mailbox = rig.mailbox(store, flags=flags)
        sender = Sender(mailbox.path, KEY)
        earlier = len(mailbox.process.output())
        assert sender.send(BATCH, record(0, WHOLE, b"secret"), FLUSH)
        mailbox.stop()
        assert not any(text in mailbox.process.output() for text in (KEY.decode(), KEY.hex()))
        return mailbox.process.output()[earlier:]

    assert lines_of_a_batch() == ""
    lines = lines_of_a_batch("--debug")
    steps = ["a write of 512", "batch 1 of epoch 1", "1 records", "writing", "syncing", ": done"]
    assert all(step in line for step, line in zip(steps, lines.splitlines(), strict=True))
    assert "secret" not in lines


def test_bad_arguments_get_one_line_and_harm_nothing(rig, store):
    content, folder = store.read_bytes(), rig.directory()
    served = rig.image(None, MIB).path
    mailbox = rig.mailbox(served).path
    (folder / "empty").touch()
    for arguments, cause in [
        ([store], "expected VOLUME and MAILBOX"),
        ([folder / "missing", folder / "box"], "No such file"),
        ([folder, folder / "box"], "neither a file nor a block device"),
        ([folder / "empty", store], "is empty"),
        ([store, store], "must be a new or empty file"),
        ([store, mailbox], "is in use"),
        ([served, folder / "box"], "another bass-target serves"),
    ]:
        result = run(BUILD / "bass-target", *arguments, check=False)
        assert result.returncode != 0
        assert cause in result.stderr and result.stderr.count("\n") == 1
    assert store.read_bytes() == content
    assert sorted(folder.iterdir()) == [folder / "empty"]
