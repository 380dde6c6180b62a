"""A workload on a mount, for the tests that break something meanwhile."""

from pathlib import Path

from tests.lab import Mount, Rig, Volume, wait_for
from tests.lab.background import PATIENCE, background
from tests.lab.workload import OPTIONS, Workload


def mount_for_workload(rig: Rig, source: Volume | Path | str, *options: str) -> Mount:
    return rig.mount(source, *OPTIONS, *options)


def assert_every_path_was_taken(mount: Mount, mailbox: bool) -> None:
    stats = mount.stats()
    paths = ["patch_route_bytes", "cache_route_bytes", "diff_hits", "whole_blocks"]
    if mailbox:
        paths += ["barriers"] if mount.feature("barriers") == "on" else []
        paths += ["batches", "compressed_batches", "zero_hits", "hint_hits", "copy_hits"]
    unused = [name for name in paths if stats[name] == 0]
    assert not unused, f"the workload never took {unused}"


class Load:
    """A workload that runs in the background until it is told to finish, or fails."""

    def __init__(self, workload: Workload, mount: Mount) -> None:
        self.steps = 0
        self._finishing = False
        self.outcome = background(self._run, workload, mount)

    def advance(self, steps: int) -> None:
        goal = self.steps + steps
        wait_for(lambda: self.steps >= goal or self.outcome.done(), "progress", PATIENCE)
        if self.outcome.done():
            self.outcome.result()

    def finish(self) -> None:
        self._finishing = True
        self.outcome.result(PATIENCE)

    def _run(self, workload: Workload, mount: Mount) -> None:
        while not self._finishing:
            workload.run(mount, 1)
            self.steps += 1
