"""PostgreSQL under pgbench."""

import contextlib
import signal
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tests.bench.workload import Site, Work, Workload, work_from
from tests.bench.workloads.servers import AS_SERVER_USER, expect, give_to_server, serving
from tests.lab import Rig, run

ACCOUNTS_PER_BRANCH = 100_000
# pgbench pads its rows with blanks, which would compress.
FILLER = "translate(encode(sha512(int4send(aid)), 'base64'), E'\\n', '')::char(84)"


def program(name: str) -> Path:
    """Debian keeps the server's programs off the PATH."""
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return installed[-1].with_name(name) if installed else Path(name)


@dataclass(kw_only=True)
class Pgbench(Workload):
    """The TPC-B-like script, and a closing checkpoint."""

    clients: int = 4
    scale: int = 4  # the number of branches, each with 15 MiB of accounts and their index
    _sockets: Path = field(init=False)

    def prepare(self, rig: Rig, root: Path) -> None:
        settings = ("--auth=trust", "--username=postgres", "--locale=C.UTF-8")
        run(*AS_SERVER_USER, program("initdb"), *settings, give_to_server(root / "pg"))
        with self.session(Site(rig, root)):
            # With an unlogged table, the preparation leaves no more WAL than a new cluster has.
            self._client("pgbench", "-i", "-Idtg", "--unlogged-tables", f"--scale={self.scale}")
            self._query(f"ALTER TABLE pgbench_accounts ALTER filler TYPE char(84) USING {FILLER}")
            for table in ("accounts", "branches", "tellers", "history"):
                self._query(f"ALTER TABLE pgbench_{table} SET LOGGED")
            self._client("pgbench", "-i", "-Ivp")

    @contextlib.contextmanager
    def session(self, site: Site) -> Iterator[None]:
        self._sockets = give_to_server(site.rig.directory("sockets"))
        server = (*AS_SERVER_USER, program("postgres"), "-D", site.root / "pg")
        listening = ("-k", self._sockets, "-c", "listen_addresses=")
        with serving(site, *server, *listening, ready="ready to accept", stop=signal.SIGINT):
            yield

    def warm_up(self, site: Site) -> None:
        self._query("SELECT sum(abalance) FROM pgbench_accounts")
        self._query("SET enable_seqscan = off; SELECT count(aid) FROM pgbench_accounts")

    def run(self, site: Site) -> Work:
        logs = site.rig.directory("pgbench")
        started = time.perf_counter()
        self._client(
            *("pgbench", "--no-vacuum", f"--random-seed={site.round + 1}", f"-c{self.clients}"),
            *(f"--transactions={-(-site.count // self.clients)}", "-l", f"--log-prefix={logs}/log"),
        )
        self._query("CHECKPOINT")
        seconds = time.perf_counter() - started
        lines = [line for log in logs.iterdir() for line in log.read_text().splitlines()]
        return work_from([float(line.split()[2]) for line in lines], seconds)

    def check(self, stored: Site, rounds: Sequence[Work]) -> None:
        """Every transaction is there, and each balance is the sum of its history."""
        wrong_balances = """
            SELECT count(*) FROM pgbench_{table} LEFT JOIN
            (SELECT {x}id, sum(delta) FROM pgbench_history GROUP BY 1) AS h USING ({x}id)
            WHERE {x}balance IS DISTINCT FROM coalesce(sum, 0)"""
        with self.session(stored):
            self._client("pg_amcheck", "--install-missing", "--table=pgbench_*")
            transactions = self._query("SELECT count(*) FROM pgbench_history")
            expect(transactions, str(sum(work.operations for work in rounds)))
            intact = self._query(f"SELECT count(*) FROM pgbench_accounts WHERE filler = {FILLER}")
            expect(intact, str(self.scale * ACCOUNTS_PER_BRANCH))
            for table in ("accounts", "branches", "tellers"):
                wrong = self._query(wrong_balances.format(table=table, x=table[0]))
                expect(f"{wrong} wrong {table}", f"0 wrong {table}")

    def reference(self) -> None:
        return None

    def _client(self, name: str, *arguments: str) -> str:
        env = {"PGHOST": str(self._sockets), "PGUSER": "postgres", "PGDATABASE": "postgres"}
        return run(program(name), *arguments, env=env, timeout=600).stdout

    def _query(self, sql: str) -> str:
        return self._client("psql", "-XAt", "-c", sql).strip()
