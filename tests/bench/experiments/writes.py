"""The paper's micro-benchmarks, the rivals, and the work that BASS must not harm."""

from tests.bench.experiment import Case, Experiment
from tests.bench.workloads.blocks import PAGE, Load
from tests.lab import KIB, MIB

SHORT_COUNT = 3000
EBPF_ALONE = "bass,diff=off,compress=off"
NO_DELTAS = "bass,bpf=off,diff=off,compress=off"


def cold_writes(size: int, count: int = 100_000, align: int = 1) -> Load:
    return Load(count=count, size=size, align=align, short_count=SHORT_COUNT)


def unaligned(size: int, *once: str) -> Case:
    return Case(
        str(size),
        f"100,000 cold unaligned writes of {size:,} bytes",
        cold_writes(size),
        once=once,
        paper="8×; 11× from the target's cache" if size >= 512 else "",
    )


SECTOR_WRITES = cold_writes(512, count=50_000, align=512)

COLD = Experiment(
    "cold",
    [
        unaligned(100, "bass,absorb=never"),
        unaligned(512),
        unaligned(1024),
        unaligned(2048),
    ],
)

RIVALS = Experiment(
    "rivals",
    [
        Case(
            "512",
            "50,000 cold aligned writes of 512 bytes",
            SECTOR_WRITES,
            contenders=("plain", "bass", "bass-stock", "bass-directory"),
            once=("plain-1k", "direct-1", "direct-32", "bass-xfs"),
        ),
        Case(
            "1024",
            "50,000 cold aligned writes of 1,024 bytes",
            cold_writes(KIB, count=50_000, align=KIB),
            once=("plain-1k", "direct-32"),
            runs=1,
        ),
        Case(
            "100",
            "15,000 cold unaligned writes of 100 bytes",
            Load(count=15_000, size=100, file_bytes=128 * MIB, short_count=SHORT_COUNT),
            once=("plain-1k", "bass-stock", "bass-directory"),
            runs=1,
        ),
    ],
)

ROUND_TRIPS = Experiment(
    "round-trips",
    [
        Case(
            str(rtt_us),
            f"50,000 cold aligned writes of 512 bytes, at {rtt_us:,} µs",
            SECTOR_WRITES,
            once=("bass-stock", "direct-32"),
            runs=1,
            rtt_us=rtt_us,
        )
        for rtt_us in (0, 1000)
    ],
)

PATTERNS = Experiment(
    "patterns",
    [
        Case(
            "holes",
            "The first 1,024 bytes of 100,000 cold pages, in order",
            Load(count=100_000, size=KIB, align=PAGE, sequential=True, short_count=SHORT_COUNT),
            paper="5.4×; 10× from the target's cache",
            runs=1,
        ),
        Case(
            "read-back",
            "2,000 cold writes of 2,048 bytes, then a read of each page",
            Load(count=2000, size=2 * KIB, align=512, read=True, file_bytes=128 * MIB),
            paper="1.4×",
        ),
        Case(
            "cached",
            "2,000 cached writes of 100 bytes",
            Load(count=2000, size=100, file_bytes=64 * MIB, cached=True),
            contenders=("plain", "bass", EBPF_ALONE),
            once=("bass,bpf=off", NO_DELTAS, "bass-stock"),
            paper="1.57× at 256 bytes",
        ),
    ],
)

CACHED_CALLS = Experiment(
    "cached-calls",
    [
        Case(
            name,
            f"300,000 cached {name} of 512 bytes",
            Load(
                count=300_000,
                size=512,
                file_bytes=64 * MIB,
                cached=True,
                write=name == "writes",
                read=name == "reads",
            ),
            once=("bass,absorb=always",),
        )
        for name in ("reads", "writes")
    ],
    figures=("mean_us", "p99_us"),
)


WHOLE_PAGES = Experiment(
    "whole-pages",
    [
        Case(
            "random",
            "25,000 cold aligned writes of 4 KiB",
            Load(count=25_000, size=PAGE, file_bytes=256 * MIB),
            paper="1×",
        ),
        Case(
            "write",
            "A new file of 512 MiB, 1 MiB at a time",
            Load(count=512, size=MIB, sequential=True, exists=False),
        ),
        Case(
            "overwrite",
            "A cold file of 512 MiB overwritten, 1 MiB at a time",
            Load(count=512, size=MIB, sequential=True),
        ),
        Case(
            "read",
            "A cold file of 512 MiB read, 1 MiB at a time",
            Load(count=512, size=MIB, sequential=True, write=False, read=True),
        ),
    ],
)

EXPERIMENTS = (COLD, RIVALS, ROUND_TRIPS, PATTERNS, CACHED_CALLS, WHOLE_PAGES)
