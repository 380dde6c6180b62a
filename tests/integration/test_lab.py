"""The other tests and the benchmark are only as good as the lab's instruments."""

import socket
import time
from dataclasses import dataclass

import pytest

from tests.bench.contenders import contender_named
from tests.bench.experiment import Case
from tests.bench.measure import Bench
from tests.bench.workloads.blocks import DATA, Load
from tests.lab import MIB, LabError, Rig, Traffic, run
from tests.lab.host import mounts_under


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


def test_benchmark_samples_bass(rig):
    case = Case("", "", Load(count=200, size=512, file_bytes=MIB))
    sample = Bench(rig, case).sample(contender_named("bass"))
    assert sample["operations"] == 200
    assert 200 * 512 < sample["wire_bytes"] < 200 * 4096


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
        Bench(rig, case).sample(contender_named("bass"))
