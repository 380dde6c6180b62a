"""A host gets the new programs while an old agent runs, or after one was killed."""

import json
import shutil
from pathlib import Path

import pytest

from tests.lab import Rig
from tests.lab.cold_file import CHANGED, cold_image, held_change
from tests.lab.commands import assert_in_use, assert_released, refusal
from tests.lab.contents import small_image
from tests.lab.installation import Installation
from tests.lab.scribble import ORIGINAL, expected, scribble
from tests.lab.versions import NEW, RELEASES


def scribbled_mount(rig, version, fs="ext4"):
    image = small_image(rig, fs)
    image.write_files({"f": ORIGINAL})
    volume = rig.volume(image)
    mount = version.mount(rig, volume)
    assert mount.feature("reservation") == "on"
    scribble(mount.path / "f", seed=1)
    return volume, mount


def assert_holds(image, *seeds):
    image.fsck()
    assert image.read_file("f") == expected(*seeds)


@pytest.mark.parametrize("fs", ["ext4", "xfs"])
@pytest.mark.parametrize("stale_mount", ["left", "cleared", "gone in a reboot"])
def test_a_mount_after_an_old_agent_was_killed(rig, old, fs, stale_mount):
    volume, dead = scribbled_mount(rig, old, fs)
    dead.kill()
    dead.mounted = False
    # The reservation is still there, so that only the old agent's state can let a mount in.
    with Rig() as other_host:
        assert_in_use(other_host, volume.url, "rw")
    if stale_mount == "cleared":
        rig.bassctl("umount", "--force", dead.path)
    if stale_mount == "gone in a reboot":
        dead.umount(force=True)
        shutil.rmtree(rig.env["BASS_RUN_DIR"])

    with NEW.mount(rig, volume, at=dead.path) as mount:
        assert (mount.path / "f").read_bytes() == expected(1)
        scribble(mount.path / "f", seed=2)
        assert mount.status()["state"] == "ok"
    assert_released(rig, mount.path, mount.pids)
    assert_holds(volume.image, 1, 2)


def test_the_other_release_mounts_what_one_has_unmounted(rig, pair):
    volume, mount = scribbled_mount(rig, pair[0])
    mount.umount()
    with pair[1].mount(rig, volume, at=mount.path) as mount:
        scribble(mount.path / "f", seed=2)
    assert_holds(volume.image, 1, 2)


def test_a_lun_that_the_other_release_has_mounted_is_refused(rig, pair):
    volume, mount = scribbled_mount(rig, pair[0])
    for option in ("rw", "ro", "takeover"):
        assert_in_use(rig, volume.url, option, build=pair[1].build)
    assert_in_use(rig, volume.target.url(), "rw", build=pair[1].build)
    # The first release knows a LUN on its own host only by the URL.
    if pair[1] is NEW:
        assert_in_use(rig, volume.target.url(), "takeover")
    assert pair[1].bassctl(rig)("attach", volume.url, check=False).returncode == 1

    scribble(mount.path / "f", seed=2)
    assert mount.status()["state"] == "ok"
    mount.umount()
    assert_holds(volume.image, 1, 2)


@pytest.mark.parametrize("options", [(), ("overlay=off",)], ids=["overlay", "overlay=off"])
def test_the_new_bassctl_runs_an_old_mount(rig, old, options):
    image = cold_image(rig)
    volume = rig.volume(image)
    mount = old.mount(rig, volume, "max-age=3600", *options)
    with held_change(mount.path):
        (status,) = json.loads(rig.bassctl("status", "--json").stdout)["mounts"]
        assert (status["state"], status["source"]) == ("ok", volume.url)
        assert status["pids"] == mount.pids
        assert f"{mount.path}: ok" in rig.bassctl("status", mount.path).stdout
        assert rig.bassctl("stats", mount.path, "--files").stdout
        metrics = rig.bassctl("stats", "--prometheus").stdout
        assert f'bass_healthy{{mountpoint="{mount.path}"}} 1' in metrics
        assert f'bass_sent_bytes_total{{mountpoint="{mount.path}"}}' in metrics
        rig.bassctl("freeze", mount.path)
        assert mount.status()["state"] == "frozen"
        rig.bassctl("thaw", mount.path)
        rig.bassctl("flush", mount.path)

    rig.bassctl("umount", mount.path)
    assert_released(rig, mount.path, mount.pids)
    image.fsck()
    assert image.read_file("cold") == CHANGED


def test_the_new_bassctl_unmounts_an_old_directory_mount(rig, old):
    disk = rig.disk(cold_image(rig))
    mount = old.mount(rig, disk, "max-age=3600")
    with held_change(mount.path):
        assert json.loads(rig.bassctl("stats", mount.path, "--json").stdout)["held_bytes"] > 0
    rig.bassctl("umount", mount.path)
    assert_released(rig, mount.path, mount.pids)
    assert (disk / "cold").read_bytes() == CHANGED


def test_the_new_bassctl_detaches_an_old_device(rig, old):
    volume = rig.volume(rig.image(None))
    device = Path(old.bassctl(rig)("attach", volume.url).stdout.strip())
    device.write_bytes(ORIGINAL)
    rig.bassctl("detach", device)
    with volume.image.path.open("rb") as stored:
        assert stored.read(len(ORIGINAL)) == ORIGINAL


def test_an_agent_from_before_the_cache_is_named_as_the_cause(rig, old):
    with old.mount(rig, rig.volume()) as mount:
        if (old.tree / "cli/cache.c").exists():
            rig.bassctl("cache", "keep", mount.path)
        else:
            assert "mount it again" in refusal(rig, "cache", "keep", mount.path)


def test_a_mount_from_before_restarts_says_so_and_is_left_alone(rig):
    volume, mount = scribbled_mount(rig, RELEASES[0])
    for command in (("restart", mount.path), ("set", mount.path, "memory=64M")):
        assert "too old to hand over" in refusal(rig, *command)
    assert mount.status()["pids"] == mount.pids
    scribble(mount.path / "f", seed=2)
    mount.umount()
    assert_holds(volume.image, 1, 2)


def test_a_downgrade_to_before_restarts_leaves_the_mount_with_its_bassd(rig):
    installation = Installation(rig)
    mount = rig.mount(rig.volume(), build=installation.path)
    installation.install(RELEASES[0].build / "bassd")
    assert "cannot take a mount over" in refusal(rig, "restart", mount.path)
    assert mount.status()["pids"] == mount.pids
