"""SQLite, PostgreSQL and MariaDB. The servers are private, and listen on Unix sockets only."""

import contextlib
import os
import pwd
import random
import re
import signal
import sqlite3
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tests.bench import usage
from tests.bench.workload import Site, Work, Workload, repeat, work_from
from tests.lab import LabError, Rig, run

SERVER_USER = pwd.getpwnam("nobody")
AS_SERVER_USER: dict[str, Any] = {
    "user": SERVER_USER.pw_uid,
    "group": SERVER_USER.pw_gid,
    "extra_groups": [],
    "cwd": "/",
}


def give_to_server(directory: Path) -> Path:
    directory.mkdir(exist_ok=True)
    directory.chmod(0o700)
    os.chown(directory, SERVER_USER.pw_uid, SERVER_USER.pw_gid)
    return directory


def expect(found: list[str], expected: list[str]) -> None:
    if found != expected:
        raise LabError(f"the database holds {found}, not {expected}")


@dataclass(kw_only=True)
class SqliteCommits(Workload):
    """Each commit gives one row 100 new random bytes. The table has been read before."""

    journal_mode: str
    rows: int = 20_000
    earlier_commits: int = 0  # after 1,000, SQLite overwrites its WAL instead of extending it
    _database: sqlite3.Connection = field(init=False)

    def prepare(self, rig: Rig, root: Path) -> None:
        generator = random.Random(1)
        with contextlib.closing(sqlite3.connect(root / "db")) as database, database:
            database.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, value BLOB)")
            rows = ((row, generator.randbytes(100)) for row in range(self.rows))
            database.executemany("INSERT INTO t VALUES (?, ?)", rows)

    @contextlib.contextmanager
    def session(self, site: Site) -> Iterator[None]:
        self._database = sqlite3.connect(site.root / "db", isolation_level=None)
        with contextlib.closing(self._database):
            self._database.execute(f"PRAGMA journal_mode = {self.journal_mode}").fetchall()
            self._database.execute("PRAGMA synchronous = OFF")
            generator = random.Random(3)
            for _ in range(self.earlier_commits):
                self._commit(generator)
            self._database.execute("PRAGMA synchronous = FULL")
            self._database.execute("SELECT max(value) FROM t").fetchall()
            yield

    def run(self, site: Site) -> Work:
        generator = random.Random(2)
        return repeat(site, lambda _: self._commit(generator))

    def _commit(self, generator: random.Random) -> None:
        change = (generator.randbytes(100), generator.randrange(self.rows))
        self._database.execute("UPDATE t SET value = ? WHERE id = ?", change)


def postgres_program(name: str) -> Path:
    """Debian keeps the server's programs off the PATH."""
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return installed[-1].with_name(name) if installed else Path(name)


@dataclass(kw_only=True)
class Pgbench(Workload):
    """The TPC-B-like script on tables that have been read before, and a closing checkpoint."""

    clients: int = 4
    _sockets: Path = field(init=False)

    def prepare(self, rig: Rig, root: Path) -> None:
        settings = ("--data-checksums", "--auth=trust", "--username=postgres", "--locale=C")
        run(postgres_program("initdb"), *settings, give_to_server(root / "pg"), **AS_SERVER_USER)
        with self._server(rig, root):
            self._client("pgbench", "--initialize", f"--scale={self.clients}")

    @contextlib.contextmanager
    def session(self, site: Site) -> Iterator[None]:
        with self._server(site.rig, site.root):
            self._query("SELECT sum(abalance) FROM pgbench_accounts")
            self._query("SET enable_seqscan = off; SELECT count(aid) FROM pgbench_accounts")
            self._query("CHECKPOINT")
            yield

    def run(self, site: Site) -> Work:
        logs = site.rig.directory("pgbench")
        started = time.perf_counter()
        self._client(
            *("pgbench", "--no-vacuum", "--random-seed=1", f"--client={self.clients}"),
            *(f"--transactions={-(-site.count // self.clients)}", "-l", f"--log-prefix={logs}/log"),
        )
        self._query("CHECKPOINT")
        seconds = time.perf_counter() - started
        lines = [line for log in logs.iterdir() for line in log.read_text().splitlines()]
        return work_from([float(line.split()[2]) for line in lines], seconds)

    def verify(self, stored: Site, work: Work, prepared: Path) -> None:
        run(postgres_program("pg_checksums"), "--check", stored.root / "pg")
        with self._server(stored.rig, stored.root):
            balanced = "sum(delta) = (SELECT sum(abalance) FROM pgbench_accounts)"
            found = self._query(f"SELECT count(*), {balanced} FROM pgbench_history")
        expect(found.strip().split("|"), [str(work.operations), "t"])

    @contextlib.contextmanager
    def _server(self, rig: Rig, root: Path) -> Iterator[None]:
        self._sockets = give_to_server(rig.directory("sockets"))
        listening = ("-k", self._sockets, "-c", "listen_addresses=", "-c", "autovacuum=off")
        server = rig.spawn(
            postgres_program("postgres"), "-D", root / "pg", *listening, **AS_SERVER_USER
        )
        try:
            server.wait_until(lambda: "ready to accept" in server.output(), "PostgreSQL")
            yield
        finally:
            server.child.send_signal(signal.SIGINT)
            server.wait()

    def _client(self, program: str, *arguments: str) -> str:
        env = {"PGHOST": str(self._sockets), "PGUSER": "postgres", "PGDATABASE": "postgres"}
        return run(postgres_program(program), *arguments, env=env, timeout=600).stdout

    def _query(self, sql: str) -> str:
        return self._client("psql", "-XAt", "-c", sql)


def evict(path: Path) -> None:
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@dataclass(kw_only=True)
class MyisamInserts(Workload):
    """sysbench's inserts from 20 threads, with a warm key buffer and a cold page cache."""

    rows: int = 500_000
    _socket: Path = field(init=False)

    def prepare(self, rig: Rig, root: Path) -> None:
        give_to_server(give_to_server(root / "mysql") / "sbtest")
        with self._server(rig, root):
            self._sysbench("prepare")

    @contextlib.contextmanager
    def session(self, site: Site) -> Iterator[None]:
        with self._server(site.rig, site.root):
            self._query("LOAD INDEX INTO CACHE sbtest1")
            # Below the overlay lies a second cache, which only the agent's descriptors reach.
            evict(site.root / "mysql/sbtest/sbtest1.MYI")
            for descriptor in usage.descriptors(site.pids):
                with contextlib.suppress(FileNotFoundError):
                    if descriptor.readlink().name == "sbtest1.MYI":
                        evict(descriptor)
            yield

    def run(self, site: Site) -> Work:
        limits = (f"--events={site.count}", "--time=0")
        report = self._sysbench("--threads=20", "--percentile=99", *limits, "run")
        found = dict(re.findall(r"^ *(\w[\w ]*): +([\d.]+)", report, re.MULTILINE))
        mean_us, p99_us = (float(found[name]) * 1000 for name in ("avg", "99th percentile"))
        return Work(int(found["write"]), float(found["total time"]), mean_us, p99_us)

    def verify(self, stored: Site, work: Work, prepared: Path) -> None:
        with self._server(stored.rig, stored.root):
            found = self._query("CHECK TABLE sbtest1; SELECT count(*) FROM sbtest1")
        expect(found.split()[2:], ["status", "OK", str(self.rows + work.operations)])

    @contextlib.contextmanager
    def _server(self, rig: Rig, root: Path) -> Iterator[None]:
        self._socket = give_to_server(rig.directory("sockets")) / "mariadb"
        server = rig.spawn(
            *("mariadbd", "--no-defaults", f"--datadir={root}/mysql", f"--socket={self._socket}"),
            *("--skip-networking", "--skip-grant-tables", "--skip-innodb"),
            *("--default-storage-engine=MyISAM", "--key-buffer-size=128M"),
            **AS_SERVER_USER,
        )
        try:
            server.wait_until(lambda: "ready for connections" in server.output(), "MariaDB")
            yield
        finally:
            server.stop(timeout=60)

    def _sysbench(self, *arguments: str) -> str:
        return run(
            *("sysbench", "oltp_insert", "--db-driver=mysql", f"--mysql-socket={self._socket}"),
            *("--mysql-storage-engine=myisam", f"--table-size={self.rows}", "--rand-type=uniform"),
            *arguments,
            timeout=600,
        ).stdout

    def _query(self, sql: str) -> str:
        client = ("mariadb", "--no-defaults", f"--socket={self._socket}", "--skip-column-names")
        return run(*client, "--execute", sql, "sbtest").stdout
