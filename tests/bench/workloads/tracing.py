"""Other workloads, run under the probe or under the hooks that log hints."""

import contextlib
import statistics
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tests.bench.workload import Site, Work, Workload
from tests.bench.workloads.blocks import DATA, PAGE, Load
from tests.lab import LabError, Rig, run, tool
from tests.lab.probe import probing


def device_of(root: Path) -> Path | None:
    """The block device of a plain mount; None for BASS's overlay."""
    kind, source = run("findmnt", "-no", "FSTYPE,SOURCE", root).stdout.split()
    return Path(source) if kind in ("ext4", "xfs") else None


@dataclass(kw_only=True)
class Wrapped(Workload):
    inner: Workload

    def prepare(self, rig: Rig, root: Path) -> None:
        self.inner.prepare(rig, root)

    def warm_up(self, site: Site) -> None:
        self.inner.warm_up(site)

    def stage(self, site: Site) -> None:
        self.inner.stage(site)

    def check(self, stored: Site, rounds: Sequence[Work]) -> None:
        self.inner.check(stored, rounds)

    def reference(self) -> Workload | None:
        return self.inner.reference()


@dataclass(kw_only=True)
class Predicted(Wrapped):
    """On a plain mount, notes what the probe says that BASS would save."""

    @contextlib.contextmanager
    def session(self, site: Site) -> Iterator[None]:
        with self.inner.session(site):
            if not device_of(site.mountpoint):
                yield
                return
            run("sync", "--file-system", site.root)
            with probing(site.rig, site.mountpoint) as report:
                yield
        verdict = report["verdict"]
        site.notes["answer"] = ("no", "maybe", "yes").index(verdict["helps"])
        site.notes["blocked_seconds"] = report["blocked_seconds"]
        for source, saving in verdict["savings"].items():
            for bound in ("bytes", "bytes_at_best"):
                site.notes[f"{source}_{bound}"] = saving[bound] / verdict["traffic_bytes"]

    def run(self, site: Site) -> Work:
        return self.inner.run(site)


@dataclass(kw_only=True)
class LoadOnSinglePages(Load):
    """Caches the file by writing it a page at a time, so that it gets no large folios."""

    @contextlib.contextmanager
    def session(self, site: Site) -> Iterator[None]:
        with (site.root / DATA).open("r+b", buffering=0) as file:
            for _ in range(self.file_bytes // PAGE):
                file.write(bytes(PAGE))
        yield


@contextlib.contextmanager
def logging_hints(rig: Rig, root: Path) -> Iterator[None]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    log = rig.spawn(tool("take_hints"), str(device_of(root)), **pipes)
    if not log.child.stdout or not log.child.stdout.readline():
        raise LabError(log.output())
    yield
    log.child.communicate()


@dataclass(kw_only=True)
class HookCost(Wrapped):
    """Repeats `inner`, which must write the same each time, with each set of hooks and with none.

    Every round begins on clean pages, so it pays for beginning their entries too.
    """

    rounds: int = 15

    @contextlib.contextmanager
    def session(self, site: Site) -> Iterator[None]:
        with self.inner.session(site):
            yield

    def run(self, site: Site) -> Work:
        def timed() -> float:
            run("sync", "--file-system", site.root)
            return self.inner.run(site).mean_us or 0

        work = self.inner.run(site)
        plain, hints, probe = [], [], []
        for _ in range(self.rounds):
            with logging_hints(site.rig, site.mountpoint):
                hints.append(timed())
            plain.append(timed())
            with probing(site.rig, site.mountpoint):
                probe.append(timed())
        site.notes["plain_us"] = statistics.median(plain)
        for name, times in (("hints_us", hints), ("probe_us", probe)):
            site.notes[name] = statistics.median(a - b for a, b in zip(times, plain, strict=True))
        return work
