"""The load phase of YCSB, on MongoDB."""

import contextlib
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Any
from urllib.parse import quote

from tests.bench.workload import Site, Work, Workload, repeat
from tests.bench.workloads.servers import AS_SERVER_USER, expect, give_to_server, serving
from tests.lab import Rig

FIELDS, FIELD_BYTES = 10, 100
FNV_OFFSET, FNV_PRIME = 0xCBF29CE484222325, 0x100000001B3


def record(number: int) -> dict[str, str | bytes]:
    """As YCSB's core workload makes it: a hashed key, so that inserts are in no order."""
    hashed = FNV_OFFSET
    for byte in number.to_bytes(8, "little"):
        hashed = (hashed ^ byte) * FNV_PRIME % 2**64
    generator = Random(number)
    fields = {f"field{index}": generator.randbytes(FIELD_BYTES) for index in range(FIELDS)}
    return {"_id": f"user{min(hashed, 2**64 - hashed)}", **fields}


@dataclass(kw_only=True)
class YcsbLoad(Workload):
    """One client inserts records of 1 KB, one at a time; then the server writes all that is dirty.

    This is not YCSB's own Java client, which Debian does not have.
    """

    _client: Any = field(init=False)

    def lacks(self) -> str:
        return "" if shutil.which("mongod") else "`mongod` on the PATH, which Debian does not have"

    def prepare(self, rig: Rig, root: Path) -> None:
        give_to_server(root / "mongodb")

    @contextlib.contextmanager
    def session(self, site: Site) -> Iterator[None]:
        import pymongo

        socket = give_to_server(site.rig.directory("sockets")) / "mongodb.sock"
        server = ("mongod", "--dbpath", site.root / "mongodb", f"--bind_ip={socket}")
        # The cache that it would choose for itself on a machine as small as the memory limit.
        settings = ("--nounixsocket", "--wiredTigerCacheSizeGB=0.25")
        with (
            serving(site, *AS_SERVER_USER, *server, *settings, ready="aiting for connections"),
            pymongo.MongoClient(f"mongodb://{quote(str(socket), safe='')}") as self._client,
        ):
            yield

    def run(self, site: Site) -> Work:
        table, first = self._client.ycsb.usertable, site.round * site.count

        def insert(number: int) -> None:
            table.insert_one(record(first + number))
            if number == site.count - 1:
                self._client.admin.command("fsync")

        return repeat(site, insert)

    def check(self, stored: Site, rounds: Sequence[Work]) -> None:
        total = sum(work.operations for work in rounds)
        with self.session(stored):
            expect(self._client.ycsb.command("validate", "usertable")["valid"], True)
            in_order = self._client.ycsb.usertable.find().hint([("$natural", 1)])
            right = [found == record(number) for number, found in enumerate(in_order)]
        expect(f"{sum(right)} right records of {len(right)}", f"{total} right records of {total}")

    def reference(self) -> None:
        return None
