"""SQLite, in this process."""

import contextlib
import random
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tests.bench.workload import Site, Work, Workload, repeat
from tests.lab import Rig


@dataclass(kw_only=True)
class SqliteCommits(Workload):
    """Each commit gives one row 100 new random bytes."""

    journal_mode: str
    rows: int = 20_000
    cached: bool = True  # the table has been read before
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
            if self.cached:
                self.warm_up(site)
            yield

    def warm_up(self, site: Site) -> None:
        self._database.execute("SELECT max(value) FROM t").fetchall()

    def run(self, site: Site) -> Work:
        generator = site.generator()
        return repeat(site, lambda _: self._commit(generator))

    def _commit(self, generator: random.Random) -> None:
        change = (generator.randbytes(100), generator.randrange(self.rows))
        self._database.execute("UPDATE t SET value = ? WHERE id = ?", change)
