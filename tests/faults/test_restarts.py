"""Rule 14: if a restart goes wrong, the old bassd carries on, or nothing synced is lost."""

import os
import signal
from pathlib import Path

import pytest

from tests.lab import MIB, LabError, wait_for
from tests.lab.absorbing import KEEP
from tests.lab.background import PATIENCE, background, still_waits
from tests.lab.cold_file import CHANGED, cold_image, held_change
from tests.lab.commands import assert_in_use, refusal
from tests.lab.contents import noise
from tests.lab.files import opened, write_synced
from tests.lab.host import mounts_under
from tests.lab.installation import STEPS, Installation
from tests.lab.load import Load
from tests.lab.processes import wait_for_exit
from tests.lab.store import StorageHost
from tests.lab.system import PAGE, Mapping
from tests.lab.workload import OPTIONS, Workload

AFTER_RETIRING = ("commit", "serving")


def volume_of(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    (volume,) = (c for c in children if Path(f"/proc/{c}/comm").read_text() == "bassd-volume\n")
    return int(volume)


def assert_carries_on(rig, mount, volume, file):
    os.fsync(file)
    assert mount.status()["pids"] == mount.pids
    wait_for(lambda: sorted(rig.bassctl.daemons()) == sorted(mount.pids), "the new ones to end")
    assert_in_use(rig, volume.url)


def test_a_new_program_that_is_missing_or_broken(rig):
    installation, volume = Installation(rig), rig.volume(cold_image(rig))
    mount = rig.mount(volume, KEEP, build=installation.path)
    with held_change(mount.path) as file:
        installation.bassd.unlink()
        assert "No such file" in refusal(rig, "restart", mount.path)
        for script, words in [("exit 3", "status 3"), ("kill -SEGV $$", "Segmentation fault")]:
            installation.install_script(script)
            line = refusal(rig, "restart", mount.path)
            assert "carries on as it was" in line and words in line
        assert_carries_on(rig, mount, volume, file)
        installation.install()
        mount.restart()
    mount.umount()
    assert volume.image.read_file("cold") == CHANGED


@pytest.mark.parametrize("step", ["offer", "ready"])
def test_a_new_program_that_hangs(rig, step):
    """Early on, programs do not even pause. Later, it has taken the reservation."""
    installation, volume = Installation(rig), rig.volume(cold_image(rig))
    mount = rig.mount(volume, KEEP, build=installation.path)
    installation.hold_at(step)
    with held_change(mount.path) as file:
        restart = background(refusal, rig, "restart", mount.path)
        installation.wait_until_held()
        write = background(write_synced, mount, "new", b"written meanwhile")
        if step == "offer":
            write.result(PATIENCE)
            assert not restart.done()
        else:
            assert still_waits(write)
        assert "hangs" in restart.result(PATIENCE)
        write.result(PATIENCE)
        assert_carries_on(rig, mount, volume, file)
    mount.umount()
    assert volume.image.read_file("new") == b"written meanwhile"


def test_one_that_hangs_after_it_has_the_mount_can_be_ended(rig):
    installation, volume = Installation(rig), rig.volume(cold_image(rig))
    mount = rig.mount(volume, KEEP, build=installation.path)
    installation.hold_at("commit")
    with held_change(mount.path):
        restart = background(refusal, rig, "restart", mount.path)
        new = installation.wait_until_held()
        assert mount.status()["pids"][0] == new
        assert "stuck" in refusal(rig, "umount", "--force", mount.path)
    assert "last step" in restart.result(PATIENCE)
    assert not mounts_under(mount.path)
    assert volume.image.read_file("cold") == CHANGED


def test_an_interrupted_command_restarts_nothing(rig):
    installation, volume = Installation(rig), rig.volume(cold_image(rig))
    mount = rig.mount(volume, KEEP, build=installation.path)
    installation.hold_at("prepared")
    with held_change(mount.path) as file:
        command = rig.spawn(installation.path / "bassctl", "restart", mount.path)
        installation.wait_until_held()
        command.kill()
        wait_for(lambda: "was interrupted" in rig.logs(), "bassd to notice")
        assert_carries_on(rig, mount, volume, file)


def test_a_request_that_the_target_holds_up_refuses_the_restart(rig):
    host = StorageHost(rig, cold_image(rig), mailbox=False)
    mount = rig.mount(host.volume, "overlay=off")
    host.store.hold("write", b"held-up")
    write = background(write_synced, mount, "new", b"held-up" * 100)
    host.store.wait_until_caught()
    assert "could not finish" in refusal(rig, "restart", mount.path)
    host.store.release()
    write.result(PATIENCE)
    mount.restart()


def test_all_is_durable_before_the_old_volume_goes(rig):
    """Its queue goes with it, so nobody could replay that after a power cut."""
    host = StorageHost(rig, cold_image(rig))
    mount = rig.mount(host.volume, KEEP)
    with held_change(mount.path) as file:
        mount.restart()
        host.power_off()
        host.power_on()
        os.fsync(file)
    mount.umount()
    assert host.image.read_file("cold") == CHANGED


def test_an_older_copy_of_the_lun_is_not_taken_over(rig):
    volume = rig.volume(cold_image(rig), mailbox=False)
    mount = rig.mount(volume, "no_prefetch_block_bitmaps")
    older = volume.image.copy(rig.directory() / "older.img")
    write_synced(mount, "new", noise(MIB))
    mount.flush()
    before = older.path.read_bytes()
    volume.target.kill()
    volume.target.luns.clear()
    volume.target.start()
    volume.target.add_lun(1, older.path)
    assert "older copy" in refusal(rig, "restart", mount.path)
    mount.kill()
    assert older.path.read_bytes() == before


def test_a_request_that_needs_others_does_not_keep_a_restart_waiting(rig):
    """To find a hole, the overlay has the kernel send it the stores to mappings."""
    mount = rig.mount(rig.volume(cold_image(rig)), "absorb=always")
    with opened(mount.path / "cold") as file, Mapping(file, MIB) as mapping:
        restarts = background(lambda: [mount.restart() for _ in range(8)])
        while not restarts.done():
            mapping.store(5 * PAGE, b"stored")
            assert os.lseek(file, 0, os.SEEK_HOLE) == MIB
        restarts.result()


@pytest.mark.parametrize(
    ("step", "victim"),
    [
        (step, victim)
        for step in STEPS
        for victim in ("old bassd", "old volume", "new bassd", "new volume")
        if (step, victim)
        not in [("offer", "new volume"), ("commit", "old volume"), ("serving", "old volume")]
    ],
)
def test_a_kill_at_each_step(rig, step, victim):
    installation, image = Installation(rig), rig.image(size=128 * MIB)
    workload = Workload(image, seed=STEPS.index(step))
    workload.prefers_flush = False
    volume = rig.volume(image)
    mount = rig.mount(volume, *OPTIONS, build=installation.path)
    load = Load(workload, mount)
    load.advance(10)
    installation.hold_at(step)
    restart = background(lambda: rig.bassctl("restart", mount.path, check=False))
    new = installation.wait_until_held()
    pid = {"old bassd": mount.pids[0], "old volume": mount.pids[1], "new bassd": new}.get(victim)
    os.kill(pid := pid or volume_of(new), signal.SIGKILL)
    old_carries_on = victim.startswith("new") and step not in AFTER_RETIRING
    if old_carries_on:
        assert wait_for_exit(pid, PATIENCE)
    installation.release()
    result = restart.result(PATIENCE)

    new_goes_on = victim == "old bassd" and step in AFTER_RETIRING
    if old_carries_on or new_goes_on:
        assert result.returncode == 1 and ("carries on" in result.stderr) == old_carries_on
        load.advance(10)
        load.finish()
        mount.umount()
    else:
        assert isinstance(load.outcome.exception(PATIENCE), OSError | LabError)
        rig.bassctl("umount", "--force", mount.path)
        mount.mounted = False
        workload.verify(image.copy(rig.directory() / "crashed.img"))
        rig.mount(volume, at=mount.path).umount()
    wait_for(lambda: not rig.bassctl.daemons(), "all processes to end")
    workload.verify()
