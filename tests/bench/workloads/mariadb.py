"""MariaDB, and sysbench on it."""

import contextlib
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tests.bench.workload import Site, Work, Workload
from tests.bench.workloads.servers import AS_SERVER_USER, expect, give_to_server, serving
from tests.lab import Rig, run, wait_for

# What Debian's 50-server.cnf sets, beside paths. The machine's own files are not read.
SETTINGS = ("--character-set-server=utf8mb4", "--collation-server=utf8mb4_general_ci")
# sysbench begins a transaction again after these errors: its own three, and a duplicate key.
# MyISAM has no transactions, so two threads may delete the same row and both insert it.
RETRIED_ERRORS = "--mysql-ignore-errors=1213,1020,1205,1062"


@dataclass(kw_only=True)
class MariaDb(Workload):
    """A server with the database `sbtest`, at first empty."""

    _socket: Path = field(init=False)

    def prepare(self, rig: Rig, root: Path) -> None:
        run(
            *(*AS_SERVER_USER, "mariadb-install-db", "--no-defaults", "--skip-name-resolve"),
            *(f"--datadir={give_to_server(root / 'mysql')}", "--skip-test-db", "--force"),
            "--auth-root-authentication-method=normal",
            timeout=300,
        )
        with self._server(Site(rig, root)):
            self._query("CREATE DATABASE sbtest", database="mysql")

    def settings(self, site: Site) -> tuple[str, ...]:
        """Those that are not the default."""
        return ()

    @contextlib.contextmanager
    def session(self, site: Site) -> Iterator[None]:
        with self._server(site):
            yield

    def reference(self) -> None:
        return None

    @contextlib.contextmanager
    def _server(self, site: Site) -> Iterator[None]:
        scratch = give_to_server(site.rig.directory("sockets"))
        self._socket = scratch / "mariadb"
        with serving(
            site,
            *(*AS_SERVER_USER, "mariadbd", "--no-defaults", f"--datadir={site.root}/mysql"),
            *(f"--socket={self._socket}", f"--pid-file={scratch}/pid", "--skip-networking"),
            *SETTINGS,
            *self.settings(site),
            ready="ready for connections",
        ) as server:
            # InnoDB reads back a part of its last buffer pool, which is a part of starting.
            server.wait_until(lambda: "load completed" in server.output(), "the buffer pool")
            yield

    def _query(self, sql: str, database: str = "sbtest") -> str:
        client = ("mariadb", "--no-defaults", f"--socket={self._socket}", "--skip-column-names")
        return run(*client, "--user=root", "--execute", sql, database, timeout=600).stdout.strip()


@dataclass(kw_only=True)
class Sysbench(MariaDb):
    """One of sysbench's scripts, and then the writing of what the server has left dirty."""

    engine: str
    script: str = "oltp_read_write"
    rows: int = 100_000
    threads: int = 4
    choice: str = "special"  # of rows; sysbench's default sends 75% of the work to 1% of them
    _checksum: str = field(init=False)  # of the table, as the server that wrote it saw it

    def prepare(self, rig: Rig, root: Path) -> None:
        super().prepare(rig, root)
        with self._server(Site(rig, root)):
            self._sysbench("prepare")

    @contextlib.contextmanager
    def session(self, site: Site) -> Iterator[None]:
        with self._server(site):
            yield
            if site.measured:
                self._checksum = self._query("CHECKSUM TABLE sbtest1")

    def warm_up(self, site: Site) -> None:
        self._query("SELECT max(c) FROM sbtest1; SELECT sum(k) FROM sbtest1 FORCE INDEX (k_1)")
        if self.engine == "myisam":
            self._query("LOAD INDEX INTO CACHE sbtest1")

    def run(self, site: Site) -> Work:
        report = self._sysbench(
            *(f"--threads={self.threads}", f"--events={site.count}", "--time=0"),
            *(f"--rand-seed={site.round + 2}", "--percentile=99", RETRIED_ERRORS, "run"),
        )
        started = time.perf_counter()
        # MyISAM has written everything by the end of each statement.
        if self.engine == "innodb":
            self._query("FLUSH TABLES sbtest1 FOR EXPORT; UNLOCK TABLES")
        found = dict(re.findall(r"^ *(\w[\w ]*): +([\d.]+)", report, re.MULTILINE))
        seconds = float(found["total time"]) + time.perf_counter() - started
        mean_us, p99_us = (float(found[name]) * 1000 for name in ("avg", "99th percentile"))
        return Work(int(found["transactions"]), seconds, mean_us, p99_us)

    def check(self, stored: Site, rounds: Sequence[Work]) -> None:
        inserted = sum(work.operations for work in rounds) if self.script == "oltp_insert" else 0
        with self._server(stored):
            expect(self._query("CHECK TABLE sbtest1").split()[2:], ["status", "OK"])
            expect(self._query("SELECT count(*) FROM sbtest1"), str(self.rows + inserted))
            expect(self._query("CHECKSUM TABLE sbtest1"), self._checksum)

    def _sysbench(self, *arguments: str) -> str:
        return run(
            *("sysbench", self.script, "--db-driver=mysql", f"--mysql-socket={self._socket}"),
            *("--mysql-user=root", f"--mysql-storage-engine={self.engine}"),
            *(f"--table-size={self.rows}", f"--rand-type={self.choice}", *arguments),
            timeout=3600,
        ).stdout


@dataclass(kw_only=True)
class SysbenchToCheckpoint(Sysbench):
    """It ends when InnoDB has no dirty page left, of the undo log either."""

    def run(self, site: Site) -> Work:
        work = super().run(site)
        started = time.perf_counter()
        self._query("SET GLOBAL innodb_max_dirty_pages_pct = 0")
        dirty = "SHOW GLOBAL STATUS LIKE 'Innodb_buffer_pool_pages_dirty'"
        wait_for(lambda: self._query(dirty).split()[1] == "0", "InnoDB's checkpoint", timeout=120)
        return replace(work, seconds=work.seconds + time.perf_counter() - started)


@dataclass(kw_only=True)
class SysbenchAfterDroppedCache(Sysbench):
    """On a server that has been running, the page cache is cleared; its key buffer stays warm."""

    def stage(self, site: Site) -> None:
        assert site.memory, "only a cgroup's page cache can be dropped without harm to others"
        self._query("LOAD INDEX INTO CACHE sbtest1")
        site.memory.drop_page_cache()
