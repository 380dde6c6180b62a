"""Reads and writes on one large file."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tests.bench.workload import Site, Work, Workload, read_through
from tests.lab import MIB, Rig, run, tool

PAGE = 4096
DATA = "data"


def make_random_file(path: Path, size: int) -> None:
    shape = (f"--span={size}", f"--slot={MIB}", f"--size={MIB}", f"--count={size // MIB}")
    run(tool("load"), "--write", "--sequential", "--seed=99", *shape, path)


@dataclass(kw_only=True)
class OneFile(Workload):
    file_bytes: int = 512 * MIB
    exists: bool = True
    cached: bool = False

    def prepare(self, rig: Rig, root: Path) -> None:
        if self.exists:
            make_random_file(root / DATA, self.file_bytes)

    @contextlib.contextmanager
    def session(self, site: Site) -> Iterator[None]:
        if self.cached:
            read_through(site.root / DATA)
        yield


@dataclass(kw_only=True)
class Load(OneFile):
    """The tool `load`: `size` bytes at a multiple of `align` in each slot, a page by default."""

    size: int
    align: int = 1
    slot: int = PAGE
    sequential: bool = False
    write: bool = True
    read: bool = False  # with `write`: afterwards, each slot that was written
    read_at_once: bool = False  # the bytes of each write

    def run(self, site: Site) -> Work:
        # A shorter run takes less of the file, so that its dirty pages lie as close together.
        slot = max(self.slot, self.size)
        span = max(self.file_bytes * site.count // self.count, slot)
        flags = {"--write": self.write, "--read": self.read, "--sequential": self.sequential}
        flags["--read-at-once"] = self.read_at_once
        result = run(
            *(*site.wrapper, tool("load")),
            *(flag for flag, wanted in flags.items() if wanted),
            *(f"--span={span}", f"--slot={slot}"),
            *(f"--size={self.size}", f"--align={self.align}", f"--direct={site.direct_depth}"),
            *(f"--count={site.count}", site.root / DATA),
            timeout=600,
        )
        return Work(**json.loads(result.stdout))


@dataclass(kw_only=True)
class CallCost(OneFile):
    """The tool `call_cost`, which has its own count."""

    call: str

    def run(self, site: Site) -> Work:
        found = json.loads(
            run(*site.wrapper, tool("call_cost"), self.call, site.root / DATA).stdout
        )
        site.notes["added_ns"] = found["added_us"] * 1000
        site.notes["added_percent"] = 100 * found["added_us"] / found["own_us"]
        own_us = found["own_us"]
        return Work(found["calls"], found["calls"] * own_us / 1e6, median_us=own_us)


@dataclass(kw_only=True)
class FioRandomWrites(OneFile):
    size: int
    max_seconds: int = 50

    def run(self, site: Site) -> Work:
        result = run(
            *("fio", "--name=job", f"--filename={DATA}", "--rw=randwrite", "--ioengine=psync"),
            *(f"--bs={self.size}", f"--io_size={site.count * self.size}", "--end_fsync=1"),
            *(f"--runtime={self.max_seconds}", "--invalidate=0", "--thread"),
            *("--randseed=1", "--refill_buffers", "--scramble_buffers=0", "--output-format=json"),
            cwd=site.root,
            timeout=600,
        )
        writes = json.loads(result.stdout)["jobs"][0]["write"]
        latency_ns = writes["clat_ns"]
        return Work(
            writes["total_ios"],
            writes["runtime"] / 1000,
            latency_ns["mean"] / 1000,
            latency_ns["percentile"]["99.000000"] / 1000,
        )
