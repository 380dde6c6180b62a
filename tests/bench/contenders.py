"""The storage stacks that are compared.

A contender is named STACK[,OPTION...], where the options are those of `bassctl mount`.
"""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from tests.lab import Rig, Volume, run
from tests.lab.image import loop_device, mounted


@dataclass(frozen=True)
class Contender:
    title: str
    disk: str | None = None  # "plain" or "local", unless BASS is the initiator
    bass: bool = False
    mailbox: bool = False
    fs: str = "ext4"
    mkfs: tuple[str, ...] = ()
    direct_depth: int = 0
    options: tuple[str, ...] = ()

    @property
    def waits_on_partial_writes(self) -> bool:
        return not self.bass or bool({"absorb=never", "overlay=off"} & set(self.options))


BASELINE = "plain"
ADVISED = "bass-advised"  # the runner adds the options that `bassctl probe` gives
NO_OVERLAY = "bass,overlay=off"
STACKS = {
    "plain": Contender("Plain iSCSI", disk="plain"),
    "plain-1k": Contender("Plain iSCSI, 1 KiB blocks", disk="plain", mkfs=("-b1024",)),
    "plain-xfs": Contender("Plain iSCSI on XFS", disk="plain", fs="xfs"),
    "direct-1": Contender("O_DIRECT, depth 1", disk="plain", direct_depth=1),
    "direct-32": Contender("O_DIRECT, depth 32", disk="plain", direct_depth=32),
    "local": Contender("Local disk", disk="local"),
    "local-xfs": Contender("Local disk, XFS", disk="local", fs="xfs"),
    "bass": Contender("BASS", bass=True, mailbox=True),
    ADVISED: Contender("BASS as advised", bass=True, mailbox=True),
    "bass-xfs": Contender("BASS on XFS", bass=True, mailbox=True, fs="xfs"),
    "bass-stock": Contender("BASS, stock target", bass=True),
    "bass-directory": Contender("BASS over a directory", disk="plain", bass=True),
}


def is_advised(name: str) -> bool:
    return name.split(",")[0] == ADVISED


def contender_named(name: str) -> Contender:
    stack, *options = name.split(",")
    if stack not in STACKS:
        raise ValueError(f"no stack is called {stack!r}; there are {', '.join(STACKS)}")
    if options and not STACKS[stack].bass:
        raise ValueError(f"{stack} takes no options")
    title = ", ".join([STACKS[stack].title, *(f"`{option}`" for option in options)])
    return replace(STACKS[stack], title=title, options=tuple(options))


@dataclass(frozen=True)
class Mounted:
    pids: list[int]
    flush: Callable[[], object]
    counters: Callable[[], dict[str, object]] = dict
    # It fills the page cache on a program's behalf, so it belongs under the same memory limit. The
    # volume and the initiator do not: what writes pages back must never wait for memory.
    overlay_pid: int | None = None


def is_volume(pid: int) -> bool:
    return Path(f"/proc/{pid}/comm").read_text().strip() == "bassd-volume"


@contextlib.contextmanager
def mount(
    rig: Rig,
    volume: Volume,
    contender: Contender,
    at: Path,
    options: tuple[str, ...],
    fs_options: tuple[str, ...],
) -> Iterator[Mounted]:
    """`options` are for BASS, beside the contender's own."""
    with contextlib.ExitStack() as stack:
        source: Volume | Path = volume
        pids = []
        if contender.disk == "plain":
            disk = stack.enter_context(rig.plain_disk(volume))
            device, pids = disk.device, [disk.pid]
        elif contender.disk == "local":
            device = stack.enter_context(loop_device(volume.image.path))

        if contender.disk:
            root = rig.directory("disk") if contender.bass else at
            source = stack.enter_context(mounted(device, root, *fs_options))
        else:
            options += tuple(f"fs-options={option}" for option in fs_options)

        if contender.bass:
            bass = stack.enter_context(rig.mount(source, *options, *contender.options, at=at))
            overlay_pid = next(pid for pid in bass.pids if not is_volume(pid))
            yield Mounted(bass.pids, bass.flush, bass.stats, overlay_pid)
        else:
            yield Mounted(pids, lambda: run("sync", "--file-system", at))
