"""Idmapped mounts, with which container runtimes give a volume to a user namespace."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.lab import BUILD, MIB, run, system
from tests.lab.cold_file import CHANGED, cold_image, held_change
from tests.lab.files import opened

SHIFT = 100_000  # the host's number for a container's root


@pytest.fixture
def mount(rig):
    volume = rig.volume(cold_image(rig))
    if system.KERNEL < (6, 12):
        pytest.skip("FUSE allows idmapped mounts from Linux 6.12")
    mount = rig.mount(volume, "idmap")
    mount.image = volume.image
    return mount


@pytest.fixture
def shifted(rig, mount):
    """The mount as a container is given it."""
    command = ("unshare", "--user", "sh", "-c", "echo; read line")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        for name in ("uid_map", "gid_map"):
            Path(f"/proc/{holder.pid}/{name}").write_text(f"0 {SHIFT} 65536")
        with opened(Path(f"/proc/{holder.pid}/ns/user"), os.O_RDONLY) as namespace:
            system.mount_idmapped(mount.path, path := rig.directory("shifted"), namespace)
    yield path
    run("umount", path, check=False)


def run_as(user, script, directory, **options):
    who = (f"--reuid={user}", f"--regid={user}", "--clear-groups")
    return run("setpriv", *who, "sh", "-ec", script, cwd=directory, **options)


def test_owners_are_shifted_above_and_stored_as_the_container_sees_them(mount, shifted):
    assert (shifted / "cold").stat().st_uid == SHIFT
    run_as(SHIFT, "mkdir -m 777 shared; ln cold link; mv link moved; chmod 600 cold", shifted)
    run_as(SHIFT + 7, "echo seven >shared/file; ! cat cold", shifted)
    with held_change(shifted):
        assert mount.stats()["held_bytes"] > 0
    run("umount", shifted)
    mount.umount()
    with mount.image.mounted() as root:
        assert [(root / name).stat().st_uid for name in ("shared", "shared/file")] == [0, 7]
        assert (root / "moved").read_bytes() == CHANGED


def test_only_the_hosts_root_writes_into_the_reserve(mount, shifted):
    result = run_as(SHIFT, "dd if=/dev/zero of=filler bs=1M", shifted, check=False)
    assert "No space left" in result.stderr
    for attempt in ("fallocate -l 2M more", "dd if=/dev/zero of=most bs=1M count=2"):
        assert "No space left" in run_as(SHIFT, attempt, shifted, check=False).stderr
    usage = os.statvfs(mount.path)
    assert (usage.f_bfree - usage.f_bavail) * usage.f_frsize > 8 * MIB
    (mount.path / "roots").write_bytes(bytes(2 * MIB))


def test_set_id_bits_and_trusted_names_follow_the_real_caller(mount, shifted):
    os.setxattr(mount.path / "cold", "trusted.mark", b"1")
    (mount.path / "cold").chmod(0o6777)
    assert "trusted" not in run_as(SHIFT, "getfattr -m - cold", shifted).stdout
    assert "trusted.mark" in os.listxattr(shifted / "cold")
    run_as(SHIFT + 7, "echo more >>cold", shifted)
    assert (mount.path / "cold").stat().st_mode & 0o7777 == 0o777


def test_another_namespaces_proc_is_not_believed(rig):
    """There, a user's process could have the number of a thread of root's."""
    command = (BUILD / "bassctl", "mount", rig.disk(), rig.directory(), "-o", "idmap")
    # That /proc misleads the leak checker too.
    env = {**rig.env, "LSAN_OPTIONS": "detect_leaks=0"}
    result = run("unshare", "--pid", "--fork", *command, env=env, check=False)
    assert result.returncode == 1 and "own PID namespace" in result.stderr
