"""Metric stores: a file of ring buffers for each metric, and a new point in each every interval."""

import random
import struct
import time
from dataclasses import dataclass
from pathlib import Path

from tests.bench.workload import Site, Work, Workload, repeat
from tests.lab import LabError, Rig, run

METRICS_PER_HOST = 20
PREPARED_AT = 1_700_000_000


@dataclass(kw_only=True)
class MetricFiles(Workload):
    """There are `count` metrics. Every round updates the same ones, in an order of its own."""

    def path(self, root: Path, number: int, suffix: str) -> Path:
        host, metric = divmod(number, METRICS_PER_HOST)
        return root / f"host{host}" / f"metric{metric}.{suffix}"

    def due(self, site: Site, suffix: str) -> list[tuple[str, float]]:
        generator = site.generator()
        numbers = generator.sample(range(site.count), site.count)
        return [(str(self.path(site.root, n, suffix)), generator.random()) for n in numbers]


def random_doubles(generator: random.Random, count: int, stride: int, exponent: int) -> bytearray:
    """Records of `stride` random bytes, with the byte at `exponent` set to keep a double finite."""
    records = bytearray(generator.randbytes(count * stride))
    records[exponent::stride] = b"\x40" * count
    return records


@dataclass(kw_only=True)
class Whisper(MetricFiles):
    """Graphite's library, called as carbon calls it. The archives are full, so each is updated."""

    archives: tuple[tuple[int, int], ...] = ((10, 2160), (60, 10_080), (3600, 2160))

    def prepare(self, rig: Rig, root: Path) -> None:
        import whisper

        generator = random.Random(1)
        times = [
            struct.pack(f">{points}L", *(PREPARED_AT // step * step - step * n for n in ages))
            for step, points in self.archives
            for ages in [reversed(range(points))]
        ]
        for number in range(self.count):
            path = self.path(root, number, "wsp")
            path.parent.mkdir(exist_ok=True)
            whisper.create(str(path), list(self.archives), sparse=True)
            with path.open("r+b") as file:
                for archive, stamps in zip(whisper.info(str(path))["archives"], times, strict=True):
                    points = random_doubles(generator, archive["points"], 12, exponent=4)
                    for byte in range(4):
                        points[byte::12] = stamps[byte::4]
                    # Metrics begin at different times, so each ring has come to another place.
                    turn = 12 * generator.randrange(archive["points"])
                    file.seek(archive["offset"])
                    file.write(points[turn:] + points[:turn])

    def run(self, site: Site) -> Work:
        import whisper

        now = PREPARED_AT + self.archives[0][0] * (site.round + 1)
        due = self.due(site, "wsp")
        return repeat(site, lambda n: whisper.update_many(due[n][0], [(now, due[n][1])], now))


@dataclass(kw_only=True)
class Rrdtool(MetricFiles):
    """One `rrdtool` process takes all the updates. The files are laid out as MRTG's are."""

    step: int = 300
    archives: tuple[tuple[int, int], ...] = ((1, 600), (6, 700), (24, 775), (288, 797))

    def prepare(self, rig: Rig, root: Path) -> None:
        sources = [f"DS:{name}:GAUGE:{2 * self.step}:U:U" for name in ("in", "out")]
        rings = [f"RRA:{f}:0.5:{n}:{rows}" for f in ("AVERAGE", "MAX") for n, rows in self.archives]
        layout = " ".join([f"--start {PREPARED_AT} --step {self.step}", *sources, *rings])
        paths = [self.path(root, number, "rrd") for number in range(self.count)]
        for path in paths:
            path.parent.mkdir(exist_ok=True)
        self._rrdtool([f"create {path} {layout}" for path in paths])
        # The rings end the file. New ones hold only NaN, where a long-running store has values.
        generator, values = random.Random(1), 2 * 2 * sum(rows for _, rows in self.archives)
        for path in paths:
            with path.open("r+b") as file:
                file.seek(-8 * values, 2)
                file.write(random_doubles(generator, values, 8, exponent=7))

    def run(self, site: Site) -> Work:
        now = PREPARED_AT + self.step * (site.round + 1)
        updates = [f"update {path} {now}:{x}:{1 / x}" for path, x in self.due(site, "rrd")]
        started = time.perf_counter()
        self._rrdtool(updates)
        return Work(site.count, time.perf_counter() - started)

    @staticmethod
    def _rrdtool(commands: list[str]) -> None:
        script = "".join(f"{command}\n" for command in commands)
        answers = run("rrdtool", "-", stdin=script, timeout=600).stdout.splitlines()
        wrong = [answer for answer in answers if not answer.startswith("OK")]
        if wrong or len(answers) != len(commands):
            raise LabError(f"rrdtool gave {len(answers)} answers to {len(commands)}: {wrong[:3]}")
