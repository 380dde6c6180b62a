"""How long a program pauses when the path in use fails."""

import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tests.bench.workload import Site, Work, Workload
from tests.bench.workloads.blocks import DATA
from tests.lab import Network, Rig, wait_for
from tests.lab.files import opened
from tests.lab.paths import states_of

WRITES_BEFORE_A_FAULT = 5


@dataclass(kw_only=True)
class Failovers(Workload):
    """A program appends and syncs. Each operation is one write whose path has just failed."""

    write_bytes: int
    fault: Callable[[Network], None]

    def prepare(self, rig: Rig, root: Path) -> None:
        (root / DATA).touch()

    def run(self, site: Site) -> Work:
        rng, started = site.generator(), time.perf_counter()
        pauses_ms = []
        with opened(site.root / DATA, os.O_WRONLY | os.O_APPEND) as file:

            def append_synced() -> float:
                data, before = rng.randbytes(self.write_bytes), time.perf_counter()
                os.write(file, data)
                os.fdatasync(file)
                return (time.perf_counter() - before) * 1000

            for _ in range(site.count):
                network = self._path_in_use(site) if site.paths else None
                for _ in range(WRITES_BEFORE_A_FAULT):
                    append_synced()
                if network:
                    self.fault(network)
                pauses_ms.append(append_synced())
                if network:
                    network.resume()
        site.notes["pause_median_ms"] = statistics.median(pauses_ms)
        site.notes["pause_longest_ms"] = max(pauses_ms)
        return Work(site.count, time.perf_counter() - started)

    @staticmethod
    def _path_in_use(site: Site) -> Network:
        def states() -> list[str]:
            return states_of(site.rig, site.mountpoint)

        wait_for(lambda: set(states()) == {"active", "ready"}, "both paths to work")
        return site.paths[states().index("active")]
