"""Plain iSCSI, the baseline: a LUN as an ordinary disk; tools/initiator.c does the work."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tests.lab.host import abort_mounts_under
from tests.lab.image import loop_device
from tests.lab.processes import Process, tool


@dataclass(frozen=True)
class PlainDisk:
    device: Path
    pid: int


@contextlib.contextmanager
def attach(directory: Path, url: str, block_size: int) -> Iterator[PlainDisk]:
    lun = directory / "lun"
    lun.touch()
    with contextlib.ExitStack() as stack:
        initiator = Process(tool("initiator"), url, lun, log=directory / "initiator.log")
        stack.callback(initiator.kill)
        stack.callback(abort_mounts_under, lun)
        initiator.wait_until(lambda: lun.stat().st_size, "the initiator")
        options = ("--direct-io=on", f"--sector-size={block_size}")
        yield PlainDisk(stack.enter_context(loop_device(lun, *options)), initiator.pid)
