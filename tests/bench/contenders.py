"""The storage stacks that are compared.

A contender is named STACK[,OPTION...], where the options are those of `bassctl mount`. In
`cache=DIR`, the word DIR itself stands for a new directory on this machine's disk.
"""

import contextlib
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tests.lab import Rig, Volume, run
from tests.lab.image import loop_device, mounted


@dataclass(frozen=True)
class Contender:
    title: str
    disk: str | None = None  # "plain", "local" or one of ceph.py, unless BASS is the initiator
    bass: bool = False
    mailbox: bool = False
    fs: str = "ext4"
    mkfs: tuple[str, ...] = ()
    direct_depth: int = 0
    names_files: bool = False  # the workload uses `bassctl cache keep`
    ring: bool = False  # the program runs under `bassctl run`
    options: tuple[str, ...] = ()

    @property
    def waits_on_partial_writes(self) -> bool:
        return not self.bass or bool({"absorb=never", "overlay=off"} & set(self.options))


BASELINE = "plain"
ADVISED = "bass-advised"  # the runner adds the options that `bassctl probe` gives
RING = "bass-run"
NO_OVERLAY = "bass,overlay=off"
CACHE_DIRECTORY = "cache=DIR"
BELOW_THE_OVERLAY = ("bassd-volume", "bassd-cache")
STACKS = {
    "plain": Contender("Plain iSCSI", disk="plain"),
    "plain-1k": Contender("Plain iSCSI, 1 KiB blocks", disk="plain", mkfs=("-b1024",)),
    "plain-xfs": Contender("Plain iSCSI on XFS", disk="plain", fs="xfs"),
    "direct-1": Contender("O_DIRECT, depth 1", disk="plain", direct_depth=1),
    "direct-32": Contender("O_DIRECT, depth 32", disk="plain", direct_depth=32),
    "local": Contender("Local disk", disk="local"),
    "local-run": Contender("Local disk, `bassctl run`", disk="local", ring=True),
    "local-xfs": Contender("Local disk, XFS", disk="local", fs="xfs"),
    "bass": Contender("BASS", bass=True, mailbox=True),
    ADVISED: Contender("BASS as advised", bass=True, mailbox=True),
    RING: Contender("BASS, `bassctl run`", bass=True, mailbox=True, ring=True),
    "bass-keep": Contender("BASS with `keep`", bass=True, mailbox=True, names_files=True),
    "bass-xfs": Contender("BASS on XFS", bass=True, mailbox=True, fs="xfs"),
    "bass-stock": Contender("BASS, stock target", bass=True),
    "bass-directory": Contender("BASS over a directory", disk="plain", bass=True),
    "librbd": Contender("Lean librbd", disk="librbd"),
    "librbd-uncached": Contender("Lean librbd, `rbd_cache=false`", disk="librbd-uncached"),
    "rbd-fuse": Contender("`rbd-fuse`", disk="rbd-fuse"),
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
    device: Path
    flush: Callable[[], object]
    counters: Callable[[], dict[str, object]] = dict
    # It fills the page cache on a program's behalf, so it belongs under the same memory limit. The
    # volume and the initiator do not: what writes pages back must never wait for memory.
    overlay_pid: int | None = None


def name_of(pid: int) -> str:
    return Path(f"/proc/{pid}/comm").read_text().strip()


def with_cache_helper(pids: Sequence[int]) -> list[int]:
    lists = (path for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/children"))
    children = (int(child) for path in lists for child in path.read_text().split())
    return sorted({*pids, *(pid for pid in children if name_of(pid) == "bassd-cache")})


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
            options += contender.options
            if CACHE_DIRECTORY in options:
                # Not in the rig, whose tmpfs would be more memory.
                cache = tempfile.TemporaryDirectory(prefix="bass-lab-cache-", dir="/var/tmp")
                chosen = f"cache={stack.enter_context(cache)}"
                options = tuple(chosen if each == CACHE_DIRECTORY else each for each in options)
            bass = stack.enter_context(rig.mount(source, *options, at=at))
            if not contender.disk:
                device = Path(bass.status()["device"])
            overlay_pid = next(pid for pid in bass.pids if name_of(pid) not in BELOW_THE_OVERLAY)
            yield Mounted(with_cache_helper(bass.pids), device, bass.flush, bass.stats, overlay_pid)
        else:
            yield Mounted(pids, device, lambda: run("sync", "--file-system", at))
