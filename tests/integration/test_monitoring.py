"""Nothing waits in silence, and the alerts of docs/monitoring.md have something to fire on."""

import contextlib
import ctypes
import os
import re
import signal
import time
from pathlib import Path

import pytest

from tests.lab import BUILD, wait_for
from tests.lab.bass import kill_all
from tests.lab.breakpoint import PTRACE_DETACH, PTRACE_INTERRUPT, PTRACE_SEIZE, WAIT_FOR_THREADS
from tests.lab.checkout import CHECKOUT
from tests.lab.commands import refusal, status_of, write_config
from tests.lab.metrics import metrics_of, parse_metrics

PROMISED_SECONDS = 10


def is_stopped(pid):
    return "\nState:\tT" in Path(f"/proc/{pid}/status").read_text()


@contextlib.contextmanager
def stopped(*pids):
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        wait_for(lambda: all(map(is_stopped, pids)), "the signal to act")
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


@contextlib.contextmanager
def stuck(pid):
    """Only the main thread stands still, and no signal has stopped the process."""
    ptrace = ctypes.CDLL(None).ptrace
    assert ptrace(PTRACE_SEIZE, pid, None, None) == ptrace(PTRACE_INTERRUPT, pid, None, None) == 0
    os.waitpid(pid, WAIT_FOR_THREADS)
    try:
        yield
    finally:
        ptrace(PTRACE_DETACH, pid, None, None)


def wait_for_state(mount, state):
    wait_for(lambda: mount.status()["state"] == state, state, PROMISED_SECONDS)


def waiting(rig, *arguments):
    return rig.spawn(BUILD / "bassctl", *arguments)


def assert_explains(command, words):
    command.wait_until(lambda: words in command.output(), f"the notice '{words}'")
    assert command.output().startswith("bassctl: still waiting after ")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hold", "words", "overlay"),
    [(stopped, "is stopped", "overlay=on"), (stuck, "does not answer", "overlay=off")],
)
def test_a_volume_that_stands_still_is_named_until_it_goes_on(rig, volume, hold, words, overlay):
    with rig.mount(volume, overlay) as mount:
        named = f"degraded: volume: the volume process {words}"
        (mount.path / "file").write_text("kept")
        with hold(mount.pids[1]):
            flush = waiting(rig, "flush", mount.path)
            wait_for_state(mount, "degraded")
            result = rig.bassctl("status", mount.path, check=False)
            assert result.returncode == 1 and named in result.stdout
            assert str(mount.pids[1]) in mount.status()["reason"]
            metrics = metrics_of(rig, mount.path)
            assert metrics["bass_healthy"] == 0
            assert metrics['bass_feature,feature="volume",state="failed"'] == 1
            assert_explains(flush, named)
        assert flush.wait() == 0
        wait_for_state(mount, "ok")
        wait_for(lambda: "responds again" in rig.logs(), "the log")
    assert rig.logs().count(f"waits: the volume process {words}") == 1
    assert volume.image.read_file("file") == b"kept"


@pytest.mark.slow
def test_a_pause_of_the_whole_machine_is_no_fault(rig, volume):
    with rig.mount(volume) as mount:
        with stopped(mount.pids[1]):
            with stopped(mount.pids[0]):
                time.sleep(7)  # longer than it takes for a volume to count as stuck
            # bassd wakes first. Within a second it finds that the volume's last turn is long ago.
            time.sleep(1.3)
            assert mount.status()["state"] == "ok"
        assert "waits" not in rig.logs()


@pytest.mark.slow
def test_no_command_is_silent_about_a_stopped_bassd(rig):
    with rig.mount(rig.volume(rig.image("xfs"))) as mount:
        named = f"unresponsive: bassd is stopped: 'kill -CONT {mount.pids[0]}'"
        with stopped(mount.pids[0]):
            patient = [waiting(rig, name, mount.path) for name in ("flush", "grow", "thaw")]
            patient.append(waiting(rig, "mount", mount.path, "-o", "remount,nosuid"))
            # These wait in a system call on the mount, not for an answer on the socket.
            patient.append(waiting(rig, "check", mount.path / "directory"))
            abandoned = [waiting(rig, name, mount.path) for name in ("freeze", "umount")]
            result = rig.bassctl("status", check=False, timeout=PROMISED_SECONDS)
            assert result.returncode == 1 and named in result.stdout
            assert named in refusal(rig, "stats", mount.path)
            for command in patient + abandoned:
                assert_explains(command, named)
            for command in abandoned:
                command.kill()
        assert [command.wait() for command in patient] == [0, 0, 1, 0, 2]
        mount.flush()
        assert mount.status()["state"] == "ok"


def test_silent_daemons_are_awaited_together(rig):
    mounts = [rig.mount(rig.disk()) for _ in range(4)]
    with stopped(*(mount.pids[0] for mount in mounts)):
        text = rig.bassctl("stats", "--prometheus", timeout=PROMISED_SECONDS).stdout
    assert parse_metrics(text) == {
        (str(mount.path), *sample): value
        for mount in mounts
        for *sample, value in [("bass_healthy", "", 0), ("bass_state", ',state="unresponsive"', 1)]
    }


@pytest.mark.slow
def test_a_mount_that_is_slow_to_start_says_so_and_a_watch_does_not(rig, volume):
    watch = waiting(rig, "stats", rig.mount(rig.disk()).path, "--watch")
    path = rig.directory("mount")
    with volume.network.stalled():
        mounting = waiting(rig, "mount", volume.url, path)
        daemon = wait_for(lambda: status_of(rig, path).get("pids"), "bassd")[0]
        os.kill(daemon, signal.SIGSTOP)
    with stopped(daemon):
        assert_explains(mounting, "bassd is stopped")
    assert mounting.wait() == 0
    rig.bassctl("umount", path)
    wait_for(lambda: watch.output().count("\n") > 12, "the watch to run for a while")
    assert "waiting" not in watch.output()


def configure(rig, path, *lines):
    directory = Path(rig.env["BASS_CONFIG_DIR"])
    directory.mkdir(exist_ok=True)
    return write_config(rig, "/source", path, *lines).rename(directory / f"{path.name}.conf")


def states(rig):
    samples = parse_metrics(rig.bassctl("stats", "--prometheus").stdout)
    return {
        Path(path): (labels.split('"')[1], samples[path, "bass_healthy", ""])
        for path, name, labels in samples
        if name == "bass_state"
    }


def test_a_configured_volume_stays_in_the_metrics_after_its_death(rig):
    mount = rig.mount(rig.disk())
    link = rig.path / "link"
    link.symlink_to(mount.path)
    config = configure(rig, link)
    assert states(rig) == {mount.path: ("ok", 1)}
    kill_all(mount.pids)
    wait_for(lambda: states(rig) == {mount.path: ("dead", 0)}, "the death to show")
    for leftover in Path(rig.env["BASS_RUN_DIR"]).iterdir():
        leftover.unlink()
    assert states(rig) == {mount.path: ("dead", 0)}

    rig.bassctl("umount", "--force", "--config", config)  # as bass@.service does
    assert states(rig) == {mount.path: ("unmounted", 0)}
    assert metrics_of(rig, mount.path)["bass_healthy"] == 0
    assert rig.bassctl("status").stdout == "No BASS mounts.\n"
    config.unlink()
    assert states(rig) == {}
    assert "not a BASS mount" in refusal(rig, "stats", mount.path, "--prometheus")


def test_which_volumes_count_as_configured(rig):
    mistyped, twice = rig.path / "mistyped", rig.path / "twice"
    configure(rig, mistyped, "memroy = 1G")
    configure(rig, twice)
    configure(rig, rig.path / ".hidden")
    retired = configure(rig, rig.path / "retired")
    retired.rename(retired.with_suffix(".conf.off"))
    retired.with_name("dangling.conf").symlink_to("nowhere")
    empty = retired.with_name("empty.conf")
    empty.touch()
    Path(rig.env["BASS_FSTAB"]).write_text(
        f"/source {twice}/ bass _netdev 0 0\n"
        f"/source {rig.path}/my\\040data bass nofail\n"
        f"#/source {rig.path}/comment bass defaults 0 0\n"
        f"/source {rig.path}/by-hand bass _netdev,noauto 0 0\n"
        f"/source {rig.path}/on-demand bass x-systemd.automount 0 0\n"
        f"/dev/sda1 {rig.path}/other ext4 defaults 0 0\n"
    )
    expected = [mistyped, twice, empty, rig.path / "my data"]
    assert states(rig) == dict.fromkeys(expected, ("unmounted", 0))


def test_the_manual_alerts_only_on_metrics_that_exist(rig, volume):
    manual = (CHECKOUT / "docs/monitoring.md").read_text()
    rules = " ".join(re.findall(r"expr: (.*)", manual))
    named = {name.removesuffix("_bucket") for name in re.findall(r"bass_\w+", rules)}
    with rig.mount(volume):
        text = rig.bassctl("stats", "--prometheus").stdout
    assert "bass_healthy" in named and named <= set(re.findall(r"# TYPE (\w+)", text))
