"""Programs that work on whole trees of small files: git, rsync and du."""

import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tests.bench.workload import Contents, Site, Work, Workload, digest_of, repeat
from tests.lab import KIB, Rig, run
from tests.lab.processes import Argument

FILES_PER_DIRECTORY = 20
# The same commits on any machine, whatever its settings and its clock.
GIT_ENVIRONMENT = {
    "GIT_CONFIG_GLOBAL": "/dev/null",
    "GIT_CONFIG_NOSYSTEM": "1",
    **{
        f"GIT_{role}_{key}": value
        for role in ("AUTHOR", "COMMITTER")
        for key, value in (("NAME", "A"), ("EMAIL", "a@example.org"), ("DATE", "1700000000 +0000"))
    },
}


def file_in(root: Path, number: int, name: str = "file") -> Path:
    return root / f"directory{number // FILES_PER_DIRECTORY}" / f"{name}{number}"


def write_small_file(path: Path, generator: random.Random) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(generator.randbytes(generator.randrange(100, 16 * KIB)))


def make_tree(root: Path, files: int, generator: random.Random) -> None:
    for number in range(files):
        write_small_file(file_in(root, number), generator)


def git(directory: Path, *arguments: Argument) -> str:
    return run("git", "-C", directory, *arguments, env=GIT_ENVIRONMENT, timeout=600).stdout


@dataclass(kw_only=True)
class Git(Workload):
    """An operation clones one of `count` repositories, changes some files, commits and pushes."""

    files: int = 400
    changed: int = 10

    def prepare(self, rig: Rig, root: Path) -> None:
        generator = random.Random(1)
        for number in range(self.count):
            tree = rig.directory("tree")
            make_tree(tree, self.files, generator)
            for command in (("init", "-b", "main"), ("add", "."), ("commit", "-m", "Begin")):
                git(tree, *command)
            git(root, "clone", "--bare", "--no-local", tree, f"project{number}.git")

    def run(self, site: Site) -> Work:
        generator = site.generator()

        def contribute(number: int) -> None:
            clone = site.root / f"clone{site.round}-{number}"
            git(site.root, "clone", f"project{number}.git", clone)
            for changed in generator.sample(range(self.files), self.changed):
                write_small_file(file_in(clone, changed), generator)
            git(clone, "commit", "--all", "-m", "Change")
            git(clone, "push")

        return repeat(site, contribute)

    def check(self, stored: Site, rounds: Sequence[Work]) -> None:
        for repository in stored.root.iterdir():
            git(repository, "fsck", "--strict")

    def contents(self, site: Site) -> Contents:
        """Indexes and logs hold times and paths. A commit's hash stands for its repository."""
        heads = {path.name: git(path, "rev-parse", "HEAD") for path in site.root.iterdir()}
        files = super().contents(site)
        return heads | {name: digest for name, digest in files.items() if ".git" not in name}


@dataclass(kw_only=True)
class Rsync(Workload):
    """`rsync -a` brings a mirror of `count` files up to date, from a source on tmpfs.

    In each round, a quarter of the files have changed, and as many again are new.
    """

    _prepared: Path = field(init=False)
    _source: Path = field(init=False)

    def prepare(self, rig: Rig, root: Path) -> None:
        self._prepared = root
        make_tree(root, self.count, random.Random(1))

    def stage(self, site: Site) -> None:
        if site.round == 0:
            self._source = site.rig.directory("source")
            run("cp", "-aT", self._prepared, self._source)
        generator = site.generator()
        for number in generator.sample(range(site.count), -(-site.count // 4)):
            write_small_file(file_in(self._source, number), generator)
            write_small_file(file_in(self._source, number, f"round{site.round}-"), generator)

    def run(self, site: Site) -> Work:
        directories = sorted({file_in(self._source, number).parent for number in range(site.count)})
        started = time.perf_counter()
        # Two versions of a file may be made within a second here, which is all that rsync compares.
        rsync = (*site.wrapper, "rsync", "-a", "--modify-window=-1")
        run(*rsync, *directories, site.root, timeout=600)
        return Work(site.count, time.perf_counter() - started)


@dataclass(kw_only=True)
class Du(Workload):
    """`du` of a tree of `count` files."""

    def prepare(self, rig: Rig, root: Path) -> None:
        make_tree(root, self.count, random.Random(1))

    def run(self, site: Site) -> Work:
        tops = {file_in(Path(), number).parent for number in range(site.count)}
        started = time.perf_counter()
        lines = run("du", "--all", "--bytes", *sorted(tops), cwd=site.root).stdout.splitlines()
        seconds = time.perf_counter() - started
        # The size of a directory depends on the file system.
        files = sorted(line for line in lines if "/" in line)
        return Work(len(files), seconds, digest=digest_of(str(files).encode()))
