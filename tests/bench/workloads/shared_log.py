"""Threads that append to one log, and sync each record. They have a process of their own."""

import dataclasses
import json
import os
import random
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.bench.workload import Contents, Site, Work, Workload, digest_of, timed_calls
from tests.lab import run

RECORD_BYTES = 100
THREADS = 16
REPOSITORY = Path(__file__).parents[3]


@dataclass(kw_only=True)
class SharedLog(Workload):
    def run(self, site: Site) -> Work:
        command = (sys.executable, "-m", __name__, site.root / "log", site.count)
        return Work(**json.loads(run(*site.wrapper, *command, cwd=REPOSITORY, timeout=600).stdout))

    def contents(self, site: Site) -> Contents:
        """The threads race, so the records are in no fixed order."""
        log = (site.root / "log").read_bytes()
        records = (log[at : at + RECORD_BYTES] for at in range(0, len(log), RECORD_BYTES))
        return {"log": digest_of(b"".join(sorted(records)))}


def append_and_sync(path: str, count: int) -> Work:
    generator = random.Random(1)
    records = [generator.randbytes(RECORD_BYTES) for _ in range(count)]
    with open(path, "ab", buffering=0) as log:

        def commit(number: int) -> None:
            log.write(records[number])
            os.fdatasync(log)

        return timed_calls(count, commit, THREADS)


if __name__ == "__main__":
    print(json.dumps(dataclasses.asdict(append_and_sync(sys.argv[1], int(sys.argv[2])))))
