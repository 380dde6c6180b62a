"""Taking one sample: a fresh LUN, a fresh mount, the work, the flush and the check."""

import contextlib
import math
import threading
import time
from collections.abc import Iterator

from tests.bench import contenders, usage
from tests.bench.contenders import Contender, Mounted
from tests.bench.experiment import Case
from tests.bench.results import Sample
from tests.bench.workload import Site, Work
from tests.lab import GIB, Image, Network, Rig, run
from tests.lab.bass import kill_all
from tests.lab.slow_store import SlowStore

LUN_BYTES = 2 * GIB
HUNG_SECONDS = 180


@contextlib.contextmanager
def watchdog(rig: Rig) -> Iterator[None]:
    """Some workloads run in this process, where only the mount's death ends a hung call."""
    timer = threading.Timer(HUNG_SECONDS, lambda: kill_all(rig.bassctl.daemons()))
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


class Bench:
    """Measures one case. `rig` keeps the prepared files, from which each LUN is copied."""

    def __init__(self, rig: Rig, case: Case, scale: float = 1) -> None:
        self._rig = rig
        self._case = case
        self._scale = scale
        self._images: dict[tuple[str, ...], Image] = {}
        self._prepared = rig.directory("prepared")
        self.counters: dict[str, object] = {}  # BASS's own, at the end of the last sample
        case.workload.prepare(rig, self._prepared)

    def sample(self, contender: Contender) -> Sample:
        case, workload = self._case, self._case.workload
        shortened = contender.waits_on_partial_writes and workload.short_count
        count = math.ceil((shortened or workload.count) * self._scale)
        with Rig(huge_pages=True) as rig, watchdog(rig):
            image = self._image_for(contender).copy(rig.directory("image") / "lun.img")
            store = SlowStore(rig, image, device=True) if case.disk_read_us else None
            mailbox = contender.mailbox
            volume = store.export(mailbox) if store else rig.volume(image, mailbox=mailbox)
            with contenders.mount(rig, volume, contender, case.options) as mounted:
                site = Site(rig, mounted.root, count, contender.direct_depth, mounted.pids)
                with workload.session(site):
                    mounted.flush()
                    if store:
                        store.delay(case.disk_read_us / 1e6, case.disk_depth)
                    work, sample = self._measure(site, mounted, volume.network)
            image.fsck()
            with image.mounted() as root:
                workload.verify(Site(rig, root, work.operations), work, self._prepared)
        return {name: round(value, 6) for name, value in (sample | site.notes).items()}

    def _measure(self, site: Site, mounted: Mounted, network: Network) -> tuple[Work, Sample]:
        def cpu_seconds() -> float:
            return usage.machine_cpu_seconds() - usage.cpu_seconds([network.process.pid])

        network.shape(self._case.rtt_us, self._case.bytes_per_second)
        traffic_before, cpu_before = network.traffic(), cpu_seconds()
        work = self._case.workload.run(site)
        flush_started = time.perf_counter()
        mounted.flush()
        sample = {
            "operations": work.operations,
            "seconds": work.seconds + time.perf_counter() - flush_started,
            "cpu_seconds": cpu_seconds() - cpu_before,
            "wire_bytes": (network.traffic() - traffic_before).total,
            "peak_mib": usage.memory_mib(mounted.pids, "VmHWM"),
            "mean_us": work.mean_us,
            "p99_us": work.p99_us,
        }
        network.shape(0)
        self.counters = mounted.counters()
        return work, {name: value for name, value in sample.items() if value is not None}

    def _image_for(self, contender: Contender) -> Image:
        key = (contender.fs, *contender.mkfs)
        if key not in self._images:
            self._images[key] = self._rig.image(contender.fs, LUN_BYTES, mkfs=contender.mkfs)
            with self._images[key].mounted() as root:
                run("cp", "-aT", "--sparse=never", self._prepared, root)
        return self._images[key]
