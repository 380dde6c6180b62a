"""The figures that are drawn from samples, and their medians."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tests.bench.results import Sample

TITLES = {
    "rate": "Operations a second",
    "bytes": "Wire bytes each",
    "bytes_share": "Wire bytes against the first",
    "sent": "Bytes sent each",
    "sent_share": "Sent against the first",
    "round_trips": "Round trips each",
    "cpu_us": "CPU each, µs",
    "osd_cpu_us": "The OSD's CPU each, µs",
    "mean_us": "Mean call, µs",
    "median_us": "Median call, µs",
    "added_ns": "The library adds, ns",
    "added_percent": "The library adds, %",
    "p99_us": "p99, µs",
    "seconds": "Seconds",
    "peak_mib": "Peak memory, MiB",
    "page_cache_mib": "Page cache, MiB",
    "read_median_ms": "Median cold read, ms",
    "read_slowest_ms": "Slowest cold read, ms",
    "sync_slowest_ms": "Slowest sync of another file, ms",
    "drain_seconds": "The writer's last sync, seconds",
    "pause_median_ms": "Median pause, ms",
    "pause_longest_ms": "Longest pause, ms",
    "descriptor_growth": "Descriptors gained",
    "memory_growth_mib": "Memory gained, MiB",
    "idle_cpu_percent": "Idle CPU, % of a core",
}


def in_round_trips(sample: Sample) -> float:
    """The whole time, so with the CPU's share. It means little at a short distance."""
    return sample["seconds"] * 1e6 / sample["rtt_us"] if sample["rtt_us"] else 0


# The other figures stand in the sample as they are.
DERIVED: dict[str, Callable[[Sample], float]] = {
    "rate": lambda sample: sample["operations"] / sample["seconds"],
    "bytes": lambda sample: sample["wire_bytes"] / sample["operations"],
    "sent": lambda sample: sample["sent_bytes"] / sample["operations"],
    "round_trips": lambda sample: in_round_trips(sample) / sample["operations"],
    "cpu_us": lambda sample: max(sample["cpu_seconds"], 0) * 1e6 / sample["operations"],
    "osd_cpu_us": lambda sample: sample["osd_cpu_seconds"] * 1e6 / sample["operations"],
}
# These are another figure, as a percentage of the baseline's.
SHARES = {"bytes_share": "bytes", "sent_share": "sent"}


def number(value: float) -> str:
    """Three significant digits, or all those before the point."""
    if value == round(value) or abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:.{min(2 - math.floor(math.log10(abs(value))), 3)}f}"


@dataclass(frozen=True)
class Spread:
    """One value from each run; false if there are none."""

    values: Sequence[float]

    def __bool__(self) -> bool:
        return bool(self.values)

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    def text(self, unit: str = "", with_range: bool = False) -> str:
        if not self:
            return ""
        low, high = number(min(self.values)), number(max(self.values))
        extremes = f" ({low}–{high})" if with_range and low != high else ""
        return f"{number(self.median)}{unit}{extremes}"


def figure(name: str, samples: Sequence[Sample]) -> Spread:
    if name in DERIVED:
        return Spread([DERIVED[name](sample) for sample in samples])
    return Spread([sample[name] for sample in samples if name in sample])


def ratio(name: str, samples: Sequence[Sample], baseline: Sequence[Sample]) -> Spread:
    """Each sample against the baseline of its own run."""
    pairs = zip(figure(name, samples).values, figure(name, baseline).values, strict=False)
    return Spread([value / base for value, base in pairs if base])


def percentage(name: str, samples: Sequence[Sample], baseline: Sequence[Sample]) -> Spread:
    return Spread([100 * value for value in ratio(name, samples, baseline).values])
