"""Reading what `bassctl stats --prometheus` prints."""

import json
import re
from pathlib import Path

from tests.lab import Rig

SAMPLE = re.compile(r'(\w+)\{mountpoint="((?:[^"\\\n]|\\[\\"n])*)"((?:,\w+="[^"]*")*)\} ([\d.]+)')


def parse_metrics(text: str) -> dict[tuple[str, str, str], float]:
    """Maps (mount point, name, further labels) to values, and is strict about the format."""
    samples: dict[tuple[str, str, str], float] = {}
    family = ""
    for line in text.splitlines():
        if line.startswith("# TYPE "):
            family = line.split()[2]
        elif not line.startswith("# HELP "):
            match = SAMPLE.fullmatch(line)
            assert match, line
            name, path, labels, value = match.groups()
            assert name.removeprefix(family) in ("", "_bucket", "_sum", "_count")
            key = (json.loads(f'"{path}"'), name, labels)
            assert key not in samples
            samples[key] = float(value)
    return samples


def metrics_of(rig: Rig, path: Path) -> dict[str, float]:
    """One mount's samples, by their name and further labels."""
    samples = parse_metrics(rig.bassctl("stats", path, "--prometheus").stdout)
    return {name + labels: value for (_, name, labels), value in samples.items()}
