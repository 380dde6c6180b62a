"""Legacy, the baseline: a LUN as an ordinary disk, with no kernel initiator and none of our code.

qemu-nbd is the initiator, and nbdfuse shows its export as a file under a loop device. The FUSE
export of qemu-storage-daemon 7.2 would save a hop, but it corrupts concurrent writes.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tests.lab.host import abort_mounts_under
from tests.lab.image import loop_device, mounted
from tests.lab.processes import Process


@dataclass(frozen=True)
class Legacy:
    path: Path
    device: Path
    pids: list[int]


@contextlib.contextmanager
def legacy_mount(directory: Path, url: str, *options: str) -> Iterator[Legacy]:
    socket, disk, root = directory / "nbd", directory / "disk", directory / "root"
    disk.touch()
    root.mkdir()
    with contextlib.ExitStack() as stack:
        initiator = Process(
            *("qemu-nbd", "--format=raw", "--shared=8", "--cache=none", "--persistent"),
            *(f"--socket={socket}", f"--pid-file={directory / 'ready'}", url),
            log=directory / "qemu-nbd.log",
        )
        stack.callback(initiator.kill)
        initiator.wait_until((directory / "ready").exists, "qemu-nbd")

        export = Process("nbdfuse", disk, "--unix", socket, log=directory / "nbdfuse.log")
        stack.callback(export.kill)
        stack.callback(abort_mounts_under, disk)
        export.wait_until(lambda: disk.stat().st_size, "nbdfuse")

        device = stack.enter_context(loop_device(disk, "--direct-io=on"))
        stack.enter_context(mounted(device, root, *options))
        yield Legacy(root, device, [initiator.pid, export.pid])
