"""The other tests and the benchmark are only as good as the lab's instruments."""

import errno
import os
import socket
import time
from dataclasses import dataclass, replace

import pytest

from tests.bench.contenders import contender_named
from tests.bench.experiment import Case
from tests.bench.measure import Bench
from tests.bench.workloads.blocks import DATA, Load
from tests.bench.workloads.files import MboxAppends
from tests.lab import MIB, LabError, Rig, Traffic, run
from tests.lab.files import opened
from tests.lab.host import mounts_under
from tests.lab.initiator import attach
from tests.lab.scsi_proxy import ScsiProxy
from tests.lab.store import FLUSHES, WRITES, StorageHost
from tests.lab.system import outcome, write_aligned


@pytest.fixture
def wire(rig):
    """A network, and a function that returns both ends of a new connection through it."""
    port = rig.port()
    listener = socket.create_server((port.address, port.number))
    rig.defer(listener.close)
    network = rig.network(port)

    def connect():
        ends = socket.create_connection((port.address, network.port.number)), listener.accept()[0]
        for end in ends:
            rig.defer(end.close)
        return ends

    return network, connect


def test_network_delays_and_counts(wire):
    network, connect = wire
    near, far = connect()
    network.shape(rtt_us=50_000, bytes_per_second=100_000)
    started = time.monotonic()
    near.sendall(b"q" * 5000)
    assert far.recv(5000, socket.MSG_WAITALL) == b"q" * 5000
    far.sendall(b"answer")
    assert near.recv(100) == b"answer"
    assert time.monotonic() - started > 0.099
    assert network.traffic() == Traffic(sent=5000, received=6)


def test_stalled_network_holds_data_back_and_loses_none(wire):
    network, connect = wire
    near, far = connect()
    with network.stalled():
        near.sendall(b"held")
        time.sleep(0.05)
        assert network.traffic().total == 0
    assert far.recv(100) == b"held"


def test_network_outage(wire):
    network, connect = wire
    near, _ = connect()
    network.refuse()
    network.cut()
    with pytest.raises(ConnectionResetError):
        near.recv(1)
    with pytest.raises(ConnectionRefusedError):
        connect()
    network.resume()
    near, far = connect()
    near.sendall(b"back")
    assert far.recv(100) == b"back"


@pytest.mark.parametrize("damage", ["sif /file links_count 7", "ssv free_blocks_count 7"])
def test_fsck_notices_damage(rig, damage):
    image = rig.image()
    image.write_files({"file": b"data"})
    image.fsck()
    run("debugfs", "-w", "-R", damage, image.path)
    with pytest.raises(LabError):
        image.fsck()


@pytest.mark.usefixtures("rig")
def test_sanitizer_report_fails_the_rig_and_nothing_is_left():
    with pytest.raises(LabError, match="use-after-free"), Rig() as rig:
        mount = rig.mount(rig.volume())
        report = 'echo use-after-free > "${ASAN_OPTIONS##*log_path=}.1"'
        run("sh", "-c", report, env=rig.env)
        mount.kill()
    assert not mounts_under(rig.path)
    assert not rig.path.exists()


@pytest.mark.parametrize("block_size", [512, 4096])
def test_baseline_stores_concurrent_writes(rig, block_size):
    volume = rig.volume(rig.image(None, 64 * MIB, block_size), mailbox=False, rtt_us=1000)
    job = ("fio", "--name=job", "--rw=randwrite", f"--bsrange={block_size}-2m", "--size=16m")
    job += ("--numjobs=4", "--offset_increment=16m", "--verify=crc32c", "--verify_state_save=0")
    with rig.plain_disk(volume) as disk:
        in_flight = ("--ioengine=libaio", "--direct=1", "--iodepth=32", "--fsync=16")
        run(*job, *in_flight, f"--filename={disk.device}")
    run(*job, "--verify_only", f"--filename={volume.image.path}")


def test_baseline_has_many_commands_in_flight_and_caches_nothing(rig):
    volume = rig.volume(mailbox=False, rtt_us=50_000)
    proxy = ScsiProxy(rig, volume)
    with attach(rig.directory(), proxy.url, 512) as disk:
        job = ("fio", "--name=job", f"--filename={disk.device}", "--ioengine=libaio", "--direct=1")
        # Far apart, so that the kernel merges none of them.
        job += ("--iodepth=32", "--iodepth_batch=32", "--bs=4k", "--offset=100m", "--io_size=128k")
        for pattern in ("write", "read"):
            run(*job, f"--rw={pattern}:60k")
    for kind in ("write", "read"):
        commands = [c for c in proxy.seen(kind) if 100 <= c.sectors.start * 512 / MIB < 102]
        assert [len(command.sectors) for command in commands] == [8] * 32
        assert max(len(command.in_flight) for command in commands) >= 16


def test_baseline_flushes_and_reports_errors(rig):
    host = StorageHost(rig, rig.image(None, MIB), mailbox=False)
    with rig.plain_disk(host.volume) as disk, opened(disk.device, os.O_RDWR | os.O_DIRECT) as fd:
        write_aligned(fd, b"x" * 4096, 0)
        assert host.image.path.read_bytes()[:4096] == bytes(4096)
        os.fsync(fd)
        assert host.image.path.read_bytes()[:4096] == b"x" * 4096
        host.store.fail(WRITES + FLUSHES, errno.EIO)
        assert outcome(write_aligned, fd, b"y" * 4096, 0) == "EIO"
        assert outcome(os.fsync, fd) == "EIO"


def test_benchmark_samples_bass(rig):
    case = Case("", "", Load(count=200, size=512, file_bytes=MIB))
    sample = Bench(rig, case.workload).sample(case, contender_named("bass"))
    assert sample["operations"] == 200
    assert 200 * 512 < sample["sent_bytes"] < sample["wire_bytes"] < 200 * 4096


@dataclass(kw_only=True)
class CorruptedLoad(Load):
    def run(self, site):
        work = super().run(site)
        if site.pids:
            with (site.root / DATA).open("r+b") as file:
                file.write(b"wrong")
        return work


def test_benchmark_rejects_wrong_data(rig):
    case = Case("", "", CorruptedLoad(count=10, size=512, file_bytes=MIB))
    with pytest.raises(LabError, match="differ"):
        Bench(rig, case.workload).sample(case, contender_named("bass"))


def test_benchmark_measures_only_the_last_round_cold_or_warm(rig):
    case = Case("", "", MboxAppends(count=50), lun_bytes=64 * MIB)
    bench = Bench(rig, case.workload)
    cold, warm = (
        bench.sample(replace(case, **{condition: True}), contender_named("plain"))
        for condition in ("earlier_mount", "warm")
    )
    assert cold["operations"] == warm["operations"] == 50
    # Each append writes back a page, or two. Only a cold one fetches a page first.
    assert warm["wire_bytes"] < 50 * 2 * 4096 < cold["wire_bytes"] < 50 * 4 * 4096


@dataclass(kw_only=True)
class ForgetfulAppends(MboxAppends):
    def run(self, site):
        forgets = site.pids and not site.measured
        return replace(
            super().run(replace(site, count=1) if forgets else site), operations=self.count
        )


def test_benchmark_rejects_a_loss_in_an_unmeasured_round(rig):
    case = Case("", "", ForgetfulAppends(count=5), earlier_mount=True, lun_bytes=64 * MIB)
    with pytest.raises(LabError, match="differ"):
        Bench(rig, case.workload).sample(case, contender_named("plain"))
