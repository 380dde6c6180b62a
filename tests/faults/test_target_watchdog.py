"""bass-target under a service manager's watchdog, for which these tests stand in."""

import configparser
import contextlib
import os
import signal
import socket

import pytest

from tests.lab import BUILD, MIB, run, wait_for
from tests.lab.background import PATIENCE, background, still_waits
from tests.lab.checkout import CHECKOUT
from tests.lab.contents import BLOCK, marked, small_image
from tests.lab.files import write_synced
from tests.lab.image import loop_device
from tests.lab.rig import MAILBOX_LUN
from tests.lab.sender import BATCH, FLUSH, Sender, records
from tests.lab.slow_store import SlowStore
from tests.lab.store import FLUSHES, WRITES, VolatileStore
from tests.lab.target import Mailbox, remove_when_idle

PERIOD = 0.4
BEATS_PER_PERIOD = 4
SYNC_PERIODS = 20

both_kinds = pytest.mark.parametrize("device", [False, True], ids=["file", "device"])


class Manager:
    """Starts bass-target as a unit with WatchdogSec= does, and hears its heartbeat."""

    def __init__(self, rig, volume):
        directory = rig.directory("manager")
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        rig.defer(self._socket.close)
        self._socket.bind(str(directory / "notify"))
        env = {"NOTIFY_SOCKET": str(directory / "notify"), "WATCHDOG_USEC": f"{PERIOD * 1e6:.0f}"}
        self.mailbox = Mailbox(directory, volume, {**rig.env, **env})
        rig.defer(self.mailbox.stop)

    def hears_a_beat(self, timeout):
        self._socket.settimeout(timeout)
        with contextlib.suppress(TimeoutError, BlockingIOError):
            while self._socket.recv(100) != b"WATCHDOG=1":
                pass
            return True
        return False

    def hear_beats(self, periods):
        """New ones, for this many periods."""
        while self.hears_a_beat(0):
            pass
        for _ in range(periods * BEATS_PER_PERIOD):
            assert self.hears_a_beat(10)

    def wait_for_silence(self):
        """Returns how many beats came first."""
        beats = 0
        while self.hears_a_beat(3 * PERIOD):
            beats += 1
            assert beats < 2 * SYNC_PERIODS * BEATS_PER_PERIOD
        return beats

    def kill(self):
        """Does not wait for it to end."""
        os.kill(self.mailbox.process.pid, signal.SIGKILL)


def on_a_volatile_store(rig, device):
    store = VolatileStore(rig, rig.image(None, MIB))
    stack = contextlib.ExitStack()
    rig.defer(stack.close)
    volume = store.path
    if device:
        volume = stack.enter_context(loop_device(store.path, "--direct-io=on"))
    manager = Manager(rig, volume)
    rig.defer(store.release)
    return store, manager, Sender(manager.mailbox.path)


def test_the_unit_asks_for_a_watchdog_and_restarts_after_it():
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(CHECKOUT / "packaging/bass-target@.service")
    service = unit["Service"]
    assert int(service["WatchdogSec"]) > 0 and service["Restart"] in ("on-failure", "always")
    # systemd gives up after 5 starts in 10 s, and a locked volume fails each start at once.
    assert int(service["RestartSec"]) > 10 / 5


def test_an_idle_one_is_heard_and_stops_cleanly(rig):
    manager = Manager(rig, rig.image(None, MIB).path)
    manager.hear_beats(periods=3)
    assert manager.mailbox.process.stop() == 0


@both_kinds
def test_one_in_a_long_batch_is_heard(rig, device):
    store = SlowStore(rig, rig.image(None, 16 * MIB), device)
    manager = Manager(rig, store.path)
    sender = Sender(manager.mailbox.path)
    store.drop_cache()
    store.delay(0.04, depth=1)
    body = records((offset, b"patch") for offset in range(0, 16 * MIB, MIB // 8))
    batch = background(sender.send, BATCH, body)
    wait_for(lambda: store.counts().most_in_flight > 10, "the reads")
    manager.hear_beats(periods=3)
    assert not batch.done()
    assert batch.result(PATIENCE)


def test_one_in_a_long_sync_is_heard_but_not_for_ever(rig):
    store, manager, sender = on_a_volatile_store(rig, device=False)
    store.hold(FLUSHES)
    batch = background(sender.send, BATCH, b"", FLUSH)
    store.wait_until_caught()
    assert manager.wait_for_silence() > SYNC_PERIODS * BEATS_PER_PERIOD / 2
    assert "a sync has made no progress" in manager.mailbox.process.output()
    store.release()
    assert batch.result(PATIENCE)
    manager.hear_beats(periods=1)


@both_kinds
def test_a_stuck_one_falls_silent_and_is_not_replaced_while_its_batch_can_land(rig, device):
    store, manager, sender = on_a_volatile_store(rig, device)
    mailbox = manager.mailbox
    store.hold(WRITES, b"old")
    batch = background(sender.send, BATCH, records([(0, marked(b"old"))]))
    store.wait_until_caught()
    assert manager.wait_for_silence() < SYNC_PERIODS * BEATS_PER_PERIOD / 2
    assert "a message has made no progress" in mailbox.process.output()

    # An answer would let the agent write around the batch, and so would a new mailbox.
    manager.kill()
    assert still_waits(batch)
    successor = run(
        BUILD / "bass-target", mailbox.volume, rig.path / "other", check=False, timeout=10
    )
    assert successor.returncode == 1 and "another bass-target serves" in successor.stderr

    store.release()
    with pytest.raises(ConnectionAbortedError):
        batch.result(PATIENCE)
    mailbox.process.wait()
    mailbox.start()
    assert Sender(mailbox.path).send(BATCH, records([(0, marked(b"new"))]), FLUSH)
    assert store.image.path.read_bytes()[:BLOCK] == marked(b"new")


def test_a_guest_gets_past_a_stopped_one_once_the_watchdog_has_ended_it(rig):
    image = small_image(rig)
    image.write_files({"file": (before := marked(b"file", 4 * BLOCK))})
    volume, manager = rig.volume(image, mailbox=False), Manager(rig, image.path)
    mailbox = manager.mailbox
    volume.target.add_mailbox(MAILBOX_LUN, mailbox)
    with rig.mount(volume, "absorb=always") as mount:
        write_synced(mount, "other", b"proof")
        mount.wait_for_feature("mailbox", "on")
        os.kill(mailbox.process.pid, signal.SIGSTOP)
        manager.wait_for_silence()
        writer = background(write_synced, mount, "file", b"first", 5000)
        assert still_waits(writer)
        manager.kill()
        writer.result(PATIENCE)

        # What the unit does: tgt still has the old file open, which must never work again.
        mailbox.process.wait()
        remove_when_idle(volume.target, MAILBOX_LUN)
        mailbox.start()
        volume.target.add_mailbox(MAILBOX_LUN, mailbox)
        batches = mount.stats()["batches"]

        def batches_flow_again():
            write_synced(mount, "file", b"second", 5003)
            return mount.stats()["batches"] > batches and mount.feature("mailbox") == "on"

        wait_for(batches_flow_again, "the new mailbox", PATIENCE)
    assert image.read_file("file") == before[:5000] + b"firsecond" + before[5009:]
