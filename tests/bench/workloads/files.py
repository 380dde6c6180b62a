"""Work on many small files, and on logs."""

import os
import random
import signal
import time
from dataclasses import dataclass, field
from pathlib import Path

from tests.bench.workload import Site, Work, Workload, repeat
from tests.lab import KIB, MIB, LabError, Rig, run


def append(path: Path, data: bytes) -> None:
    with path.open("ab", buffering=0) as file:
        file.write(data)


@dataclass(kw_only=True)
class MboxAppends(Workload):
    """Open, append and close, once for each of `count` files, in random order."""

    size: int = 300

    def prepare(self, rig: Rig, root: Path) -> None:
        generator = random.Random(1)
        for number in range(self.count):
            append(root / f"user{number}", generator.randbytes(generator.randrange(KIB, 16 * KIB)))

    def run(self, site: Site) -> Work:
        generator = random.Random(2)
        paths = [site.root / f"user{number}" for number in range(self.count)]
        generator.shuffle(paths)
        return repeat(site, lambda number: append(paths[number], generator.randbytes(self.size)))


@dataclass(kw_only=True)
class SyncedAppends(Workload):
    size: int = 100

    def run(self, site: Site) -> Work:
        generator = random.Random(1)
        with (site.root / "log").open("ab", buffering=0) as log:

            def commit(_: int) -> None:
                log.write(generator.randbytes(self.size))
                os.fdatasync(log)

            return repeat(site, commit)


@dataclass(kw_only=True)
class Whisper(Workload):
    """One new point in each of `count` of Graphite's files, which keep a day at 10 seconds."""

    now: int = 1_700_000_000

    def prepare(self, rig: Rig, root: Path) -> None:
        import whisper

        for number in range(self.count):
            path = str(root / f"{number}.wsp")
            whisper.create(path, [(10, 8640)])
            whisper.update(path, 0, self.now - 60_000, self.now)

    def run(self, site: Site) -> Work:
        import whisper

        generator = random.Random(1)
        paths = [f"{site.root}/{number}.wsp" for number in range(self.count)]
        generator.shuffle(paths)
        return repeat(site, lambda n: whisper.update(paths[n], generator.random(), None, self.now))


@dataclass(kw_only=True)
class Metadata(Workload):
    """An operation creates, stats, chmods and renames a small file; every other one unlinks it."""

    def run(self, site: Site) -> Work:
        generator = random.Random(1)

        def churn(number: int) -> None:
            directory = site.root / str(number // 100)
            if number % 100 == 0:
                directory.mkdir()
            draft, final = directory / "draft", directory / str(number)
            append(draft, generator.randbytes(200))
            draft.chmod(draft.stat().st_mode & 0o600)
            draft.rename(final)
            if number % 2:
                final.unlink()

        return repeat(site, churn)


@dataclass(kw_only=True)
class PostMark(Workload):
    """The paper's mix: files of 1 to 5 KB, a quarter as many as transactions; 9 appends to 1 read.

    PostMark ends by deleting its files, which would leave nothing to flush or to check. It is
    stopped just before: its announcement of that step is made to exceed the file size limit.
    """

    _output_bytes: dict[int, int] = field(default_factory=dict)  # by number of transactions

    def run(self, site: Site) -> Work:
        script = (
            f"set number {max(site.count // 4, 1)}\nset transactions {site.count}\n"
            "set size 1024 5120\nset bias read 1\nrun\nquit\n"
        )
        scratch = site.rig.directory("postmark")
        (scratch / "script").write_text(script)
        if site.count not in self._output_bytes:
            rehearsal = run("postmark", "script", cwd=scratch).stdout
            self._output_bytes[site.count] = rehearsal.index("Deleting files")

        with (scratch / "output").open("wb") as output:
            output.seek(MIB - self._output_bytes[site.count])
            started = time.perf_counter()
            limited = ("prlimit", f"--fsize={MIB}", "--core=0", "postmark", scratch / "script")
            postmark = site.rig.spawn(*limited, cwd=site.root, stdout=output)
            if postmark.wait(timeout=600) != -signal.SIGXFSZ or postmark.output():
                raise LabError(f"PostMark did not stop where expected\n{postmark.output()}")
        return Work(site.count, time.perf_counter() - started)
