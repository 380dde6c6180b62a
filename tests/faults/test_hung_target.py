"""A part of the storage host stops answering. The status names it, and other I/O goes on."""

import contextlib
import os
import signal

import pytest

from tests.lab import Rig, scsi_proxy, wait_for
from tests.lab.background import PATIENCE, background
from tests.lab.contents import BLOCK, blank, marked, small_image, stored
from tests.lab.device import AT, attached, in_use
from tests.lab.files import write_synced
from tests.lab.metrics import metrics_of
from tests.lab.rig import MAILBOX_LUN
from tests.lab.scsi_proxy import ScsiProxy
from tests.lab.store import READS, StorageHost


@contextlib.contextmanager
def stopped(mailbox):
    os.kill(mailbox.process.child.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(mailbox.process.child.pid, signal.SIGCONT)


def degraded_status(mount):
    return wait_for(lambda: (s := mount.status())["state"] == "degraded" and s, "the alarm")


def wait_until_ok(mount):
    wait_for(lambda: mount.status()["state"] == "ok", "the all-clear")


def test_a_stopped_bass_target_is_named_while_nothing_is_written(rig):
    volume = rig.volume(small_image(rig))
    volume.image.write_files({"cold": marked(b"cold")})
    with rig.mount(volume, "noatime") as mount:
        mount.flush()
        with stopped(volume.mailbox):
            status = degraded_status(mount)
            assert "bass-target does not answer" in status["reason"]
            assert status["features"]["target"]["state"] == "on"
            assert (mount.path / "cold").read_bytes() == marked(b"cold")
        wait_until_ok(mount)


@pytest.mark.parametrize("window", [None, 1], ids=["open window", "full window"])
def test_a_stopped_bass_target_is_named_and_never_bypassed(rig, window):
    """Behind a full window even a ping waits, which must not be taken for a dead connection."""
    volume = rig.volume(small_image(rig))
    proxy = ScsiProxy(rig, volume, window)
    with rig.mount(proxy.url) as mount:
        write_synced(mount, "early", marked(b"early"))
        with stopped(volume.mailbox):
            proxy.commands.clear()
            writer = background(write_synced, mount, "late", marked(b"late"))
            assert "bass-target does not answer" in degraded_status(mount)["reason"]
            wait_for(lambda: mount.stats()["oldest_command_seconds"] > 8, "longer than a ping may")
            assert not writer.done() and not proxy.seen("write")
            assert mount.feature("target") == "on"
        writer.result(PATIENCE)
        wait_until_ok(mount)
        assert mount.stats()["reconnects"] == 0
    assert volume.image.read_file("late") == marked(b"late")


def test_a_hung_disk_is_blamed_on_the_target_and_shows_in_the_metrics(rig):
    image = small_image(rig)
    image.write_files({"cold": marked(b"cold")})
    host = StorageHost(rig, image)
    with rig.mount(host.volume) as mount, (mount.path / "cold").open("rb", buffering=0) as file:
        mount.flush()
        before = metrics_of(rig, mount.path)
        host.store.hold(READS)
        reader = background(file.read)
        status = degraded_status(mount)
        assert "the target does not answer a command" in status["reason"]
        assert status["features"]["mailbox"]["state"] == "on"
        assert metrics_of(rig, mount.path)["bass_oldest_command_seconds"] >= 5
        host.store.release()
        assert reader.result(PATIENCE) == marked(b"cold")
        wait_until_ok(mount)
        latency = "bass_read_latency_seconds_sum"
        assert metrics_of(rig, mount.path)[latency] - before[latency] >= 5


def test_the_targets_thin_pool_warning_is_passed_on(rig):
    volume = rig.volume(small_image(rig))
    proxy, warnings = ScsiProxy(rig, volume), [scsi_proxy.THIN_POOL_LOW]
    with rig.mount(proxy.url) as mount:
        assert "bass_thin_warning_seconds" not in metrics_of(rig, mount.path)
        proxy.rule = lambda c: warnings.pop() if warnings and c.kind == "batch" else None
        write_synced(mount, "file", marked(b"file"))
        assert "bass_thin_warning_seconds" in metrics_of(rig, mount.path)
        assert "thin pool" in rig.bassctl("status", mount.path).stdout
    assert volume.image.read_file("file") == marked(b"file")


def test_io_goes_on_while_a_search_for_the_mailbox_hangs(rig):
    volume = rig.volume(blank(rig), mailbox=False)
    proxy, mailbox = ScsiProxy(rig, volume), rig.mailbox(volume.image.path)

    def status_is_refused(command):
        is_status = (command.lun, command.opcode) == (MAILBOX_LUN, scsi_proxy.READ)
        return scsi_proxy.BUSY if is_status else None

    with attached(rig, proxy.url) as device:
        proxy.rule = status_is_refused
        volume.target.add_mailbox(MAILBOX_LUN, mailbox)
        wait_for(lambda: any(command.refusal for command in proxy.commands), "the search")
        background(device.write, AT, marked(b"meanwhile")).result(PATIENCE)
        background(device.sync).result(PATIENCE)
        assert background(device.read, 2 * AT).result(PATIENCE) == bytes(BLOCK)
        assert stored(volume.image, AT) == marked(b"meanwhile")
        proxy.rule = lambda _: None


def test_a_detach_beside_a_hung_bass_target_gives_the_lun_up(rig):
    volume = rig.volume(blank(rig))
    proxy = ScsiProxy(rig, volume)
    with in_use(rig, proxy.url, detach=False) as device:
        path = device.path
    with stopped(volume.mailbox):
        wait_for(lambda: device.stats()["oldest_command_seconds"] > 1, "a ping to hang")
        rig.bassctl("detach", path)
    with Rig() as other_host, attached(other_host, volume.target.url()) as heir:
        assert heir.read(2 * AT) == marked(b"first")


def test_the_debug_log_follows_a_write_to_its_flush(rig):
    volume = rig.volume(blank(rig))
    with in_use(rig, volume.url, "log-level=debug") as device:
        device.write(AT, marked(b"secret"))
        device.sync()
    log = (rig.path / "bassd.log").read_text()
    steps = log[log.index(f"write of 4096 bytes at {AT} is queued, up to piece 2") :]
    for step in ("piece 2 joins the batch whole", ": message", ": done", "up to 2 are durable"):
        steps = steps[steps.index(step) :]
    assert "secret" not in log
