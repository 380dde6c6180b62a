"""How a mount begins and ends: unmounts, signals, kills, and freezing."""

import contextlib
import mmap
import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from tests.lab import BUILD, MIB, Process, run, wait_for
from tests.lab.bass import kill_all
from tests.lab.cold_file import CHANGE, CHANGE_AT, CHANGED, cold_image, held_change
from tests.lab.commands import (
    assert_released,
    refusal,
    refused_mount,
    start_daemon,
    status_of,
    write_config,
)
from tests.lab.contents import snapshot
from tests.lab.host import mounts_under
from tests.lab.processes import wait_for_exit

HOLD = "max-age=1h"
both_modes = pytest.mark.parametrize("overlay", ["overlay=on", "overlay=off"])


def command_line(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_bytes()
    return b""


def blocked_writer(rig, directory):
    """A program that tries to make a directory, once it is waiting in the kernel to do so."""
    writer = rig.spawn("mkdir", directory)
    stack = Path(f"/proc/{writer.pid}/wchan")
    writer.wait_until(
        lambda: any(word in stack.read_text() for word in ("request_wait", "rwsem", "start_write")),
        "the writer to block",
    )
    return writer


def idle_namespace(rig):
    """A mount namespace with a copy of every mount, as any container or `ip netns exec` makes."""
    holder = rig.spawn("unshare", "--mount", "--propagation=private", "sleep", "600")
    holder.wait_until(lambda: command_line(holder.pid).startswith(b"sleep"), "the namespace")
    return holder


@both_modes
@pytest.mark.parametrize("fs", ["ext4", "xfs"])
def test_umount_stores_everything_and_leaves_nothing(rig, fs, overlay):
    image = cold_image(rig, fs)
    mount = rig.mount(rig.volume(image), overlay, HOLD)
    assert mount.result.stdout == ""
    assert mount.feature("mailbox") == "on"
    device = Path("/sys/block") / Path(mount.status()["device"]).name
    attachment = (device / "diskseq").read_text()
    assert (device / "queue/max_sectors_kb").read_text() == "256\n"
    assert (device / "loop/dio").read_text() == "1\n"
    with held_change(mount.path):
        pass
    mount.umount()
    assert all(wait_for_exit(pid, 0) for pid in mount.pids)
    assert_released(rig, mount.path, mount.pids)
    assert (device / "diskseq").read_text() != attachment
    image.fsck()
    assert image.read_file("cold") == CHANGED


@both_modes
def test_flush_stores_writes_and_mapped_pages(rig, overlay):
    image = cold_image(rig)
    mount = rig.mount(rig.volume(image), overlay, HOLD)
    with mount, held_change(mount.path) as descriptor, mmap.mmap(descriptor, MIB) as mapping:
        mapping[:4] = b"mmap"
        mount.flush()
        assert snapshot(rig, image).read_file("cold") == b"mmap" + CHANGED[4:]


@both_modes
def test_a_busy_mount_stays_as_it_is(rig, volume, overlay):
    mount = rig.mount(volume, overlay)
    with (mount.path / "open").open("wb", buffering=0) as file:
        assert "is busy" in refusal(rig, "umount", mount.path)
        file.write(b"still here")
    visitor = rig.spawn("sleep", "600", cwd=mount.path)
    assert "working directory" in refusal(rig, "umount", mount.path)
    visitor.kill()
    elsewhere = rig.directory("bind")
    run("mount", "--bind", mount.path, elsewhere)
    assert f"also mounted at {elsewhere}" in refusal(rig, "umount", mount.path)
    run("umount", elsewhere)
    run("mount", "-t", "tmpfs", "cover", mount.path)
    assert "mounted over it" in refusal(rig, "umount", mount.path)
    run("umount", mount.path)
    assert mount.status()["state"] == "ok"
    mount.umount()
    assert volume.image.read_file("open") == b"still here"


@both_modes
def test_an_idle_copy_in_another_namespace_does_not_hold_up_umount(rig, overlay):
    image = cold_image(rig)
    mount = rig.mount(rig.volume(image), overlay)
    idle_namespace(rig)
    with held_change(mount.path):
        pass
    mount.umount()
    assert_released(rig, mount.path, mount.pids)
    assert "needs_recovery" not in run("dumpe2fs", "-h", image.path).stdout
    image.fsck()
    assert image.read_file("cold") == CHANGED


@both_modes
def test_a_writer_in_another_namespace_is_not_cut_off(rig, overlay):
    image = cold_image(rig)
    mount = rig.mount(rig.volume(image), overlay)
    holder = idle_namespace(rig)
    with held_change(Path(f"/proc/{holder.pid}/root{mount.path}")) as descriptor:
        assert "is busy" in refusal(rig, "umount", mount.path)
        os.fsync(descriptor)
    mount.umount()
    assert image.read_file("cold") == CHANGED


def test_a_mount_that_propagated_unmounts_everywhere(rig, volume):
    shared, peer = rig.directory("shared"), rig.directory("peer")
    run("mount", "--bind", "--make-shared", shared, shared)
    run("mount", "--bind", shared, peer)
    (shared / "data").mkdir()
    with rig.mount(volume, at=shared / "data"):
        assert (peer / "data/lost+found").is_dir()
    assert not mounts_under(peer / "data")


@both_modes
@pytest.mark.parametrize("lazy", [False, True])
def test_the_system_umount_ends_bassd_cleanly(rig, overlay, lazy):
    image = cold_image(rig)
    daemon, path = start_daemon(rig, rig.volume(image).url, overlay)
    pids = status_of(rig, path)["pids"]
    with held_change(path) as descriptor:
        if lazy:
            run("umount", "--lazy", path)
            rig.bassctl("flush", path)
            os.fsync(descriptor)
    if not lazy:
        run("umount", path)
    assert daemon.wait() == 0
    assert_released(rig, path, pids)
    image.fsck()
    assert image.read_file("cold") == CHANGED


@both_modes
@pytest.mark.parametrize("fs", ["ext4", "xfs"])
def test_sigterm_drains_a_busy_mount_and_refuses_later_writes(rig, fs, overlay):
    image = cold_image(rig, fs)
    daemon, path = start_daemon(rig, rig.volume(image).url, overlay, HOLD)
    with held_change(path) as cold, (path / "new").open("wb", buffering=0) as new:
        new.write(b"never synced")
        with mmap.mmap(cold, MIB) as mapping:
            mapping[:4] = b"mmap"
            assert daemon.stop(timeout=60) == 0
        assert not mounts_under(path)
        with pytest.raises(OSError):
            new.write(b"too late")
        with contextlib.suppress(OSError):
            new.close()
    assert image.read_file("cold") == b"mmap" + CHANGED[4:]
    assert image.read_file("new") == b"never synced"
    image.fsck()


def test_systemd_hears_of_readiness_and_of_stopping(rig, volume):
    path = rig.directory("mount")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(rig.path / "notify"))
        manager.settimeout(60)
        command = (BUILD / "bassd", "--config", write_config(rig, volume.url, path))
        env = {**rig.env, "NOTIFY_SOCKET": str(rig.path / "notify")}
        daemon = Process(*command, log=rig.path / "daemon.log", env=env)
        rig.defer(daemon.kill)
        assert b"READY=1" in manager.recv(1000)
        assert (path / "lost+found").is_dir()
        daemon.child.send_signal(signal.SIGINT)
        assert b"STOPPING=1" in manager.recv(1000)
        assert daemon.wait() == 0


def test_mount_keeps_none_of_its_callers_descriptors(rig, volume):
    path = rig.directory("mount")
    reader, writer = os.pipe()
    command = [BUILD / "bassctl", "mount", volume.url, path.name]
    options = {"env": rig.env, "cwd": path.parent, "timeout": 60, "pass_fds": [writer]}
    subprocess.run(command, capture_output=True, check=True, **options)
    os.close(writer)
    os.set_blocking(reader, False)
    assert os.read(reader, 1) == b""
    os.close(reader)
    assert {os.readlink(f"/proc/{pid}/cwd") for pid in status_of(rig, path)["pids"]} == {"/"}
    rig.bassctl("umount", path)


def test_an_interrupted_mount_leaves_nothing(rig, volume):
    path = rig.directory("mount")
    with volume.network.stalled():
        caller = rig.spawn(BUILD / "bassctl", "mount", volume.url, path)
        caller.wait_until(lambda: status_of(rig, path).get("state") == "starting", "bassd")
        pids = status_of(rig, path)["pids"]
        caller.kill()
    assert_released(rig, path, pids)


@both_modes
@pytest.mark.parametrize("victims", [(0,), (1,), (0, 1)], ids=["main", "volume", "both"])
def test_one_death_ends_both_processes_and_force_clears_the_rest(rig, overlay, victims):
    image = cold_image(rig)
    mount = rig.mount(rig.volume(image), overlay)
    with held_change(mount.path) as descriptor:
        os.fsync(descriptor)
    kill_all([mount.pids[victim] for victim in victims])
    assert all(wait_for_exit(pid, 30) for pid in mount.pids)
    assert (mount.status()["state"], mount.status()["pids"]) == ("dead", [])
    assert "--force" in refusal(rig, "umount", mount.path)
    assert "dead" in refusal(rig, "flush", mount.path)
    mount.umount(force=True)
    assert_released(rig, mount.path, mount.pids)
    assert image.read_file("cold") == CHANGED
    assert "nothing to clear" in rig.bassctl("umount", "--force", mount.path).stderr


@both_modes
@pytest.mark.parametrize("fs", ["ext4", "xfs"])
def test_the_next_mount_clears_a_dead_one_whose_files_are_still_open(rig, fs, overlay):
    volume = rig.volume(rig.image(fs))
    dead = rig.mount(volume, overlay)
    old = os.open(dead.path / "file", os.O_CREAT | os.O_RDWR)
    rig.defer(lambda: os.closerange(old, old + 1))
    os.write(old, b"synced")
    os.fsync(old)
    kill_all(dead.pids)
    dead.mounted = False
    with rig.mount(volume, overlay, at=dead.path) as mount:
        assert mounts_under(mount.path) == [mount.path]
        with pytest.raises(OSError):
            os.pwrite(old, b"ghost!", 0)
        assert (mount.path / "file").read_bytes() == b"synced"


@both_modes
def test_writes_fail_once_the_volume_has_died(rig, volume, overlay):
    daemon, path = start_daemon(rig, volume.url, overlay)
    descriptor = os.open(path / "new", os.O_CREAT | os.O_RDWR)
    rig.defer(lambda: os.closerange(descriptor, descriptor + 1))
    os.write(descriptor, b"first")
    os.kill(status_of(rig, path)["pids"][1], signal.SIGKILL)
    assert daemon.wait() == 1
    assert "volume process" in daemon.output()
    with pytest.raises(OSError):
        os.pwrite(descriptor, b"again", 0)


def test_a_dead_overlay_is_cleared_even_without_its_record(rig):
    mount = rig.mount(rig.disk())
    mount.kill()
    for leftover in Path(rig.env["BASS_RUN_DIR"]).iterdir():
        leftover.unlink()
    assert mount.status()["state"] == "dead"
    mount.umount(force=True)
    assert not mounts_under(mount.path)


def test_force_with_a_config_clears_only_a_dead_mount(rig, volume):
    mount = rig.mount(volume)
    config = write_config(rig, volume.url, mount.path)
    rig.bassctl("umount", "--force", "--config", config)
    assert mount.status()["state"] == "ok"
    mount.kill()
    rig.bassctl("umount", "--force", "--config", config)
    assert_released(rig, mount.path, mount.pids)


def test_force_flushes_a_live_busy_mount(rig):
    image = cold_image(rig)
    mount = rig.mount(rig.volume(image), HOLD)
    with held_change(mount.path):
        mount.umount(force=True)
        assert_released(rig, mount.path, mount.pids)
    assert image.read_file("cold") == CHANGED


@pytest.mark.slow
def test_force_ends_a_mount_that_waits_for_a_lost_target_and_admits_the_loss(rig):
    volume = rig.volume(cold_image(rig))
    mount = rig.mount(volume, "timeout=infinity", HOLD)
    with held_change(mount.path):
        volume.target.kill()
        assert "is lost" in refusal(rig, "umount", "--force", mount.path)
    assert_released(rig, mount.path, mount.pids)


def test_umount_keeps_what_it_cannot_store_yet(rig):
    volume = rig.volume(cold_image(rig))
    mount = rig.mount(volume, "timeout=0.3", HOLD)
    with held_change(mount.path):
        volume.target.kill()
    assert "stays in place" in refusal(rig, "umount", mount.path)
    assert mount.status()["state"] == "degraded"
    assert "durable" in refusal(rig, "umount", "--force", mount.path)
    assert_released(rig, mount.path, mount.pids)


def test_a_second_mount_is_refused_and_harms_nothing(rig, volume):
    with rig.mount(volume) as mount:
        assert "already in use" in refused_mount(rig, volume.url)
        assert "already in use" in refused_mount(rig, volume.url, "ro")
        assert "already in use" in refusal(rig, "attach", volume.url)
        assert "already mounted" in refusal(rig, "mount", rig.disk(), mount.path)
        assert mount.status()["state"] == "ok"


@pytest.mark.parametrize("kind", ["overlay=on", "overlay=off", "directory"])
def test_a_snapshot_of_a_frozen_mount_is_clean_and_has_the_held_bytes(rig, kind):
    image = cold_image(rig)
    source, options = (rig.disk(image), []) if kind == "directory" else (rig.volume(image), [kind])
    with rig.mount(source, HOLD, *options) as mount:
        with held_change(mount.path):
            assert "not frozen" in refusal(rig, "thaw", mount.path)
            rig.bassctl("freeze", mount.path)
            writer = blocked_writer(rig, mount.path / "later")
            copy = snapshot(rig, image)
            assert rig.bassctl("status", mount.path).stdout.startswith(f"{mount.path}: frozen")
            assert "already frozen" in refusal(rig, "freeze", mount.path)
            assert "thaw" in refusal(rig, "umount", mount.path)
            mount.flush()
            assert writer.running()
            rig.bassctl("thaw", mount.path)
        assert writer.wait() == 0
    assert "needs_recovery" not in run("dumpe2fs", "-h", copy.path).stdout
    copy.fsck()
    assert copy.read_file("cold")[CHANGE_AT:].startswith(CHANGE)


@pytest.mark.parametrize("end", ["sigterm", "kill bassd", "kill all"])
def test_a_directory_never_stays_frozen(rig, end):
    disk = rig.disk()
    rig.defer(lambda: run("fsfreeze", "--unfreeze", disk, check=False))
    (disk / "source").mkdir()
    mount = rig.mount(disk / "source", at=disk / "source")
    rig.bassctl("freeze", mount.path)
    inside, beside = (blocked_writer(rig, place / "new") for place in (mount.path, disk))
    if end == "kill all":
        freezers = [pid for pid in rig.bassctl.daemons() if b"--freezer" in command_line(pid)]
        assert len(freezers) == 1
        kill_all(freezers + mount.pids)
        wait_for(lambda: mount.status()["state"] == "dead", "the death to show")
        mount.umount(force=True)
    else:
        os.kill(mount.pids[0], signal.SIGTERM if end == "sigterm" else signal.SIGKILL)
    assert beside.wait() == 0
    inside.wait()
    assert wait_for_exit(mount.pids[0], 30)


@pytest.mark.parametrize("victim", [0, 1], ids=["main", "volume"])
def test_a_frozen_lun_can_be_mounted_again_after_a_kill(rig, volume, victim):
    dead = rig.mount(volume)
    rig.bassctl("freeze", dead.path)
    writer = blocked_writer(rig, dead.path / "blocked")
    kill_all([dead.pids[victim]])
    assert all(wait_for_exit(pid, 30) for pid in dead.pids)
    writer.wait()
    dead.mounted = False
    with rig.mount(volume, at=dead.path) as mount:
        (mount.path / "after").mkdir()


def test_the_file_system_of_the_control_socket_is_not_frozen(rig):
    disk = rig.disk()
    rig.defer(lambda: run("fsfreeze", "--unfreeze", disk, check=False))
    rig.env["BASS_RUN_DIR"] = str(disk / "run")
    (disk / "source").mkdir()
    with rig.mount(disk / "source") as mount:
        assert "must not be frozen" in refusal(rig, "freeze", mount.path)
