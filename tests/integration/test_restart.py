"""What a program has open, mapped, locked or half read is the same after `bassctl restart`."""

import contextlib
import fcntl
import os
import signal

import pytest

from tests.lab import MIB, run, wait_for
from tests.lab.absorbing import KEEP, checked_file, open_files
from tests.lab.background import PATIENCE, background
from tests.lab.cold_file import CHANGE, CHANGE_AT, CHANGED, COLD, cold_image, held_change
from tests.lab.commands import (
    assert_in_use,
    assert_released,
    refusal,
    start_daemon,
    status_of,
    write_config,
)
from tests.lab.contents import noise
from tests.lab.files import opened, store, write_synced
from tests.lab.installation import Installation
from tests.lab.scope import DIRECTORIES, assert_changed, held_in_both, layout, scoped, types_under
from tests.lab.stack import BOTH_MODES, OLD_KERNEL, Setup, Stack
from tests.lab.system import PAGE, Child, Mapping, outcome, read_entries, statx_attributes
from tests.lab.versions import program_of

CONTENT = noise(MIB)


def is_locked(path):
    def try_both():
        with opened(path) as other:
            flock = outcome(fcntl.flock, other, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return flock, outcome(fcntl.lockf, other, fcntl.LOCK_EX | fcntl.LOCK_NB, 10, 5)

    return Child(try_both).result() == ("EAGAIN", "EAGAIN")


def names_from(descriptor, size=4000):
    while entries := read_entries(descriptor, size):
        yield from (name for name, _ in entries)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setup", "options"),
    [
        *((setup, ()) for setup in (*BOTH_MODES, OLD_KERNEL)),
        (Setup("xfs", "stock"), ("overlay=off",)),
    ],
    ids=str,
)
def test_programs_keep_all_that_they_have(rig, setup, options):
    stack = Stack(rig, setup, *options)
    listed = [f"name-{number}" for number in range(400)]
    files = dict.fromkeys(("written", "unlinked", "mapped", "locked"), CONTENT)
    stack.image.write_files(files | {f"many/{name}": b"" for name in listed})
    with stack, contextlib.ExitStack() as still_open:
        root, keep = stack.root, still_open.enter_context
        written = keep(checked_file(root / "written", CONTENT))
        unlinked = keep(checked_file(root / "unlinked", CONTENT))
        (root / "unlinked").unlink()
        with opened(root / "mapped") as descriptor:
            mapping = keep(Mapping(descriptor, MIB))
        locked = keep(opened(root / "locked"))
        fcntl.flock(locked, fcntl.LOCK_EX)
        fcntl.lockf(locked, fcntl.LOCK_EX, 10)
        listing = keep(opened(root / "many", os.O_RDONLY))
        names = [name for name, _ in read_entries(listing, 1000)]
        (root / "gone").mkdir()
        gone = keep(opened(root / "gone", os.O_RDONLY))
        (root / "gone").rmdir()
        only_named = keep(opened(store(root / "only named", b"kept"), os.O_PATH))
        (root / "only named").unlink()

        for turn in range(2):
            for file in (written, unlinked):
                file.scatter(range(turn, 40, 2))
            mapping.store(turn * PAGE + 7, b"stored")
            modes, times = stack.modes(), os.fstat(written.descriptor)
            stack.bass.restart()

            assert stack.modes() == modes
            statx_attributes(root / "written")
            after = os.fstat(written.descriptor)
            assert (after.st_mtime_ns, after.st_ctime_ns) == (times.st_mtime_ns, times.st_ctime_ns)
            written.check()
            unlinked.check()
            assert mapping.load(turn * PAGE + 7, 6) == b"stored"
            assert mapping.load(MIB - 10, 10) == CONTENT[-10:]
            assert is_locked(root / "locked")
            names += [name for name, _ in read_entries(listing, 6000)]
            os.fsync(gone)
            with open(f"/proc/self/fd/{only_named}", "rb") as file:
                assert file.read() == b"kept"
            # In passthrough, only the backing file of the earlier open will do for this one.
            assert (root / "written").read_bytes() == written.content

        assert sorted([*names, *names_from(listing)]) == sorted([".", "..", *listed])
        with stack.absorbing():
            written.scatter(range(100, 110))
        still_open.close()
        wait_for(lambda: not stack.modes(), "the closes")
        stats = stack.bass.stats()
        assert (stats["absorbing_files"], stats["passthrough_files"]) == (0, 0)
        with stack.without_bass() as stored:
            assert (stored / "written").read_bytes() == written.content
            assert (stored / "mapped").read_bytes()[PAGE + 7 :].startswith(b"stored")
            assert sorted(os.listdir(stored))[-3:] == ["many", "mapped", "written"]


def test_the_installed_program_takes_over_with_the_fast_paths_and_the_counters(rig):
    installation, volume = Installation(rig), rig.volume(cold_image(rig))
    mount = rig.mount(volume, "absorb=always", "data=ordered", build=installation.path)
    write_synced(mount, "cold", b"first", 5000)
    rig.bassctl("cache", "keep", mount.path / "cold")
    status, stats = mount.status(), mount.stats()
    installation.install()
    assert program_of(mount.pids[0]) != installation.bassd

    assert "programs paused for" in mount.restart().stderr
    assert {program_of(pid) for pid in mount.pids} == {installation.bassd}
    assert_in_use(rig, volume.url)
    for number in range(3):
        write_synced(mount, "log", noise(100, number + 1), 100 * number)
    now = mount.stats()
    assert now["kept_bytes"] == stats["kept_bytes"] > 0
    assert now["absorbed_writes"] == stats["absorbed_writes"] + 3
    assert now["batches"] > stats["batches"]
    assert (now["barriers"] > stats["barriers"]) == (mount.feature("barriers") == "on")
    for name in ("features", "options", "warnings", "device"):
        assert mount.status()[name] == status[name]

    mount.umount()
    assert_released(rig, mount.path, mount.pids)
    rig.mount(volume, "initiator-name=iqn.2016-10.example:other").umount()
    assert volume.image.read_file("cold")[5000:5005] == b"first"


def test_overlaid_directories_go_on_and_can_still_be_unmounted(rig):
    volume, mount = scoped(rig)
    with held_in_both(mount):
        mount.restart()
        assert types_under(mount.path) == layout("ext4")
        assert {file["mode"] for file in open_files(rig, mount).values()} == {"absorbing"}
    for directory in DIRECTORIES:
        run("umount", mount.path / directory)
    mount.wait_for_feature("overlay", "off")
    mount.restart()
    assert mount.feature("overlay") == "off"
    mount.umount()
    assert_changed(volume.image)


@pytest.mark.parametrize("options", ["", "device=named"])
def test_an_attached_device_goes_on(rig, volume, options):
    device = rig.bassctl("attach", volume.url, "-o", options).stdout.strip()
    with opened(device) as disk:
        os.pwrite(disk, b"before", 200 * MIB)
        rig.bassctl("restart", device)
        os.pwrite(disk, b"after", 200 * MIB + 6)
    rig.bassctl("detach", device)
    with opened(volume.image.path) as image:
        assert os.pread(image, 11, 200 * MIB) == b"beforeafter"


def test_a_mount_that_was_made_read_only_can_be_made_writable_afterwards(rig, volume):
    mount = rig.mount(volume)
    rig.bassctl("mount", mount.path, "-o", "remount,ro")
    mount.restart()
    assert mount.status()["read_only"]
    rig.bassctl("mount", mount.path, "-o", "remount,rw")
    write_synced(mount, "new", b"written")


def test_umount_8_still_waits_until_all_is_durable(rig):
    volume = rig.volume(cold_image(rig))
    mount = rig.mount(volume, KEEP)
    mount.restart()
    with held_change(mount.path):
        pass
    run("umount", mount.path)
    volume.image.fsck()
    assert volume.image.read_file("cold") == CHANGED


def test_a_frozen_mount_is_left_alone(rig, volume):
    mount = rig.mount(volume)
    rig.bassctl("freeze", mount.path)
    assert "is frozen" in refusal(rig, "restart", mount.path)
    rig.bassctl("thaw", mount.path)

    rig.bassctl("freeze", mount.path, "--timeout", "1")
    wait_for(lambda: mount.stats()["freeze_timeouts"], "the freeze to expire")
    mount.restart()
    assert "cannot be trusted" in refusal(rig, "thaw", mount.path)


def test_commands_that_come_meanwhile_are_answered(rig):
    installation, volume = Installation(rig), rig.volume(cold_image(rig))
    mount = rig.mount(volume, "log-level=debug", build=installation.path)
    installation.hold_at("prepared")
    restart = background(rig.bassctl, "restart", mount.path)
    installation.wait_until_held()
    flush = background(mount.flush)
    wait_for(lambda: "control: request flush" in rig.logs(), "the request")
    assert mount.status()["state"] == "ok"
    installation.release()
    restart.result(PATIENCE)
    flush.result(PATIENCE)


@pytest.mark.slow
def test_whoever_runs_bassd_in_the_foreground_keeps_a_process_to_watch_and_to_stop(rig):
    volume = rig.volume(cold_image(rig))
    daemon, path = start_daemon(rig, volume.url, KEEP)
    for _ in range(2):
        rig.bassctl("restart", path)
    pids = status_of(rig, path)["pids"]
    with held_change(path) as file:
        assert os.pread(file, 200, CHANGE_AT) == CHANGE + COLD[CHANGE_AT + len(CHANGE) :][:130]
    assert daemon.running() and daemon.child.pid not in pids
    daemon.child.terminate()
    assert daemon.wait() == 0
    assert_released(rig, path, pids)
    assert volume.image.read_file("cold") == CHANGED


@pytest.mark.slow
def test_that_process_fails_when_its_successor_dies(rig, volume):
    daemon, path = start_daemon(rig, volume.url)
    rig.bassctl("restart", path)
    rig.bassctl("restart", path)
    os.kill(status_of(rig, path)["pids"][0], signal.SIGKILL)
    assert daemon.wait() == 1


def test_a_signal_that_meets_a_restart_still_unmounts(rig):
    installation, volume, path = Installation(rig), rig.volume(cold_image(rig)), rig.directory()
    daemon = rig.spawn(installation.bassd, "--config", write_config(rig, volume.url, path, KEEP))
    daemon.wait_until(lambda: status_of(rig, path).get("state") == "ok", "the mount")
    installation.hold_at("prepared")
    with held_change(path):
        restart = background(lambda: rig.bassctl("restart", path, check=False))
        installation.wait_until_held()
        daemon.child.terminate()
        installation.release()
        assert daemon.wait() == 0
    restart.result(PATIENCE)
    assert volume.image.read_file("cold") == CHANGED
