"""Writes to a mailbox file, from docs/wire-format.md alone. Version 1 is as released."""

import ctypes.util
import errno
import struct
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import lz4.block
import xxhash

OPEN, BATCH, PROOF = 1, 2, 3
FLUSH, COMPRESSED, CONTINUES = 1, 2, 4
WHOLE, ON_STORED, ON_ZEROS, ON_COPIES = range(4)
BARRIER = bytes(2)
digest = xxhash.xxh3_64_intdigest


class Status(NamedTuple):
    magic: bytes
    oldest: int
    newest: int
    result: int
    instance: int
    epoch: int
    sequence: int
    size: int
    errno: int


@cache
def _sodium() -> ctypes.CDLL:
    return ctypes.CDLL(ctypes.util.find_library("sodium"))


def span_check(content: bytes, key: bytes = b"") -> bytes:
    """Version 2's under a key, and otherwise version 1's."""
    if not key:
        return struct.pack("<Q", digest(content))
    check, length = ctypes.create_string_buffer(8), ctypes.c_ulonglong(len(content))
    _sodium().crypto_shorthash_siphash24(check, bytes(content), length, key)
    return check.raw


def varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def signed(value: int) -> bytes:
    return varint(2 * value if value >= 0 else -2 * value - 1)


def record(
    step: int,
    form: int,
    content: bytes,
    ranges: Sequence[tuple[int, int]] = (),
    copies: Sequence[tuple[int, int, int]] = (),
    key: bytes = b"",
) -> bytes:
    head = signed(step) + varint(4 * len(content) + form)
    if form == WHOLE:
        return head + content
    if form == ON_COPIES:
        head += varint(len(copies))
        head += b"".join(varint(start) + varint(size) + signed(far) for start, size, far in copies)
    data, position = b"", 0
    for start, end in ranges:
        data += varint(start - position) + varint(end - start) + content[start:end]
        position = end
    return head + span_check(content, key) + varint(len(data)) + data


def records(spans: Iterable[tuple[int, bytes]], form: int = WHOLE) -> bytes:
    """A body that puts each content at its offset. A delta carries only the first byte."""
    body, position = b"", 0
    for offset, content in spans:
        body += record(offset - position, form, content, [(0, 1)])
        position = offset + len(content)
    return body


class Sender:
    def __init__(self, path: Path, key: bytes = b"") -> None:
        """With a key it speaks version 2."""
        self.path, self.version = path, 2 if key else 1
        self.instance, self.epoch, self.sequence = self.status().instance, 1, 0
        self.history = b""
        assert self.send(OPEN, key)

    def status(self) -> Status:
        with self.path.open("rb", buffering=0) as file:
            page = file.read(512)
        assert page[56:] == struct.pack("<Q", digest(page[:56])) + bytes(448)
        return Status(*struct.unpack("<8sHHIQQQQI", page[:52]))

    def send(self, kind: int, body: bytes = b"", flags: int = 0, version: int = 0) -> bool:
        """Whether the message was carried out."""
        payload, version = body, version or self.version
        if flags & COMPRESSED:
            payload = lz4.block.compress(body, store_size=False, dict=self.history[-65536:])
        if kind == BATCH:
            self.sequence += 1
            flags |= CONTINUES if self.history else 0
            self.history = (self.history + body)[-65536:]
        header = struct.pack(
            "<8sHBBIII", b"BASSMAIL", version, kind, flags, len(payload), len(body), 0
        )
        header += struct.pack("<QQQ", self.instance, self.epoch, self.sequence)
        message = header + struct.pack("<Q", digest(body, seed=digest(header))) + payload
        with self.path.open("r+b", buffering=0) as file:
            try:
                file.write(message + bytes(-len(message) % 512))
            except OSError as error:
                if error.errno != errno.EIO:
                    raise
                return False
        return True
