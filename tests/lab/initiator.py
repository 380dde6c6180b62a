"""Plain iSCSI, the baseline: a LUN as an ordinary disk; tools/initiator.c does the work."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tests.lab.host import abort_mounts_under
from tests.lab.image import loop_device
from tests.lab.processes import Argument, Process, tool


@dataclass(frozen=True)
class PlainDisk:
    device: Path
    pid: int


@contextlib.contextmanager
def served_disk(
    command: Sequence[Argument], mountpoint: Path, file: Path, block_size: int = 512
) -> Iterator[PlainDisk]:
    """`command` mounts FUSE, and so makes `file` appear."""
    with contextlib.ExitStack() as stack:
        initiator = Process(*command, mountpoint, log=mountpoint.parent / "initiator.log")
        stack.callback(initiator.kill)
        stack.callback(abort_mounts_under, mountpoint)
        initiator.wait_until(lambda: file.exists() and file.stat().st_size, "the initiator")
        options = ("--direct-io=on", f"--sector-size={block_size}")
        yield PlainDisk(stack.enter_context(loop_device(file, *options)), initiator.pid)


def attach(
    directory: Path, url: str, block_size: int
) -> contextlib.AbstractContextManager[PlainDisk]:
    lun = directory / "lun"
    lun.touch()
    return served_disk((tool("initiator"), url), lun, lun, block_size)
