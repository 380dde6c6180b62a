"""What a power cut can leave of the writes in a volatile store's log."""

import os
import random
import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tests.lab.image import Image

HEADER = struct.Struct("<IIQ")
WRITE, FLUSH = ord("w"), ord("f")
PAGE = 4096


@dataclass(frozen=True)
class Event:
    """A write of whole sectors, a flush, or the loss of the cache."""

    kind: int
    offset: int
    data: bytes
    moment: int
    """The length of the log just after it, which serves as the clock."""


def read_log(path: Path) -> list[Event]:
    log, events, moment = path.read_bytes(), [], 0
    while moment + HEADER.size <= len(log):
        kind, length, offset = HEADER.unpack_from(log, moment)
        moment += HEADER.size + length
        if moment <= len(log):
            events.append(Event(kind, offset, log[moment - length : moment], moment))
    return events


def split(events: Iterable[Event]) -> tuple[list[Event], list[Event]]:
    """The writes that a flush has covered, and those still in the cache."""
    durable: list[Event] = []
    cached: list[Event] = []
    for event in events:
        if event.kind == WRITE:
            cached.append(event)
        else:
            durable += cached if event.kind == FLUSH else []
            cached = []
    return durable, cached


def store_all(image: Image, writes: Iterable[Event]) -> None:
    with image.path.open("r+b") as file:
        for write in writes:
            os.pwrite(file.fileno(), write.data, write.offset)


def store_some(image: Image, cached: Iterable[Event], rng: random.Random) -> None:
    """Leaves each unit of the disk as it was after any number of the writes to it."""
    # XFS takes the log number at the start of a metadata block to speak for all of the block.
    unit = PAGE if image.fs == "xfs" else rng.choice((image.block_size, PAGE))
    sectors: dict[int, list[Event]] = {}
    for write in cached:
        start, end = write.offset, write.offset + len(write.data)
        while start < end:
            # One checksum spans the two sectors of ext4's superblock.
            size = PAGE if start < PAGE else unit
            first = start - start % size
            data = write.data[start - write.offset : first + size - write.offset]
            sectors.setdefault(first, []).append(Event(WRITE, start, data, write.moment))
            start += len(data)

    share = rng.choice((0.1, 0.5, 0.9))
    reached = [versions for versions in sectors.values() if rng.random() < share]
    store_all(image, (w for each in reached for w in each[: rng.randint(1, len(each))]))


@dataclass(frozen=True)
class Cut:
    moment: int
    seed: int | None
    """Chooses what is left of the cache. With None, nothing is."""


def choose_cuts(
    events: Sequence[Event], promises: Sequence[int], count: int, rng: random.Random
) -> list[Cut]:
    """A third each: when a sync has returned, when the cache is fullest, and at any time."""
    writes = [event.moment for event in events if event.kind == WRITE]
    fullest = [
        event.moment
        for event, following in zip(events, events[1:], strict=False)
        if event.kind == WRITE and following.kind == FLUSH
    ]
    moments = sorted(set(promises))
    cuts = [Cut(moment, None) for moment in rng.sample(moments, min(count // 3, len(moments)))]
    while len(cuts) < count:
        cuts.append(
            Cut(rng.choice(fullest if fullest and len(cuts) % 2 else writes), rng.getrandbits(32))
        )
    return cuts


def crash_states(
    start: Image, events: Sequence[Event], cuts: Iterable[Cut]
) -> Iterator[tuple[Cut, Image]]:
    """The disk after each cut, given the disk when the log began. Each replaces the last."""
    flushed, stored = start.copy(start.path.with_suffix(".flushed")), 0
    for cut in sorted(cuts, key=lambda cut: cut.moment):
        durable, cached = split(event for event in events if event.moment <= cut.moment)
        store_all(flushed, durable[stored:])
        stored = len(durable)
        state = flushed.copy(start.path.with_suffix(".cut"))
        if cut.seed is not None:
            store_some(state, cached, random.Random(cut.seed))
        yield cut, state
