"""What processes, and the machine, have used."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

CPUCLOCK_SCHED = 2


def cpu_seconds(pids: Sequence[int]) -> float:
    # The clock that clock_getcpuclockid(3) would name.
    return sum(time.clock_gettime(~pid << 3 | CPUCLOCK_SCHED) for pid in pids)


def machine_cpu_seconds() -> float:
    """Only differences mean anything. Idle time is exact, where busy time is sampled."""
    ticks = Path("/proc/stat").read_text().split()
    idle, iowait, stolen = (int(ticks[column]) for column in (4, 5, 8))
    unused = (idle + iowait + stolen) / os.sysconf("SC_CLK_TCK")
    return time.monotonic() * (os.cpu_count() or 1) - unused


def memory_mib(pids: Sequence[int], field: str) -> float:
    """`field` is VmRSS, or VmHWM for each process's peak. Shared pages count in each."""
    statuses = (Path(f"/proc/{pid}/status").read_text() for pid in pids)
    return sum(int(status.split(f"{field}:")[1].split()[0]) for status in statuses) / 1024


def descriptors(pids: Sequence[int]) -> list[Path]:
    return [path for pid in pids for path in Path(f"/proc/{pid}/fd").iterdir()]
