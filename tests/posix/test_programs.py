"""Real programs that check their own data, on the mount and again without BASS."""

import contextlib
import random
import sqlite3
from functools import partial
from pathlib import Path

import pytest

from tests.lab import MIB, run
from tests.lab.stack import BOTH_MODES, PLAIN, Setup, Stack
from tests.lab.system import Child

SETUPS = [*PLAIN, *BOTH_MODES, Setup("ext4", "directory"), Setup("xfs", "stock")]
every_setup = pytest.mark.parametrize("setup", SETUPS, ids=str)

# The three `shared` jobs write every third record of one file, so they meet in every page.
FIO_JOBS = """
[global]
verify=crc32c
verify_fatal=1
verify_state_save=0
fallocate=none
size=2m
rw=randwrite

[shared]
filename=shared
numjobs=3
rw=write:1400
bs=700
offset_increment=700
io_size=700000
size=2100000

[synced]
filename=synced
bs=1000
fdatasync=200

[mapped]
filename=mapped
ioengine=mmap
bs=4k

[direct]
filename=direct
ioengine=libaio
direct=1
iodepth=8
bsrange=512-16k
"""


@every_setup
def test_fio_verifies_what_several_jobs_wrote(rig, setup):
    jobs = rig.directory() / "jobs.fio"
    jobs.write_text(FIO_JOBS)
    stack = Stack(rig, setup)
    old = random.Random(1).randbytes(3 * MIB)
    stack.image.write_files(dict.fromkeys(("shared", "synced", "mapped", "direct"), old))
    with stack:
        with stack.absorbing():
            run("fio", jobs, cwd=stack.root)
        with stack.without_bass() as root:
            run("fio", "--verify_only", jobs, cwd=root)
            assert (root / "shared").read_bytes()[2_200_000:] == old[2_200_000:]


ACCOUNTS, TRANSFERS = 2000, 150


def connect(root: Path) -> contextlib.closing[sqlite3.Connection]:
    return contextlib.closing(sqlite3.connect(root / "bank.db", timeout=80, isolation_level=None))


def transfer(root: Path, seed: int) -> None:
    generator = random.Random(seed)
    with connect(root) as database:
        database.execute("pragma wal_autocheckpoint = 40")
        database.execute(f"pragma synchronous = {('normal', 'full')[seed % 2]}")
        database.execute(f"pragma mmap_size = {seed % 2 * 16 * MIB}")
        for _ in range(TRANSFERS):
            database.execute("begin immediate")
            for amount in (-7, 7):
                database.execute(
                    "update account set balance = balance + ? where id = ?",
                    (amount, generator.randrange(ACCOUNTS)),
                )
            database.execute("insert into log select count(*) from log")
            database.execute("commit")
            assert database.execute("select sum(balance) from account").fetchone() == (0,)


def audit(root: Path) -> tuple:
    with connect(root) as database:
        assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
        assert database.execute("select count(*) from log").fetchone() == (2 * TRANSFERS,)
        return tuple(database.execute("select * from account"))


@every_setup
def test_sqlite_in_wal_mode_serves_two_processes(rig, setup):
    with Stack(rig, setup) as stack:
        with stack.without_bass() as root, connect(root) as database:
            assert database.execute("pragma journal_mode = wal").fetchone() == ("wal",)
            database.executescript(f"""
                create table log (number integer primary key);
                create table account (id integer primary key, balance, filler);
                with recursive ids(id) as
                    (select 0 union all select id + 1 from ids limit {ACCOUNTS})
                insert into account select id, 0, randomblob(300) from ids;
            """)
        with stack.absorbing():
            for child in [Child(partial(transfer, stack.root, seed)) for seed in (1, 2)]:
                assert child.result() is None
        accounts = audit(stack.root)
        with stack.without_bass() as root:
            assert audit(root) == accounts


def git(repository: Path, *arguments) -> str:
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    environment = {"GIT_CONFIG_GLOBAL": "/dev/null", "GIT_CONFIG_NOSYSTEM": "1"}
    return run("git", *identity, "-C", repository, *arguments, env=environment).stdout


def commit_changes(repository: Path, seed: int) -> None:
    generator = random.Random(seed)
    for number in generator.sample(range(300), 100):
        file = repository / f"directory-{number % 10}" / f"file-{number}"
        file.parent.mkdir(exist_ok=True)
        with file.open("ab") as stream:
            stream.write(generator.randbytes(generator.randrange(9000)))
    git(repository, "add", ".")
    git(repository, "commit", "-m", f"Change {seed}")


@every_setup
def test_git_clones_commits_and_collects_garbage(rig, setup):
    origin = rig.directory()
    git(origin, "init")
    for seed in range(3):
        commit_changes(origin, seed)

    with Stack(rig, setup) as stack:
        clone = stack.root / "clone"
        with stack.absorbing():
            git(stack.root, "clone", "--no-local", origin, clone)
            commit_changes(clone, 3)
        # git compares times, sizes and inode numbers with its index: a drain must change none.
        stack.flush()
        assert git(clone, "diff-files", "--name-only") == ""
        git(clone, "gc", "--aggressive", "--prune=now")
        git(clone, "fsck", "--full", "--strict")

        commit_changes(origin, 3)
        with stack.without_bass() as root:
            git(root / "clone", "fsck", "--full", "--strict")
            assert git(root / "clone", "status", "--porcelain") == ""
            run("diff", "--recursive", "--exclude=.git", origin, root / "clone")
