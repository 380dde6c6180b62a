"""Work on many small files, and on logs."""

import contextlib
import itertools
import os
import random
from dataclasses import dataclass
from pathlib import Path

from tests.bench.workload import Site, Work, Workload, repeat
from tests.lab import KIB, Rig
from tests.lab.files import opened


def append(path: Path, data: bytes, sync: bool = False) -> None:
    with path.open("ab", buffering=0) as file:
        file.write(data)
        if sync:
            os.fsync(file)


@dataclass(kw_only=True)
class MboxAppends(Workload):
    """Open, append and close, once for each of `count` files, in random order."""

    size: int = 300
    sync: bool = False

    def prepare(self, rig: Rig, root: Path) -> None:
        generator = random.Random(1)
        for number in range(self.count):
            append(root / f"user{number}", generator.randbytes(generator.randrange(KIB, 16 * KIB)))

    def run(self, site: Site) -> Work:
        generator = site.generator()
        paths = [site.root / f"user{number}" for number in range(self.count)]
        generator.shuffle(paths)
        return repeat(site, lambda n: append(paths[n], generator.randbytes(self.size), self.sync))


@dataclass(kw_only=True)
class SyncedAppends(Workload):
    size: int = 100

    def run(self, site: Site) -> Work:
        generator = site.generator()
        with (site.root / "log").open("ab", buffering=0) as log:

            def commit(_: int) -> None:
                log.write(generator.randbytes(self.size))
                os.fdatasync(log)

            return repeat(site, commit)


@dataclass(kw_only=True)
class ConcurrentSyncs(Workload):
    """Each thread writes records to places of their own in a new file, and syncs each one."""

    threads: int = 16
    files: int
    size: int = 100

    def run(self, site: Site) -> Work:
        generator = site.generator()
        records = [generator.randbytes(self.size) for _ in range(site.count)]
        with contextlib.ExitStack() as stack:
            paths = (site.root / f"log{number}" for number in range(self.files))
            logs = [stack.enter_context(opened(path, os.O_WRONLY | os.O_CREAT)) for path in paths]

            def commit(number: int) -> None:
                place, log = divmod(number, self.files)
                os.pwrite(logs[log], records[number], place * self.size)
                os.fdatasync(logs[log])

            return repeat(site, commit, self.threads)


@dataclass(kw_only=True)
class MaildirDeliveries(Workload):
    """To a random user: write and fsync a file in tmp, rename it into new, and fsync that."""

    users: int = 50

    def prepare(self, rig: Rig, root: Path) -> None:
        for user, name in itertools.product(range(self.users), ("tmp", "new", "cur")):
            (root / f"user{user}" / name).mkdir(parents=True)

    def run(self, site: Site) -> Work:
        generator = site.generator()

        def deliver(number: int) -> None:
            maildir = site.root / f"user{generator.randrange(self.users)}"
            draft = maildir / "tmp" / f"{site.round}.{number}"
            append(draft, generator.randbytes(generator.randrange(KIB, 8 * KIB)), sync=True)
            draft.rename(maildir / "new" / draft.name)
            with opened(maildir / "new", os.O_RDONLY) as directory:
                os.fsync(directory)

        return repeat(site, deliver)


@dataclass(kw_only=True)
class Creates(Workload):
    """Create, write and close, a hundred files to a directory."""

    size: int = KIB

    def run(self, site: Site) -> Work:
        generator = site.generator()

        def create(number: int) -> None:
            directory = f"{site.root}/{site.round}.{number // 100}"
            if number % 100 == 0:
                os.mkdir(directory)
            file = os.open(f"{directory}/{number}", os.O_WRONLY | os.O_CREAT | os.O_EXCL)
            os.write(file, generator.randbytes(self.size))
            os.close(file)

        return repeat(site, create)


@dataclass(kw_only=True)
class Metadata(Workload):
    """An operation creates, stats, chmods and renames a small file; every other one unlinks it."""

    def run(self, site: Site) -> Work:
        generator = random.Random(1)

        def churn(number: int) -> None:
            directory = site.root / str(number // 100)
            if number % 100 == 0:
                directory.mkdir()
            draft, final = directory / "draft", directory / str(number)
            append(draft, generator.randbytes(200))
            draft.chmod(draft.stat().st_mode & 0o600)
            draft.rename(final)
            if number % 2:
                final.unlink()

        return repeat(site, churn)
