"""A storage host whose disk reads slowly, or not at all; tools/slow_store.c is that disk."""

import contextlib
import os
from typing import NamedTuple

from tests.lab.image import Image, loop_device
from tests.lab.rig import Rig, Volume
from tests.lab.store_process import StoreProcess


class Counts(NamedTuple):
    reads: int
    failed_reads: int
    most_in_flight: int


class SlowStore:
    """Serves `image` as `path`: a file with a page cache or, with `device`, a block device.

    Reads are quick until `delay`. The image has all that was synced.
    """

    def __init__(self, rig: Rig, image: Image, device: bool = False) -> None:
        self.image = image
        self._rig = rig
        directory = rig.directory("store")
        self.path = self._file = directory / "disk"
        self._file.touch()
        self._process = StoreProcess("slow_store", image.path, self._file)
        rig.defer(self.kill)
        self.counts()
        # With a write-back cache, the kernel believes no size but one that it has set itself.
        os.truncate(self._file, image.path.stat().st_size)
        if device:
            stack = contextlib.ExitStack()
            rig.defer(stack.close)
            options = ("--direct-io=on", f"--sector-size={image.block_size}")
            self.path = stack.enter_context(loop_device(self._file, *options))

    def export(self, mailbox: bool = True, rtt_us: int = 0) -> Volume:
        """Puts tgtd, and perhaps bass-target, on the store, as the manual says to."""
        flags = "direct" if self.path.is_block_device() else ""
        return self._rig.volume(
            self.image,
            mailbox=mailbox,
            rtt_us=rtt_us,
            backing=self.path,
            target=None,
            bsoflags=flags,
        )

    def delay(self, seconds: float, depth: int = 0) -> None:
        """Each later read takes this long. The disk works on `depth` at once; with 0, on all."""
        self._command(f"delay {round(seconds * 1e6)} {depth}")

    def spoil(self, *offsets: int) -> None:
        """Reads of the 4 KiB block at each offset fail with EIO, until all of it is overwritten."""
        self.drop_cache()
        for offset in offsets:
            self._command(f"spoil {offset}")

    def drop_cache(self) -> None:
        """Makes the next reads reach the disk."""
        with self.path.open("rb") as file:
            os.fdatasync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def counts(self) -> Counts:
        """Since the start, or `reset_counts`."""
        return self._command("count")

    def reset_counts(self) -> None:
        self._command("reset")

    def kill(self) -> None:
        self._process.kill()

    def _command(self, line: str) -> Counts:
        return Counts(*self._process.ask(line))
