"""A state machine that does random things to a few files, on the mount and on a plain twin."""

import collections
import mmap
import os
import random
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from tests.lab import system, twins
from tests.lab.preloaded import Caller
from tests.lab.stack import Stack
from tests.lab.system import PAGE, Mapping
from tests.lab.twins import Comparison, Twin

PAGES = 48
SPAN = PAGES * PAGE
MOST_OPEN = 6
MOST_MOUNTS = 3  # in one example: each takes as long as a hundred other steps
MOST_RESTARTS = 1
OLD_TIME_NS = 10**18
COUNTERS = (
    "absorbed_writes",
    "patch_route_bytes",
    "sector_route_bytes",
    "cache_route_bytes",
    "ring_writes",
)

policies = st.sampled_from(["auto", "always", "auto", "never", "*a"])
file_names = st.sampled_from("abcabd")
choices = st.integers(0, MOST_OPEN - 1)
seeds = st.integers(0, 255)
within_page = st.sampled_from([100, 0, 1, 511, 512, 513, 2048, 3000, PAGE - 1])
offsets = st.builds(lambda page, rest: page * PAGE + rest, st.integers(0, PAGES), within_page)
lengths = st.sampled_from([100, 1, 412, 512, 1000, PAGE, PAGE + 1, 3 * PAGE, 40_000])
open_flags = st.builds(
    lambda access, extra: access | extra,
    st.sampled_from([os.O_RDWR, os.O_RDONLY, os.O_RDWR, os.O_WRONLY]),
    st.sampled_from(
        [0, os.O_CREAT] * 3
        + [os.O_APPEND, os.O_DIRECT, os.O_SYNC, os.O_DSYNC, os.O_TRUNC, os.O_CREAT | os.O_EXCL]
    ),
)
fallocate_modes = st.sampled_from(
    [
        system.PUNCH_HOLE,
        0,
        system.KEEP_SIZE,
        system.ZERO_RANGE,
        system.ZERO_RANGE | system.KEEP_SIZE,
    ]
)


@dataclass
class Descriptor:
    twin: Twin
    flags: int
    inode: int  # on the plain side
    sector_size: int

    def fit(self, number: int) -> int:
        """Rounds an offset or a length up to what the descriptor accepts."""
        return number + -number % self.sector_size if self.flags & os.O_DIRECT else number


@dataclass
class Mapped:
    twin: Twin
    writable: bool
    inode: int
    size_probe: int  # a plain descriptor: touching a page past the end would raise SIGBUS

    def clip(self, offset: int, length: int) -> tuple[int, int]:
        size = min(os.fstat(self.size_probe).st_size, SPAN)
        offset %= max(size, 1)
        return offset, min(length, size - offset)


def pick(items: list, choice: int):
    return items[-1 - choice % len(items)]


with_descriptor = precondition(lambda machine: machine.descriptors)
with_mapping = precondition(lambda machine: machine.mappings)


class Files(RuleBasedStateMachine):
    """Counts in `seen` what BASS did, so that the caller can tell what has been tested."""

    def __init__(
        self, stack: Stack, plain: Path, seen: collections.Counter, on_mount: Caller
    ) -> None:
        super().__init__()
        self.stack, self.plain, self.seen = stack, plain / "files", seen
        self.check = Comparison(on_mount)
        self.descriptors: list[Descriptor] = []
        self.mappings: list[Mapped] = []
        self.modes: dict[int, str] = {}
        # POSIX leaves open when a store through a mapping changes the file's time.
        self.stored_to: set[int] = set()
        self.root: Path | None = None
        self.mounts = self.restarts = 0

    def path(self, name: str) -> Twin:
        return Twin(self.root / name, self.plain / name)

    def mount(self, policy: str) -> None:
        self.check.history.append(f"mount(absorb={policy})")
        self.stack.mount(policy)
        self.root = self.stack.root / "files"
        self.mounts += 1
        self.modes.clear()

    def unmount(self) -> None:
        while self.descriptors:
            twin = self.descriptors.pop().twin
            for caller, descriptor in zip(self.check.callers, twin, strict=True):
                caller(os.close, descriptor)
        while self.mappings:
            self.munmap(0)
        if self.stack.bass:
            stats = self.stack.bass.stats()
            self.seen.update({name: stats[name] for name in COUNTERS})
            self.check.require(stats["drain_errors"] == 0, "a drain failed")
        self.stack.unmount()

    @initialize(policy=policies, tail=within_page, seed=seeds)
    def start_with_cold_files(self, policy, tail, seed):
        """`a` is solid, `b` has a hole and unwritten blocks, `c` is small, and `d` is absent."""
        content = random.Random(seed).randbytes(SPAN - PAGE + tail)
        with self.stack.image.mounted() as stored:
            for directory in (stored / "files", self.plain):
                shutil.rmtree(directory, ignore_errors=True)
                directory.mkdir()
                (directory / "a").write_bytes(content)
                with (directory / "b").open("wb", buffering=0) as file:
                    file.write(content[: SPAN // 4])
                    system.fallocate(file.fileno(), 0, SPAN // 2, SPAN // 4)
                    os.pwrite(file.fileno(), content[-SPAN // 8 :], SPAN * 3 // 4 + tail)
                (directory / "c").write_bytes(content[: PAGE + tail])
                for name in "abc":
                    os.utime(directory / name, ns=(OLD_TIME_NS, OLD_TIME_NS))
        self.mount(policy)
        self.open("b", os.O_RDWR)
        self.open("a", os.O_RDWR)

    def teardown(self):
        """Whatever the steps left, still held or not, must be in the image after an unmount."""
        failed = sys.exc_info()[0] is not None
        self.unmount()
        if self.root and not failed:
            self.check.history.append("unmount, and look at the image")
            with self.stack.image.mounted() as stored:
                self.root = stored / "files"
                self.compare_everything()
            self.stack.image.fsck()

    @precondition(lambda self: self.mounts < MOST_MOUNTS)
    @rule(policy=policies, name=file_names, flags=open_flags)
    def remount(self, policy, name, flags):
        self.unmount()
        self.mount(policy)
        self.open(name, flags)

    @precondition(lambda self: self.restarts < MOST_RESTARTS)
    @rule()
    def restart(self):
        self.check.history.append("restart")
        self.restarts += 1
        self.stack.bass.restart()

    @rule()
    def flush(self):
        self.check.history.append("bassctl flush")
        self.stack.flush()

    @rule(name=file_names, flags=open_flags)
    def open(self, name, flags):
        if len(self.descriptors) == MOST_OPEN:
            self.close(MOST_OPEN - 1)
        if twin := self.check.make(os.open, self.path(name), flags, 0o644):
            inode = os.fstat(twin.plain).st_ino
            self.descriptors.append(Descriptor(twin, flags, inode, self.stack.setup.sector_size))
            self.note_mode(name, inode)

    def note_mode(self, name: str, inode: int) -> None:
        for path, mode in self.stack.modes().items():
            if path.name == name:
                self.check.history[-1] += f" ({mode})"
                self.seen[f"{self.modes.get(inode, mode)} to {mode}"] += 1
                self.modes[inode] = mode

    @with_descriptor
    @rule(choice=choices)
    def close(self, choice):
        descriptor = pick(self.descriptors, choice)
        self.descriptors.remove(descriptor)
        self.check.same(os.close, descriptor.twin)

    @rule(name=file_names, flags=st.lists(open_flags, min_size=2, max_size=2), seed=seeds)
    def reopen(self, name, flags, seed):
        """Only a file that nobody has open can change its mode. Its mappings stay."""
        for each in flags:
            while self.descriptors:
                self.close(0)
            if seed % 2:
                self.flush()
            self.open(name, each)
            if self.descriptors:
                self.write(0, seed * 700, 100, seed)

    @with_descriptor
    @rule(choice=choices, offset=offsets, length=lengths, seed=seeds)
    def write(self, choice, offset, length, seed):
        file = pick(self.descriptors, choice)
        data = random.Random(seed + offset).randbytes(file.fit(length))
        self.check.same(system.write_aligned, file.twin, data, file.fit(offset))

    @with_descriptor
    @rule(choice=choices, seed=seeds, sync=st.sampled_from([None, os.fdatasync, os.fsync]))
    def scatter(self, choice, seed, sync):
        generator = random.Random(seed)
        for _ in range(8):
            self.write(choice, generator.randrange(SPAN), generator.randrange(1, 1500), seed)
        if sync:
            self.check.same(sync, pick(self.descriptors, choice).twin)

    @with_descriptor
    @rule(choice=choices, length=lengths, seed=seeds)
    def append(self, choice, length, seed):
        end = self.check.same(os.lseek, pick(self.descriptors, choice).twin, 0, os.SEEK_END)
        self.write(choice, end, length, seed)

    @with_descriptor
    @rule(choice=choices, offset=offsets, length=lengths)
    def read(self, choice, offset, length):
        file = pick(self.descriptors, choice)
        self.check.same(system.read_aligned, file.twin, file.fit(length), file.fit(offset))

    @with_descriptor
    @rule(choice=choices)
    def forget_cached_pages(self, choice):
        file = pick(self.descriptors, choice)
        self.check.same(os.posix_fadvise, file.twin, 0, 0, os.POSIX_FADV_DONTNEED)

    @with_descriptor
    @rule(choice=choices, size=offsets)
    def ftruncate(self, choice, size):
        self.check.same(os.ftruncate, pick(self.descriptors, choice).twin, size)

    @rule(name=file_names, size=offsets)
    def truncate(self, name, size):
        self.check.same(os.truncate, self.path(name), size)

    @with_descriptor
    @rule(choice=choices, mode=fallocate_modes, offset=offsets, length=lengths)
    def fallocate(self, choice, mode, offset, length):
        self.check.same(system.fallocate, pick(self.descriptors, choice).twin, mode, offset, length)

    @with_descriptor
    @rule(source=choices, sink=choices, start=offsets, offset=offsets, length=lengths)
    def copy_file_range(self, source, sink, start, offset, length):
        files = [pick(self.descriptors, choice) for choice in (source, sink)]
        if not any(file.flags & os.O_DIRECT for file in files):
            self.check.same(twins.copy_range, files[0].twin, files[1].twin, length, start, offset)

    @with_descriptor
    @rule(choice=choices, kind=st.sampled_from(["writable", "shared", "private"]))
    def mmap(self, choice, kind):
        if len(self.mappings) == MOST_OPEN:
            self.munmap(MOST_OPEN - 1)
        file, writable = pick(self.descriptors, choice), kind == "writable"
        flags = mmap.MAP_PRIVATE if kind == "private" else mmap.MAP_SHARED
        if twin := self.check.make(Mapping, file.twin, SPAN, writable, flags):
            self.mappings.append(Mapped(twin, writable, file.inode, os.dup(file.twin.plain)))

    @rule(name=file_names, offset=offsets, seed=seeds)
    def write_under_a_readers_mapping(self, name, offset, seed):
        """The reader puts a cold file in passthrough, and is gone when the writer opens it."""
        self.reopen(name, [os.O_RDONLY], seed)
        if self.descriptors:
            self.mmap(0, "shared")
            self.close(0)
            self.open(name, os.O_RDWR)
            offset, length = self.mappings[-1].clip(offset, 100)
            self.write(0, offset, max(length, 1), seed)
            self.load(0, offset, length)

    @with_mapping
    @rule(choice=choices)
    def munmap(self, choice):
        mapped = pick(self.mappings, choice)
        self.mappings.remove(mapped)
        os.close(mapped.size_probe)
        self.check.same(Mapping.close, mapped.twin)

    @with_mapping
    @rule(choice=choices, offset=offsets, length=lengths)
    def load(self, choice, offset, length):
        mapped = pick(self.mappings, choice)
        self.check.same(Mapping.load, mapped.twin, *mapped.clip(offset, length))

    @precondition(lambda self: any(mapped.writable for mapped in self.mappings))
    @rule(choice=choices, offset=offsets, length=lengths, seed=seeds, sync=st.booleans())
    def store(self, choice, offset, length, seed, sync):
        mapped = pick([mapped for mapped in self.mappings if mapped.writable], choice)
        offset, length = mapped.clip(offset, length)
        self.stored_to.add(mapped.inode)
        self.check.same(Mapping.store, mapped.twin, offset, random.Random(seed).randbytes(length))
        if sync:
            self.check.same(Mapping.sync, mapped.twin)

    @rule(
        old=file_names,
        new=file_names,
        flags=st.sampled_from([system.RENAME_EXCHANGE, 0, system.RENAME_NOREPLACE]),
    )
    def rename(self, old, new, flags):
        self.check.same(system.rename, self.path(old), self.path(new), flags)

    @rule(old=file_names, new=file_names)
    def link(self, old, new):
        self.check.same(os.link, self.path(old), self.path(new))

    @rule(name=st.sampled_from("dcbdca"))
    def unlink(self, name):
        self.check.same(os.unlink, self.path(name))

    @with_descriptor
    @rule(choice=choices, seconds=seeds)
    def utimes(self, choice, seconds):
        self.check.same(os.utime, pick(self.descriptors, choice).twin, (seconds, seconds))

    @with_descriptor
    @rule(choice=choices)
    def fstat(self, choice):
        file = pick(self.descriptors, choice)
        self.check.same(twins.attributes, file.twin, file.inode not in self.stored_to)

    @rule(name=file_names)
    def copy_sparsely(self, name):
        self.check.same(twins.data_without_holes, self.path(name))

    def compare_everything(self) -> None:
        for name, *_ in self.check.same(twins.names, self.path("")):
            path = self.path(name)
            self.check.same(twins.attributes, path, path.plain.stat().st_ino not in self.stored_to)
            self.check.same(Path.read_bytes, path)

    @rule()
    def read_everything(self):
        self.compare_everything()
        for choice in range(len(self.descriptors)):
            self.read(choice, 0, 2 * SPAN)
        for choice in range(len(self.mappings)):
            self.load(choice, 0, SPAN)
