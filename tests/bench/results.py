"""The raw samples, and the file that keeps them."""

import json
import os
import platform
from dataclasses import asdict, dataclass, field
from pathlib import Path

Sample = dict[str, float]
Samples = dict[str, list[Sample]]  # for each contender, one sample from each run


def describe_machine() -> str:
    cpuinfo = Path("/proc/cpuinfo").read_text().splitlines()
    models = [line.split(":", 1)[1].strip() for line in cpuinfo if line.startswith("model name")]
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    kernel = ".".join(platform.release().split(".")[:2])
    return (
        f"{os.cpu_count()} cores of {models[0] if models else platform.machine()}, "
        f"{memory_gib:.0f} GiB, {platform.freedesktop_os_release()['PRETTY_NAME']}, Linux {kernel}"
    )


@dataclass
class Results:
    machine: str = field(default_factory=describe_machine)
    cases: dict[str, Samples] = field(default_factory=dict)  # by EXPERIMENT/CASE
    other_machines: dict[str, str] = field(default_factory=dict)  # by EXPERIMENT

    @classmethod
    def load(cls, path: Path) -> "Results":
        return cls(**json.loads(path.read_text())) if path.exists() else cls()

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".new")
        draft.write_text(json.dumps(asdict(self), indent=1) + "\n")
        draft.replace(path)

    def samples(self, key: str, contender: str) -> list[Sample]:
        return self.cases.get(key, {}).get(contender, [])
