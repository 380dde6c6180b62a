"""Seeded writes and syncs that take every path through BASS, entered in a ledger."""

import ctypes
import itertools
import mmap
import os
import random
from collections.abc import Callable
from pathlib import Path

from tests.lab.bass import Mount
from tests.lab.image import KIB, MIB, Image
from tests.lab.ledger import Ledger
from tests.lab.preloaded import Caller, call_here
from tests.lab.processes import LabError

PAGE = 4 * KIB
MS_SYNC = 4
COLD = ("cold-0", "cold-1")
TAILS = tuple(f"tail-{number}" for number in range(24))
# Cold files go by name. Much reaches the target between flushes. The volume cannot remember all of
# the file "warm", and so needs eBPF's hints.
OPTIONS = ("absorb=*cold-*:*tail-*", "max-age=0.1", "memory=8M")

_libc = ctypes.CDLL(None, use_errno=True)


def _store_and_sync(mapping: mmap.mmap, offset: int, data: bytes) -> None:
    """The kernel does the storing: other threads run meanwhile, and an error is no SIGBUS."""
    address = ctypes.addressof(ctypes.c_char.from_buffer(mapping))
    with open(os.memfd_create("source"), "r+b", buffering=0) as source:
        source.write(data)
        source.seek(0)
        stored = _libc.read(source.fileno(), ctypes.c_void_p(address + offset), len(data))
    if stored != len(data) or _libc.msync(ctypes.c_void_p(address), len(mapping), MS_SYNC) != 0:
        raise OSError(ctypes.get_errno(), "cannot store through the mapping")


class Workload:
    """Fills `image` with files. Without a `clock`, the ledger just counts its own entries.

    `writer` makes the ordinary writes and their syncs.
    """

    def __init__(
        self,
        image: Image,
        seed: int,
        clock: Callable[[], float] | None = None,
        writer: Caller = call_here,
    ) -> None:
        self.rng = rng = random.Random(seed)
        files = {name: rng.randbytes(MIB) for name in COLD}
        files |= {name: rng.randbytes(rng.randrange(100, 3 * PAGE)) for name in TAILS}
        files |= {name: rng.randbytes(16 * PAGE) for name in ("table", "mapped")}
        files |= {"warm": rng.randbytes(5 * MIB)}
        files |= {"journal": b"", "bulk": rng.randbytes(512 * KIB), "cold-spare": bytes(PAGE)}
        image.write_files(files)
        self.image = image
        self.prefers_flush = True  # at times. `bassctl flush` waits for the whole of a restart
        self.ledger = Ledger(files, clock or itertools.count().__next__)
        self._new_names = (f"new-{number}" for number in itertools.count())
        self._writer = writer
        self._mount: Mount
        self._removable: list[str] = []
        self._pending: list[Callable[[], None]] = []

    def run(self, mount: Mount, steps: int) -> None:
        """Always on the same mount. Takes every kind of step, in random order, round by round."""
        if not hasattr(self, "_mount"):
            self._mount = mount
            self._path("warm").read_bytes()
            # The volume seldom looks for copies until it has found some.
            self._step_log_a_page(appends=14, copies=10)
        for _ in range(steps):
            if not self._pending:
                self._pending = [getattr(self, name) for name in dir(self) if "_step_" in name]
                self.rng.shuffle(self._pending)
            self._pending.pop()()

    def verify(self, image: Image | None = None, moment: float | None = None) -> None:
        """Recovers the image without BASS, and checks the files and the file system."""
        image = image or self.image
        with image.mounted() as root:
            self.ledger.check(root, moment)
        image.fsck()

    def _path(self, name: str) -> Path:
        return self._mount.path / name

    def _size(self, name: str) -> int:
        return max(write.offset + len(write.data) for write in self.ledger.files[name].writes)

    def _scattered(self, name: str, count: int, longest: int) -> list[tuple[int, bytes]]:
        rng, end = self.rng, self._size(name) - longest
        return [(rng.randrange(end), rng.randbytes(rng.randint(1, longest))) for _ in range(count)]

    def _write(self, name: str, writes: list[tuple[int, bytes]], ending: str = "") -> None:
        """Ends in one of the four ways to sync a file, or in none."""
        ending = ending or self.rng.choice(("fsync", "fdatasync", "O_SYNC", "O_DSYNC", "no", "no"))
        flag = getattr(os, ending) if ending.startswith("O_") else 0
        fd = self._writer(os.open, self._path(name), os.O_RDWR | os.O_CREAT | flag)
        try:
            for offset, data in writes:
                self.ledger.writing(name, offset, data)
                if self._writer(os.pwrite, fd, data, offset) != len(data):
                    raise LabError(f"a write to {name} was short")
            if ending.endswith("sync"):
                self._writer(getattr(os, ending), fd)
                self.ledger.synced(name)
            elif flag:
                self.ledger.wrote_through(name, len(writes))
        finally:
            self._writer(os.close, fd)

    def _step_patch(self) -> None:
        name = self.rng.choice(COLD)
        self._write(name, self._scattered(name, 6, 700))

    def _step_append_to_a_cold_tail(self) -> None:
        name = self.rng.choice(TAILS)
        self._write(name, [(self._size(name), self.rng.randbytes(300))])

    def _step_patch_fresh_space(self) -> None:
        """The extent is unwritten at first: bytes stored in it show only once it is converted."""
        name, start = "cold-spare", self._size("cold-spare")
        with self._path(name).open("r+b") as file:
            self.ledger.writing(name, start, bytes(2 * PAGE))
            os.posix_fallocate(file.fileno(), start, 2 * PAGE)
        self._write(name, [(start + 100, self.rng.randbytes(200))])
        self._write(name, [(start + 900, self.rng.randbytes(200))])

    def _step_change_cached_bytes(self) -> None:
        self._write("warm", self._scattered("warm", 3, 100))

    def _step_rewrite_a_page(self) -> None:
        offset = self.rng.randrange(4) * PAGE
        page = self.ledger.files["table"].content()[offset : offset + PAGE]
        at = self.rng.randrange(PAGE - 20)
        page[at : at + 20] = self.rng.randbytes(20)
        self._write("table", [(offset, bytes(page))])

    def _step_log_a_page(self, appends: int = 1, copies: int = 1) -> None:
        """As a database does: a page that it has just stored, changed a little, at any offset."""
        page = bytearray(self.rng.randbytes(PAGE))
        self._write("table", [(self.rng.randrange(4, 8) * PAGE, bytes(page))], "fdatasync")
        page[2000:2020] = self.rng.randbytes(20)
        for _ in range(appends):
            self._write("journal", [(self._size("journal"), (b"page" + page) * copies)], "fsync")

    def _step_store_through_a_mapping(self) -> None:
        """With a write to the same page, which makes the eBPF hint wrong."""
        [(offset, data)] = self._scattered("mapped", 1, 50)
        with self._path("mapped").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
            self.ledger.writing("mapped", offset ^ 2048, data[:1])
            os.pwrite(file.fileno(), data[:1], offset ^ 2048)
            self.ledger.writing("mapped", offset, data)
            _store_and_sync(mapping, offset, data)
        self.ledger.synced("mapped")

    def _step_append_text(self) -> None:
        lines = (f"order {self.rng.random()} was packed, paid and shipped\n" for _ in range(40))
        self._write("journal", [(self._size("journal"), "".join(lines).encode())])

    def _step_write_in_bulk(self) -> None:
        self._write("bulk", [(self.rng.randrange(64) * PAGE, self.rng.randbytes(256 * KIB))])

    def _step_create(self) -> None:
        self._removable.append(name := next(self._new_names))
        self._write(name, [(0, self.rng.randbytes(self.rng.randrange(1, 1500)))])

    def _step_remove(self) -> None:
        if len(self._removable) > 2:
            self.ledger.removing(name := self._removable.pop(0))
            self._path(name).unlink()

    def _step_read_back(self) -> None:
        name = self.rng.choice((*COLD, "bulk", "journal"))
        start = self.rng.randrange(self._size(name) + 1)
        with self._path(name).open("rb", buffering=0) as file:
            found = os.pread(file.fileno(), 2 * PAGE, start)
        if found != self.ledger.files[name].content()[start : start + 2 * PAGE]:
            raise LabError(f"{name} reads back wrong at {start}")

    def _step_sync_everything(self) -> None:
        syncfs = self._mount.status().get("features", {}).get("syncfs", {})
        if (self.rng.random() < 0.5 and self.prefers_flush) or syncfs.get("state") != "on":
            self._mount.flush()
        else:
            with self._path("warm").open("rb") as file:
                if _libc.syncfs(file.fileno()) != 0:
                    raise OSError(ctypes.get_errno(), "syncfs failed")
        self.ledger.synced()
