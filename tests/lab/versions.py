"""This checkout, and the releases that it must get along with."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.lab import BUILD, Mount, Rig
from tests.lab.bass import Bassctl
from tests.lab.checkout import CHECKOUT


@dataclass(frozen=True)
class Version:
    name: str
    tree: Path
    build: Path

    def bassctl(self, rig: Rig) -> Bassctl:
        return Bassctl(rig.env, build=self.build)

    def mount(self, rig: Rig, *arguments: Any, **options: Any) -> Mount:
        mount = rig.mount(*arguments, build=self.build, **options)
        assert {program_of(pid) for pid in mount.pids} == {self.build / "bassd"}
        return mount

    def find(self, pattern: str, files: str) -> list[Any]:
        """What matches in the files of the tree that the globs in `files` name; never nothing."""
        paths = (path for glob in files.split() for path in self.tree.glob(glob))
        text = "\n".join(path.read_text() for path in paths)
        found = re.findall(pattern, text, re.M)
        assert found, f"{files} of {self.name} has no {pattern}"
        return found


def program_of(pid: int) -> Path:
    return Path(f"/proc/{pid}/exe").readlink()


def _release(line: str) -> Version:
    commit, name = line.split()
    tree = CHECKOUT / "build/releases" / commit
    return Version(name, tree, (tree / "build").resolve())


NEW = Version("this checkout", CHECKOUT, BUILD)
RELEASES = [*map(_release, (CHECKOUT / "tests/compat/releases").read_text().splitlines())]
