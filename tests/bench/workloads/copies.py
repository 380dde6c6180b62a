"""Programs that write again what they have read, whole or with a few bytes changed."""

import os
import random
import time
from dataclasses import dataclass, replace
from pathlib import Path

from tests.bench.workload import Site, Work, Workload, repeat
from tests.bench.workloads.blocks import DATA, OneFile
from tests.bench.workloads.trees import file_in, make_tree
from tests.lab import KIB, Rig, run
from tests.lab.files import opened


@dataclass(kw_only=True)
class DatabasePages(OneFile):
    """Reads `count` pages into its own memory, and only then changes and writes each, whole."""

    page_bytes: int = 8 * KIB
    stamp_bytes: int = 10  # at the start of the page
    row_bytes: int = 100  # anywhere after the stamp
    readers: int = 8
    scanned: bool = False  # one thread reads the pages in the file's order

    def run(self, site: Site) -> Work:
        generator = site.generator()
        offsets = generator.sample(range(0, self.file_bytes, self.page_bytes), site.count)
        to_read = sorted(offsets) if self.scanned else generator.sample(offsets, site.count)
        pages: dict[int, bytes] = {}
        with opened(site.root / DATA) as file:

            def read(number: int) -> None:
                pages[to_read[number]] = os.pread(file, self.page_bytes, to_read[number])

            def write(number: int) -> None:
                page = bytearray(pages.pop(offsets[number]))
                row = generator.randint(self.stamp_bytes, self.page_bytes - self.row_bytes)
                page[: self.stamp_bytes] = generator.randbytes(self.stamp_bytes)
                page[row : row + self.row_bytes] = generator.randbytes(self.row_bytes)
                os.pwrite(file, page, offsets[number])

            started = time.perf_counter()
            repeat(site, read, 1 if self.scanned else self.readers)
            work = repeat(site, write)
            os.fsync(file)
        return replace(work, seconds=time.perf_counter() - started)


@dataclass(kw_only=True)
class FileCopy(OneFile):
    """The one operation is `command`, which copies the file `data` to `copy`."""

    command: tuple[str, ...]
    count: int = 1

    def run(self, site: Site) -> Work:
        return repeat(site, lambda _: run(*self.command, cwd=site.root, timeout=600))


@dataclass(kw_only=True)
class TreeCopy(Workload):
    """`cp -a` of `count` small files."""

    def prepare(self, rig: Rig, root: Path) -> None:
        make_tree(root, self.count, random.Random(1))

    def run(self, site: Site) -> Work:
        directories = sorted({file_in(site.root, number).parent for number in range(site.count)})
        copy = site.root / f"copy{site.round}"
        started = time.perf_counter()
        copy.mkdir()
        run("cp", "-a", *directories, copy, timeout=600)
        return Work(site.count, time.perf_counter() - started)
