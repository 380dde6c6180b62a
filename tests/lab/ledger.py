"""What was written and what was promised, to hold against the files after a crash."""

import math
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tests.lab.processes import LabError


@dataclass
class Write:
    offset: int
    data: bytes
    begun: float
    synced: float = math.inf


@dataclass
class History:
    writes: list[Write] = field(default_factory=list)
    named: float = math.inf
    """When its directory entry became durable."""
    removed: float = math.inf

    def content(self, synced_by: float = math.inf) -> bytearray:
        content = bytearray()
        for write in self.writes:
            if write.synced <= synced_by:
                content += bytes(max(0, write.offset - len(content)))
                content[write.offset : write.offset + len(write.data)] = write.data
        return content

    def fault(self, found: bytes, moment: float) -> str | None:
        """Each byte must be the one synced last, or come from a write begun since."""
        legal = self.content(moment)
        optional = [write for write in self.writes if write.begun <= moment < write.synced]
        longest = max([len(legal), *(write.offset + len(write.data) for write in optional)])
        if not len(legal) <= len(found) <= longest:
            return f"has {len(found)} bytes, not {len(legal)} to {longest}"

        legal += bytes(len(found) - len(legal))
        for write in self.writes:
            span = slice(write.offset, write.offset + len(write.data))
            if write.begun > moment:
                break
            if write.synced <= moment or found[span] == write.data:
                legal[span] = write.data
            elif found[span] != legal[span]:
                for at, (has, wrote) in enumerate(zip(found[span], write.data, strict=False)):
                    if has == wrote:
                        legal[write.offset + at] = has
        if found == legal:
            return None
        wrong = [at for at in range(len(found)) if found[at] != legal[at]]
        sample = slice(wrong[0], wrong[0] + 8)
        return (
            f"has {len(wrong)} wrong bytes from {wrong[0]} to {wrong[-1]}: "
            f"{found[sample].hex()}, not {legal[sample].hex()}"
        )


class Ledger:
    """Tell it of a change before making it, and of a sync after it has returned."""

    def __init__(self, files: Mapping[str, bytes], clock: Callable[[], float]) -> None:
        self.clock = clock
        self.files = {name: History([Write(0, data, -1, -1)], -1) for name, data in files.items()}
        self.promises: list[float] = []
        self._lock = threading.Lock()  # keeps the writes in the order in which they began

    def writing(self, name: str, offset: int, data: bytes) -> Write:
        with self._lock:
            write = Write(offset, data, self.clock())
            self.files.setdefault(name, History()).writes.append(write)
        return write

    def removing(self, name: str) -> None:
        self.files[name].removed = self.clock()

    def synced(self, *names: str) -> None:
        """With no names, all files. On ext4 and XFS, syncing a new file also keeps its name."""
        now = self.clock()
        self.promises.append(now)
        for history in [self.files[name] for name in names] or self.files.values():
            history.named = min(history.named, now)
            for write in history.writes:
                write.synced = min(write.synced, now)

    def wrote_through(self, name: str, count: int) -> None:
        """The last `count` writes were synchronous, which says nothing of the earlier ones."""
        self.synced_only(self.files[name].writes[-count:])

    def synced_only(self, writes: Iterable[Write]) -> None:
        self.promises.append(now := self.clock())
        for write in writes:
            write.synced = now

    def check(self, root: Path, moment: float | None = None) -> None:
        """Raises unless the files under `root` could be those of a crash at `moment`, or now."""
        moment = self.clock() if moment is None else moment
        for name, history in self.files.items():
            if (root / name).exists():
                fault = history.fault((root / name).read_bytes(), moment)
            else:
                fault = "is missing" if history.named <= moment < history.removed else None
            if fault:
                raise LabError(f"at moment {moment}, {name} {fault}")
