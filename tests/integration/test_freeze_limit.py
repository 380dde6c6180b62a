"""freeze --timeout. test_lifecycle.py has freezing itself."""

import os
import signal
import time
from pathlib import Path

import pytest

from tests.lab import BUILD, run, wait_for
from tests.lab.commands import refusal
from tests.lab.metrics import metrics_of

LIMIT = "--timeout=3"


@pytest.fixture
def disk(rig):
    disk = rig.disk()
    rig.defer(lambda: run("fsfreeze", "--unfreeze", disk, check=False))
    return disk


def freezer_of(rig):
    names = {Path(f"/proc/{pid}/comm").read_text(): pid for pid in rig.bassctl.daemons()}
    return names["bass-freezer\n"]


@pytest.mark.parametrize("overlay", ["overlay=on", "overlay=off"])
def test_a_forgotten_freeze_ends_and_the_late_thaw_fails(rig, volume, overlay):
    with rig.mount(volume, overlay) as mount:
        started = time.monotonic()
        rig.bassctl("freeze", mount.path, LIMIT)
        run("mkdir", mount.path / "later")
        assert time.monotonic() - started >= 3
        wait_for(lambda: "thawed at the time limit" in rig.logs(), "the log")
        status = mount.status()
        assert (status["state"], status["frozen_seconds"]) == ("ok", 0)
        assert "time limit" in status["warnings"][-1]
        assert metrics_of(rig, mount.path)["bass_freeze_timeouts_total"] == 1

        assert "snapshot cannot be trusted" in refusal(rig, "thaw", mount.path)
        assert "not frozen" in refusal(rig, "thaw", mount.path)
        assert "time limit" not in str(mount.status()["warnings"])
    volume.image.fsck()


@pytest.mark.slow
def test_a_freeze_shows_its_age_and_passes_no_limit_on_to_the_next(rig, disk):
    with rig.mount(disk) as mount:
        rig.bassctl("freeze", mount.path, LIMIT)
        wait_for(lambda: mount.status()["state"] == "ok", "the limit")
        rig.bassctl("freeze", mount.path, "--timeout", "1h")
        rig.bassctl("thaw", mount.path)
        rig.bassctl("freeze", mount.path)
        writer = rig.spawn("mkdir", mount.path / "later")
        wait_for(lambda: metrics_of(rig, mount.path)["bass_frozen_seconds"] > 3.5, "the age")
        assert writer.running() and "  frozen       for " in rig.bassctl("status").stdout
        rig.bassctl("thaw", mount.path)
        assert writer.wait() == 0
        assert (mount.stats()["frozen_seconds"], mount.stats()["freeze_timeouts"]) == (0, 1)


@pytest.mark.parametrize("accident", ["bassd-stopped", "freezer-stopped", "freezer-killed"])
def test_the_limit_needs_only_one_of_the_two_processes(rig, disk, accident):
    with rig.mount(disk) as mount:
        rig.bassctl("freeze", mount.path, LIMIT)
        victim = mount.pids[0] if "bassd" in accident else freezer_of(rig)
        os.kill(victim, signal.SIGKILL if "killed" in accident else signal.SIGSTOP)
        # The directory's file system has other users, who must not wait for ever.
        assert rig.spawn("mkdir", disk / "beside").wait() == 0
        thaw = rig.spawn(BUILD / "bassctl", "thaw", mount.path)
        os.kill(mount.pids[0], signal.SIGCONT)
        assert thaw.wait() == 1 and "cannot be trusted" in thaw.output()


@pytest.mark.slow
def test_a_freeze_that_is_late_already_fails_and_leaves_nothing_frozen(rig, volume):
    with rig.mount(volume) as mount:
        (mount.path / "file").write_text("to be written out")
        with volume.network.stalled():
            freeze = rig.spawn(BUILD / "bassctl", "freeze", mount.path, "--timeout=0.2")
            freeze.wait_until(lambda: "still waiting" in freeze.output(), "the limit to pass")
        assert freeze.wait() == 1 and "longer than --timeout" in freeze.output()
        run("mkdir", mount.path / "later")
        assert "not frozen" in refusal(rig, "thaw", mount.path)


@pytest.mark.parametrize("value", ["0", "-1", "soon", "", "1,5"])
def test_a_bad_limit_is_refused(rig, value):
    assert "above zero" in refusal(rig, "freeze", rig.path, f"--timeout={value}", status=2)
