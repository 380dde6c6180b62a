"""The code that enforces each safety rule of docs/architecture.md, and the sources without it.

Each entry of the .toml files here is a guard. With `old` replaced by `new` in `file`, and any edits
under `also` made too, `test` must fail. `make test-guards` tries that. With `simulated`, the
simulator must fail too, which `make test-simulator` tries.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomllib

ROOT = Path(__file__).resolve().parents[2]
TABLES = sorted(Path(__file__).parent.glob("*.toml"))


class StaleGuard(Exception):
    """The table no longer fits the sources."""


@dataclass(frozen=True)
class Edit:
    file: str
    old: str
    new: str


@dataclass(frozen=True)
class Guard:
    name: str
    rule: int
    removes: str
    edits: tuple[Edit, ...]
    test: str  # as pytest names it, from tests/
    simulated: bool

    def mutated_sources(self) -> dict[str, str]:
        """The text of each file that changes when the guard is removed."""
        sources: dict[str, str] = {}
        for edit in self.edits:
            path = ROOT / edit.file
            text = sources.get(edit.file) or (path.read_text() if path.exists() else "")
            if (count := text.count(edit.old)) != 1:
                raise StaleGuard(
                    f"{self.name}: {edit.old!r} occurs {count} times in {edit.file}, not once; "
                    f"make its entry in tests/guards/ remove {self.removes}"
                )
            sources[edit.file] = text.replace(edit.old, edit.new)
        return sources


def _parse(name: str, entry: dict[str, Any]) -> Guard:
    edits = tuple(
        Edit(edit.get("file", entry["file"]), edit["old"], edit["new"])
        for edit in (entry, *entry.get("also", ()))
    )
    simulated = entry.get("simulated", False)
    return Guard(name, entry["rule"], entry["removes"], edits, entry["test"], simulated)


def load() -> list[Guard]:
    entries = [each for path in TABLES for each in tomllib.loads(path.read_text()).items()]
    return sorted((_parse(*each) for each in entries), key=lambda guard: guard.rule)
