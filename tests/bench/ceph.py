"""Taking one sample on Ceph: fresh images and mounts, the work, the flush and the check."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from tests.bench import usage
from tests.bench.contenders import Contender, Mounted
from tests.bench.experiment import Case
from tests.bench.measure import Bench, Observer, watchdog
from tests.bench.results import Sample
from tests.bench.workload import WORK_DIRECTORY, Site, Work
from tests.lab import GIB, Rig, run, tool
from tests.lab.ceph import POOL, Cluster, RbdImage
from tests.lab.image import mounted
from tests.lab.initiator import PlainDisk, served_disk

LEAN_SETTINGS = {"librbd": "", "librbd-uncached": "--rbd_cache=false --rbd_io_scheduler=none"}


def plain_disk(
    rig: Rig, image: RbdImage, kind: str
) -> contextlib.AbstractContextManager[PlainDisk]:
    conf, name = image.cluster.conf, image.spec.removeprefix(f"{POOL}/")
    path = rig.directory("initiator") / "lun"
    if kind == "rbd-fuse":
        path.mkdir()
        return served_disk(
            ("rbd-fuse", "-f", "-c", conf, "-p", POOL, "-r", name), path, path / name
        )
    if kind not in LEAN_SETTINGS:
        raise ValueError(f"the stack {kind} does not run on Ceph")
    path.touch()
    settings = f"CEPH_ARGS={LEAN_SETTINGS[kind]}"
    return served_disk(("env", settings, tool("rbd_disk"), conf, POOL, name), path, path)


@contextlib.contextmanager
def mount(site: Site, image: RbdImage, contender: Contender) -> Iterator[Mounted]:
    at = site.mountpoint
    if contender.disk:
        with plain_disk(site.rig, image, contender.disk) as disk, mounted(disk.device, at):
            yield Mounted([disk.pid], disk.device, lambda: run("sync", "--file-system", at))
    else:
        with site.rig.mount(image.url, image.conf, *contender.options, at=at) as bass:
            yield Mounted(bass.pids, bass.status()["device"], bass.flush, bass.stats)


class CephBench(Bench):
    """Each sample has a new cluster, whose one OSD keeps BlueStore in memory."""

    def sample(
        self, case: Case, contender: Contender, observer: Observer = contextlib.nullcontext
    ) -> Sample:
        with Rig(huge_pages=True) as rig, watchdog(rig, case.time_limit_seconds):
            cluster = Cluster(rig, store="bluestore", osd_bytes=8 * GIB)
            prepared, count = self._image_for(case, contender), self._count_for(case, contender)
            images = [cluster.store(prepared) for _ in range(case.rbd_images)]
            sites = [Site(rig, rig.directory("mount") / WORK_DIRECTORY, count) for _ in images]
            with contextlib.ExitStack() as stack:
                mounts = []
                for site, image in zip(sites, images, strict=True):
                    mounts.append(stack.enter_context(mount(site, image, contender)))
                    stack.enter_context(self._workload.session(site))
                    self._workload.stage(site)
                    mounts[-1].flush()
                with observer(sites[0]):
                    works, sample = self._measure_together(case, cluster, sites, mounts)
            for image, work in zip(images, works, strict=True):
                exported = image.export(rig.directory("exported"))
                exported.fsck()
                with exported.mounted() as root:
                    self._verifier.verify(Site(rig, root / WORK_DIRECTORY), [[work]])
        return {name: round(value, 6) for name, value in sample.items()}

    def _measure_together(
        self, case: Case, cluster: Cluster, sites: Sequence[Site], mounts: Sequence[Mounted]
    ) -> tuple[list[Work], Sample]:
        def work_and_flush(site: Site, mounted: Mounted) -> tuple[Work, float]:
            site.measured = True
            work = self._workload.run(site)
            flush_started = time.perf_counter()
            mounted.flush()
            return work, work.seconds + time.perf_counter() - flush_started

        def totals() -> Sample:
            relays = [network.process.pid for network in cluster.networks]
            traffic = cluster.traffic()
            return {
                "cpu_seconds": usage.machine_cpu_seconds() - usage.cpu_seconds(relays),
                "osd_cpu_seconds": usage.cpu_seconds([osd.process.pid for osd in cluster.osds]),
                "wire_bytes": traffic.total,
                "sent_bytes": traffic.sent,
            }

        for network in cluster.networks:
            network.shape(case.rtt_us)
        before = totals()
        with ThreadPoolExecutor(len(sites)) as pool:
            others = pool.map(work_and_flush, sites[1:], mounts[1:])
            # SQLite stays with the thread that began its session.
            works, seconds = zip(work_and_flush(sites[0], mounts[0]), *others, strict=True)
        sample = {name: value - before[name] for name, value in totals().items()}
        self.counters = mounts[0].counters()
        operations = sum(work.operations for work in works)
        return list(works), sample | {
            "operations": operations,
            "seconds": max(seconds),
            "rtt_us": case.rtt_us,
        }
