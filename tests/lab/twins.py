"""Making each call twice, on the mount and on a plain file system, and comparing the outcomes."""

import os
import stat
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from tests.lab.preloaded import Caller, call_here
from tests.lab.system import outcome

# Times that a test sets lie before this one, and the clock's lie after it.
RECENT_NS = 1_500_000_000 * 10**9


class Twin(NamedTuple):
    """A path, descriptor or mapping that exists on both sides."""

    mount: Any
    plain: Any


def describe(value: Any) -> str:
    if isinstance(value, Twin):
        return describe(value.plain)
    if isinstance(value, bytes):
        return f"<{len(value)} bytes>"
    return value.name if isinstance(value, Path) else repr(value)


def difference(mount: Any, plain: Any) -> str:
    if isinstance(mount, bytes) and isinstance(plain, bytes) and len(mount) == len(plain):
        wrong = [index for index in range(len(plain)) if mount[index] != plain[index]]
        sample = slice(wrong[0], wrong[0] + 8)
        return (
            f"{len(wrong)} bytes differ, from {wrong[0]} to {wrong[-1]}: "
            f"{mount[sample].hex()} on the mount, {plain[sample].hex()} without BASS"
        )
    return f"{describe(mount)} on the mount, {describe(plain)} without BASS"


class Comparison:
    """Keeps a history, since a failure that depends on a drain's timing may not come again."""

    def __init__(self, on_mount: Caller = call_here) -> None:
        self.callers = Twin(on_mount, call_here)
        self.history: list[str] = []

    def require(self, condition: bool, complaint: str) -> None:
        if not condition:
            raise AssertionError("\n".join([complaint, "after:", *self.history]))

    def _outcomes(self, call: Callable[..., Any], arguments: tuple[Any, ...]) -> Twin:
        self.history.append(f"{call.__name__}({', '.join(map(describe, arguments))})")
        mount, plain = (
            outcome(caller, call, *(it[side] if isinstance(it, Twin) else it for it in arguments))
            for side, caller in enumerate(self.callers)
        )
        self.history[-1] += f" = {describe(plain)}"
        return Twin(mount, plain)

    def same(self, call: Callable[..., Any], *arguments: Any) -> Any:
        """The outcome, which must be the same on both sides."""
        results = self._outcomes(call, arguments)
        if results.mount != results.plain:
            self.require(False, difference(*results))
        return results.plain

    def make(self, call: Callable[..., Any], *arguments: Any) -> Twin | None:
        """The two objects that the call made, or None if it failed alike on both sides."""
        results = self._outcomes(call, arguments)
        if not any(isinstance(result, str) for result in results):
            return results
        self.require(results.mount == results.plain, difference(*results))
        return None


def attributes(file: Path | int, with_mtime: bool) -> tuple[Any, ...]:
    status = os.stat(file)
    mtime = status.st_mtime_ns if status.st_mtime_ns < RECENT_NS else "recent"
    return stat.filemode(status.st_mode), status.st_nlink, status.st_size, with_mtime and mtime


def names(directory: Path) -> list[list[str]]:
    """The directory's names, grouped by the file that they lead to."""
    by_inode: dict[int, list[str]] = {}
    for path in sorted(directory.iterdir()):
        by_inode.setdefault(path.stat().st_ino, []).append(path.name)
    return list(by_inode.values())


def data_without_holes(path: Path) -> bytes:
    """The file as a sparse copy sees it. Where the holes lie is the file system's choice."""
    with path.open("rb", buffering=0) as file:
        content, end = bytearray(path.stat().st_size), 0
        while (start := outcome(os.lseek, file.fileno(), end, os.SEEK_DATA)) != "ENXIO":
            end = file.seek(start, os.SEEK_HOLE)
            content[start:end] = os.pread(file.fileno(), end - start, start)
        return bytes(content)


def copy_range(source: int, target: int, length: int, source_offset: int, offset: int) -> int:
    """copy_file_range, which is free to stop early, called until it is done."""
    done = 0
    while done < length:
        count = os.copy_file_range(
            source, target, length - done, source_offset + done, offset + done
        )
        if not count:
            break
        done += count
    return done
