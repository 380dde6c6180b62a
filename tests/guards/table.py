"""The guards in guards.toml, and the sources as they are without one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomllib

ROOT = Path(__file__).resolve().parents[2]
TABLE = Path(__file__).with_name("guards.toml")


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

    def mutated_sources(self) -> dict[str, str]:
        """The text of each file that changes when the guard is removed."""
        sources: dict[str, str] = {}
        for edit in self.edits:
            path = ROOT / edit.file
            text = sources.get(edit.file) or (path.read_text() if path.exists() else "")
            if (count := text.count(edit.old)) != 1:
                raise StaleGuard(
                    f"{self.name}: {edit.old!r} occurs {count} times in {edit.file}, not once; "
                    f"make its entry in {TABLE.relative_to(ROOT)} remove {self.removes}"
                )
            sources[edit.file] = text.replace(edit.old, edit.new)
        return sources


def _parse(name: str, entry: dict[str, Any]) -> Guard:
    edits = tuple(
        Edit(edit.get("file", entry["file"]), edit["old"], edit["new"])
        for edit in (entry, *entry.get("also", ()))
    )
    return Guard(name, entry["rule"], entry["removes"], edits, entry["test"])


def load() -> list[Guard]:
    return [_parse(name, entry) for name, entry in tomllib.loads(TABLE.read_text()).items()]
