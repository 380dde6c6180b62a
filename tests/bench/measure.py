"""Taking one sample: a fresh LUN, a fresh mount, the work, the flush and the check."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator

from tests.bench import contenders, usage
from tests.bench.contenders import BASELINE, STACKS, Contender, Mounted
from tests.bench.experiment import Case
from tests.bench.results import Sample
from tests.bench.verify import Verifier
from tests.bench.workload import OTHER_DIRECTORY, WORK_DIRECTORY, Site, Work, Workload
from tests.lab import MIB, Image, Network, Rig, run
from tests.lab.bass import kill_all
from tests.lab.cgroup import MemoryLimit
from tests.lab.paths import another_path, portal
from tests.lab.probe import probing
from tests.lab.ring import under_ring
from tests.lab.slow_store import SlowStore

Observer = Callable[[Site], contextlib.AbstractContextManager[object]]

# The private memory of the volume and of bassd-cache beyond `memory`, with all buffers in use.
VOLUME_OVERHEAD_BYTES = 12 * MIB


@contextlib.contextmanager
def watchdog(rig: Rig, seconds: float) -> Iterator[None]:
    """Some workloads run in this process, where only the mount's death ends a hung call."""
    timer = threading.Timer(seconds, lambda: kill_all(rig.bassctl.daemons()))
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


class Bench:
    """Measures the cases of one workload. `rig` keeps the files from which each LUN is copied."""

    def __init__(self, rig: Rig, workload: Workload, scale: float = 1) -> None:
        self._rig = rig
        self._workload = workload
        self._scale = scale
        self._images: dict[tuple[object, ...], Image] = {}
        self._prepared = rig.directory("prepared")
        self._verifier = Verifier(rig, workload, self._prepared)
        self.counters: dict[str, object] = {}  # BASS's own, at the end of the last sample
        workload.prepare(rig, self._prepared)

    def advice(self, case: Case) -> list[str]:
        """The options that `bassctl probe` advises, having watched the case on the baseline."""
        options: list[str] = []

        @contextlib.contextmanager
        def probed(site: Site) -> Iterator[None]:
            with probing(site.rig, site.mountpoint) as report:
                yield
            options.extend(filter(None, report["verdict"]["options"].split(",")))

        self.sample(case, STACKS[BASELINE], probed)
        return options

    def sample(
        self, case: Case, contender: Contender, observer: Observer = contextlib.nullcontext
    ) -> Sample:
        workload = self._workload
        count = self._count_for(case, contender)
        with Rig(huge_pages=True) as rig, watchdog(rig, case.time_limit_seconds):
            image = self._image_for(case, contender).copy(rig.directory("image") / "lun.img")
            store = SlowStore(rig, image, device=True) if case.disk_read_us else None
            mailbox = contender.mailbox
            volume = store.export(mailbox) if store else rig.volume(image, mailbox=mailbox)
            # From the first mount on, so that what BASS learns is true of the measured round.
            volume.network.shape(0 if case.staged_nearby else case.rtt_us, case.bytes_per_second)
            site = Site(rig, rig.directory("mount") / WORK_DIRECTORY, count, contender.direct_depth)
            site.names_files = contender.names_files
            site.launcher = under_ring(rig) if contender.ring else ()
            bass_options = case.bass_options
            if case.spare_path:
                spare = another_path(rig, volume)
                spare.network.shape(case.rtt_us, case.bytes_per_second)
                site.paths = volume.network, spare.network
                bass_options += (portal(spare),)
            if case.agent_bytes and not contender.bass:
                site.spare_bytes = case.agent_bytes + VOLUME_OVERHEAD_BYTES
            if case.memory_bytes:
                site.memory = MemoryLimit(case.memory_bytes + site.spare_bytes)
                rig.defer(site.memory.remove)

            @contextlib.contextmanager
            def in_session() -> Iterator[Mounted]:
                options = bass_options, case.fs_options
                with contenders.mount(rig, volume, contender, site.mountpoint, *options) as mounted:
                    site.pids, site.device = mounted.pids, mounted.device
                    if site.memory and mounted.overlay_pid:
                        site.memory.add(mounted.overlay_pid)
                    with workload.session(site):
                        yield mounted

            mounts, rounds = [], []
            if case.earlier_mount:
                with in_session():
                    mounts.append([self._unmeasured_round(site)])
            with in_session() as mounted:
                if case.warm:
                    workload.warm_up(site)
                    rounds.append(self._unmeasured_round(site))
                workload.stage(site)
                mounted.flush()
                volume.network.shape(case.rtt_us, case.bytes_per_second)
                if store:
                    store.delay(case.disk_read_us / 1e6, case.disk_depth)
                with observer(site):
                    work, sample = self._measure(case, site, mounted, volume.network)
            image.fsck()
            with image.mounted() as root:
                stored = Site(rig, root / WORK_DIRECTORY)
                self._verifier.verify(stored, [*mounts, [*rounds, work]])
        return {name: round(value, 6) for name, value in (sample | site.notes).items()}

    def _count_for(self, case: Case, contender: Contender) -> int:
        shortened = contender.waits_on_partial_writes and self._workload.short_count
        return math.ceil((shortened or self._workload.count) * case.share * self._scale)

    def _unmeasured_round(self, site: Site) -> Work:
        self._workload.stage(site)
        work = self._workload.run(site)
        site.round += 1
        return work

    def _measure(
        self, case: Case, site: Site, mounted: Mounted, network: Network
    ) -> tuple[Work, Sample]:
        def cpu_seconds() -> float:
            return usage.machine_cpu_seconds() - usage.cpu_seconds([network.process.pid])

        site.measured = True
        traffic_before, cpu_before = network.traffic(), cpu_seconds()
        work = self._workload.run(site)
        flush_started = time.perf_counter()
        mounted.flush()
        seconds = work.seconds + time.perf_counter() - flush_started
        traffic = network.traffic() - traffic_before
        sample = {
            "operations": work.operations,
            "seconds": seconds,
            "rtt_us": case.rtt_us,
            "cpu_seconds": cpu_seconds() - cpu_before,
            "wire_bytes": traffic.total,
            "sent_bytes": traffic.sent,
            "peak_mib": usage.memory_mib(site.pids, "VmHWM"),
            "page_cache_mib": site.memory.page_cache_bytes() / MIB if site.memory else None,
            "mean_us": work.mean_us,
            "median_us": work.median_us,
            "p99_us": work.p99_us,
        }
        network.shape(0)
        self.counters = mounted.counters()
        return work, {name: value for name, value in sample.items() if value is not None}

    def _image_for(self, case: Case, contender: Contender) -> Image:
        key = (case.lun_bytes, contender.fs, *contender.mkfs)
        if key not in self._images:
            self._images[key] = self._rig.image(contender.fs, case.lun_bytes, mkfs=contender.mkfs)
            with self._images[key].mounted() as root:
                (root / OTHER_DIRECTORY).mkdir()
                run("cp", "-aT", "--sparse=never", self._prepared, root / WORK_DIRECTORY)
        return self._images[key]
