"""Work that reads again what it read before, when the page cache no longer has it."""

import os
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tests.bench.workload import Site, Work, Workload, digest_of, files_under
from tests.bench.workloads.dovecot import Deliveries
from tests.bench.workloads.mariadb import MariaDb
from tests.bench.workloads.metrics import Whisper
from tests.bench.workloads.servers import expect
from tests.bench.workloads.trees import file_in, make_tree
from tests.lab import KIB, MIB, LabError, Rig, run
from tests.lab.system import PAGE, Child

INODE_BYTES = 256
SECTOR_BYTES = 512
READ_BY_MOUNTING_BYTES = 256 * KIB  # the first inodes, which no cgroup of ours can drop


def bytes_read(device: Path) -> int:
    return int(Path("/sys/block", device.name, "stat").read_text().split()[2]) * SECTOR_BYTES


@dataclass(kw_only=True)
class SearchAfterBackup(Workload):
    """`find` hands each of `count` small files to `cksum`, before and after a backup of others."""

    backup_bytes: int

    def prepare(self, rig: Rig, root: Path) -> None:
        generator = random.Random(1)
        make_tree(root / "tree", self.count, generator)
        sizes = [32 * MIB] * (self.backup_bytes // 4 // (32 * MIB))
        while sum(sizes) < self.backup_bytes:
            sizes.append(round(128 * KIB * 32 ** generator.random()))
        generator.shuffle(sizes)
        for number, size in enumerate(sizes):
            path = file_in(root / "media", number)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(generator.randbytes(size))
        # A read must not change an access time: the journal would pin that inode in the page cache.
        read_since = time.time() + 12 * 3600
        for path in root.rglob("*"):
            os.utime(path, (read_since, path.stat().st_mtime))

    def stage(self, site: Site) -> None:
        self._search(site)
        # To /dev/null itself, tar would not read the files.
        backup = ("bash", "-o", "pipefail", "-c", "tar -c media | cat >/dev/null")
        run(*site.wrapper, *backup, cwd=site.root, timeout=600)
        if site.memory:
            site.memory.drop_page_cache()

    def run(self, site: Site) -> Work:
        if not site.device:
            return self._search(site)
        before = bytes_read(site.device)
        work = self._search(site)
        found, cold = bytes_read(site.device) - before, self._bytes_when_cold(site)
        if found < cold - READ_BY_MOUNTING_BYTES:
            raise LabError(f"the page cache was not cold: {found} of {cold} bytes were read")
        return work

    def _search(self, site: Site) -> Work:
        directories = map(str, self._directories(site))
        command = ("find", *directories, "-type", "f", "-exec", "cksum", "{}", "+")
        started = time.perf_counter()
        lines = run(*site.wrapper, *command, cwd=site.root, timeout=600).stdout.splitlines()
        seconds = time.perf_counter() - started
        return Work(len(lines), seconds, digest=digest_of(str(sorted(lines)).encode()))

    def _directories(self, site: Site) -> list[Path]:
        return sorted({file_in(Path("tree"), number).parent for number in range(site.count)})

    def _bytes_when_cold(self, site: Site) -> int:
        """Each directory, each inode and all the data."""
        directories = self._directories(site)
        files = [path for each in directories for path in files_under(site.root / each)]
        pages = len(directories) + sum(-(-path.stat().st_size // PAGE) for path in files)
        return pages * PAGE + len(files) * INODE_BYTES


# The tables of TPC-H's query 16, with its row counts and widths. Random text stands for its words.
TPCH_TABLES = """
CREATE TABLE supplier (s_suppkey int PRIMARY KEY, s_comment varchar(101)) CHARSET latin1
SELECT seq AS s_suppkey, if(seq % 2000, {text}, 'Customer Complaints') AS s_comment
FROM seq_1_to_{suppliers};

CREATE TABLE part (
    p_partkey int PRIMARY KEY, p_name varchar(88), p_brand char(10), p_type varchar(25), p_size int
) CHARSET latin1
SELECT seq AS p_partkey, {text} AS p_name,
    concat('Brand#', 1 + floor(rand(1) * 5), 1 + floor(rand(2) * 5)) AS p_brand,
    concat('TYPE ', crc32(seq) % 30, ' ', crc32(-seq) % 5) AS p_type,
    1 + crc32(md5(seq)) % 50 AS p_size
FROM seq_1_to_{parts};

CREATE TABLE partsupp (
    ps_partkey int, ps_suppkey int, ps_availqty int, ps_supplycost int, ps_comment varchar(199),
    PRIMARY KEY (ps_partkey, ps_suppkey)
) CHARSET latin1
SELECT 1 + seq DIV 4 AS ps_partkey,
    1 + (seq DIV 4 + seq % 4 * {suppliers} DIV 4) % {suppliers} AS ps_suppkey,
    crc32(seq) % 10000 AS ps_availqty, crc32(-seq) % 100000 AS ps_supplycost,
    concat({text}, to_base64(unhex(sha2(seq, 256)))) AS ps_comment
FROM seq_0_to_{last_partsupp};

ANALYZE TABLE supplier, part, partsupp
"""
TPCH_INDEXES = """
ALTER TABLE partsupp ADD INDEX (ps_comment),
    ADD INDEX (ps_supplycost, ps_comment), ADD INDEX (ps_availqty, ps_comment)
"""
TPCH_QUERY = """
SELECT p_brand, p_type, p_size, count(DISTINCT ps_suppkey) AS suppliers FROM partsupp, part
WHERE p_partkey = ps_partkey AND p_brand <> 'Brand#45' AND p_type NOT LIKE 'TYPE 7 %'
    AND p_size IN (49, 14, 23, 45, 19, 3, 36, 9)
    AND ps_suppkey NOT IN
        (SELECT s_suppkey FROM supplier WHERE s_comment LIKE '%Customer%Complaints%')
GROUP BY p_brand, p_type, p_size ORDER BY suppliers DESC, p_brand, p_type, p_size
"""


@dataclass(kw_only=True)
class QueryAfterIndexBuild(MariaDb):
    """The one operation is TPC-H's query 16. It has run before, and then indexes were built."""

    parts: int
    buffer_pool_bytes: int
    count: int = 1
    _answer: str = ""

    def prepare(self, rig: Rig, root: Path) -> None:
        super().prepare(rig, root)
        sizes = {"suppliers": self.parts // 20, "last_partsupp": 4 * self.parts - 1}
        text = "to_base64(unhex(sha2(seq, 384)))"
        with self._server(Site(rig, root)):
            self._query(TPCH_TABLES.format(parts=self.parts, text=text, **sizes))
            self._answer = digest_of(self._query(TPCH_QUERY).encode())

    def settings(self, site: Site) -> tuple[str, ...]:
        """InnoDB bypasses the page cache, so spare memory is of use only in its own pool."""
        return (f"--innodb-buffer-pool-size={self.buffer_pool_bytes + site.spare_bytes}",)

    def stage(self, site: Site) -> None:
        if site.names_files:
            tables = sorted((site.root / "mysql/sbtest").glob("*.ibd"))
            site.rig.bassctl("cache", "keep", *tables)
        self._query(TPCH_QUERY)
        self._query(TPCH_INDEXES)
        self._query("FLUSH TABLES partsupp FOR EXPORT; UNLOCK TABLES")

    def run(self, site: Site) -> Work:
        started = time.perf_counter()
        answer = self._query(TPCH_QUERY)
        return Work(1, time.perf_counter() - started, digest=digest_of(answer.encode()))

    def check(self, stored: Site, rounds: Sequence[Work]) -> None:
        expect({work.digest for work in rounds}, {self._answer})
        # With the default buffer pool, which is quicker.
        with self._server(replace(stored, spare_bytes=128 * MIB)):
            for table in ("supplier", "part", "partsupp"):
                expect(self._query(f"CHECK TABLE {table}").split()[2:], ["status", "OK"])
            expect(digest_of(self._query(TPCH_QUERY).encode()), self._answer)


@dataclass(kw_only=True)
class SteadyWhisper(Whisper):
    """Each metric has had a point in the interval before."""

    def stage(self, site: Site) -> None:
        self._update(replace(site, round=2 * site.round))

    def run(self, site: Site) -> Work:
        return self._update(replace(site, round=2 * site.round + 1))

    def _update(self, site: Site) -> Work:
        """In a process of its own, which can be put under the memory limit."""

        def update() -> Work:
            if site.memory:
                site.memory.add(os.getpid())
            return Whisper.run(self, site)

        work = Child(update).result(timeout=600)
        if not isinstance(work, Work):
            raise LabError(f"whisper failed with {work}")
        return work


@dataclass(kw_only=True)
class SteadyDeliveries(Deliveries):
    """Each user has just had a message."""

    def stage(self, site: Site) -> None:
        self.run(replace(site, count=self.users, round=-1 - site.round))
