"""Bytes to write, images to write them to, and what an image then holds."""

import os
import random

from tests.lab import KIB, MIB, Image, Rig

BLOCK = 4 * KIB


def noise(length: int, seed: int = 0) -> bytes:
    return random.Random(seed).randbytes(length)


def marked(marker: bytes, length: int = BLOCK) -> bytes:
    """Incompressible bytes that the store can know by their start."""
    return marker + random.Random(marker).randbytes(length - len(marker))


def changed(block: bytes, at: int = 1000, marker: bytes = b"changed") -> bytes:
    return block[:at] + marker + block[at + len(marker) :]


def colliding(block: bytes, variant: int) -> bytes:
    """Every variant of a block has the same XXH3. tests/colliding_prefix.h says why."""
    first_stripe = bytes.fromhex("b8fe6c39") + variant.to_bytes(4, "little")
    second_stripe = bytes.fromhex("7c01812c") + (-variant % 2**32).to_bytes(4, "little")
    return changed(changed(block, 0, first_stripe), 64, second_stripe)


def small_image(rig: Rig, fs: str = "ext4", block_size: int = 512) -> Image:
    return rig.image(fs, 300 * MIB if fs == "xfs" else 32 * MIB, block_size)


def blank(rig: Rig) -> Image:
    return rig.image(None, 16 * MIB)


def snapshot(rig: Rig, image: Image) -> Image:
    return image.copy(rig.directory("snapshot") / "lun.img")


def store_directly(image: Image, offset: int, data: bytes) -> None:
    with image.path.open("r+b") as file:
        os.pwrite(file.fileno(), data, offset)


def stored(image: Image, offset: int, length: int = BLOCK) -> bytes:
    with image.path.open("rb") as file:
        return os.pread(file.fileno(), length, offset)
