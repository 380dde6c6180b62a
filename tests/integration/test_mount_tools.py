"""mount(8), umount(8), findmnt and fstab, as operators use them on any file system."""

import errno
import os
import signal
import time
from pathlib import Path

import pytest

from tests.lab import BUILD, MIB, run, wait_for
from tests.lab.background import GRACE, PATIENCE, background, still_waits
from tests.lab.cold_file import CHANGED, cold_image, held_change
from tests.lab.commands import refusal, refused_mount, status_of, write_config
from tests.lab.contents import marked, small_image, snapshot
from tests.lab.files import write_synced
from tests.lab.host import mounts_under
from tests.lab.image import needs_recovery
from tests.lab.mount_helper import mount_with_helper
from tests.lab.processes import wait_for_exit
from tests.lab.store import StorageHost
from tests.lab.system import libc

with_and_without_overlay = pytest.mark.parametrize("overlay", ["overlay=on", "overlay=off"])


@pytest.fixture
def mount8(rig):
    return mount_with_helper(rig)


@pytest.mark.slow
@with_and_without_overlay
@pytest.mark.parametrize("fs", ["ext4", "xfs"])
def test_umount_returns_when_the_journal_is_closed_at_the_target(rig, fs, overlay):
    host = StorageHost(rig, cold_image(rig, fs))
    host.volume.network.shape(20_000)
    mount = rig.mount(host.volume, overlay)
    with held_change(mount.path):
        pass
    run("umount", mount.path)
    host.power_off()
    assert not needs_recovery(host.image)
    assert host.image.read_file("cold") == CHANGED


def test_after_umount_the_lun_and_a_directorys_disk_are_free(rig, volume):
    volume.network.shape(20_000)
    mount = rig.mount(volume)
    run("umount", mount.path)
    assert os.listdir(rig.env["BASS_RUN_DIR"]) == []
    assert "the LUN is free" in rig.bassctl("check", volume.target.url()).stdout
    with volume.image.mounted() as disk:
        run("umount", rig.mount(disk).path)


def test_the_last_close_after_a_lazy_umount_ends_the_mount(rig):
    volume = rig.volume(cold_image(rig))
    mount = rig.mount(volume)
    with held_change(mount.path):
        run("umount", "--lazy", mount.path)
        mount.flush()
    assert not needs_recovery(volume.image)
    assert volume.image.read_file("cold") == CHANGED


def test_umount_returns_while_readahead_keeps_a_closed_file_open(rig):
    volume = rig.volume()
    volume.image.write_files({"cold": marked(b"cold", 16 * MIB)})
    mount = rig.mount(volume)
    with (mount.path / "cold").open("r+b", buffering=0) as file:
        mount.flush()
        volume.network.shape(100_000)
        os.posix_fadvise(file.fileno(), 0, 16 * MIB, os.POSIX_FADV_WILLNEED)
    assert background(libc.umount2, bytes(mount.path), 0).result(PATIENCE) == 0
    assert not needs_recovery(volume.image)


def test_umount_waits_for_a_target_that_is_away(rig, volume):
    mount = rig.mount(volume)
    write_synced(mount, "file", marked(b"file"))
    mount.flush()
    with volume.network.stalled():
        unmounting = background(run, "umount", mount.path)
        assert still_waits(unmounting)
        wait_for(lambda: status_of(rig, mount.path)["state"] == "stopping", "the status")
    unmounting.result(PATIENCE)
    assert not needs_recovery(volume.image)


@pytest.mark.slow
def test_a_bassd_that_is_killed_in_its_own_unmount_ends(rig):
    volume = rig.volume(cold_image(rig))

    def mount_that_is_stuck_in_its_unmount():
        """Between its flush and its umount(2), bassd gives an open file a second to close."""
        mount = rig.mount(volume, "max-age=600")
        with held_change(mount.path) as descriptor:
            unmounting = background(mount.umount)
            wait_for(lambda: mount.stats()["held_bytes"] == 0, "the flush")
            time.sleep(GRACE)
            volume.network.stall()
            os.pwrite(descriptor, b"last word", 0)
        if still_waits(unmounting) and not mounts_under(mount.path):
            return mount
        volume.network.resume()
        if unmounting.exception(PATIENCE):
            mount.umount()

    mount = wait_for(mount_that_is_stuck_in_its_unmount, "an unmount that waits")
    os.kill(mount.pids[0], signal.SIGKILL)
    assert wait_for_exit(mount.pids[0], 30)


def test_the_mount_table_names_the_source(rig, volume):
    disk = rig.disk()
    for source, shown in ((volume.url, volume.url), (disk, f"bass:{disk}")):
        with rig.mount(source) as mount:
            assert run("findmnt", "-nro", "SOURCE", mount.path).stdout == f"{shown}\n"
            assert run("df", "--output=source", mount.path).stdout.split()[-1] == shown
    with rig.mount(volume, "overlay=off") as mount:
        assert (
            run("findmnt", "-nro", "SOURCE", mount.path).stdout.strip() == mount.status()["device"]
        )


@pytest.mark.parametrize("fs", ["ext4", "xfs"])
def test_remount_closes_the_journal_and_opens_it_again(rig, mount8, fs):
    volume = rig.volume(cold_image(rig, fs))
    with rig.mount(volume, "noatime", "nosuid") as mount:
        with held_change(mount.path):
            assert "open for writing" in mount8("-o", "remount,ro", mount.path, check=False).stderr
        mount8("-o", "remount,ro,noexec", mount.path)
        copy = snapshot(rig, volume.image)
        assert not needs_recovery(copy) and copy.read_file("cold") == CHANGED
        assert (mount.status()["read_only"], mount.status()["state"]) == (True, "ok")
        flags = os.ST_RDONLY | os.ST_NOEXEC | os.ST_NOSUID | os.ST_NOATIME
        assert os.statvfs(mount.path).f_flag & flags == flags

        mount8("-o", "remount,rw,exec", mount.path)
        assert os.statvfs(mount.path).f_flag & flags == os.ST_NOSUID | os.ST_NOATIME
        write_synced(mount, "file", marked(b"file"))
        assert not mount.status()["read_only"]
    assert volume.image.read_file("file") == marked(b"file")


@with_and_without_overlay
def test_a_remount_keeps_what_it_does_not_name(rig, volume, overlay):
    with rig.mount(volume, "nosuid,noexec,sync,lazytime", overlay) as mount:
        before = set(run("findmnt", "-nro", "OPTIONS", mount.path).stdout.strip().split(","))
        for word in ("ro", "nodev", "exec"):
            rig.bassctl("mount", mount.path, "-o", f"remount,{word}")
        after = set(run("findmnt", "-nro", "OPTIONS", mount.path).stdout.strip().split(","))
    assert after == before - {"rw", "noexec"} | {"ro", "nodev"}


def test_a_remount_without_the_helper_is_followed_too(rig, volume):
    with rig.mount(volume) as mount:
        run("mount", "--internal-only", "-o", "remount,ro", mount.path)
        assert mount.status()["read_only"]
        wait_for(lambda: not needs_recovery(volume.image), "the journal to close")


@pytest.mark.slow
def test_a_removed_directory_does_not_keep_a_bare_remount_busy(rig, volume):
    """The kernel sends a close without waiting, and keeps the inode until it is answered."""
    remount, read_only = 0x20, 0x1
    with rig.mount(volume) as mount:
        for _ in range(2 * os.cpu_count()):
            rig.spawn("sh", "-c", "while :; do :; done")
        for _ in range(500):
            background((mount.path / "directory").mkdir).result()
            os.listdir(mount.path / "directory")
            (mount.path / "directory").rmdir()
            assert libc.mount(None, bytes(mount.path), None, remount | read_only, None) == 0
            assert libc.mount(None, bytes(mount.path), None, remount, None) == 0


def test_a_change_right_after_a_bare_remount_finds_the_journal_open(rig, volume):
    remount, read_only = 0x20, 0x1
    changes = [
        lambda path: path.write_bytes(b"new"),
        lambda path: path.write_bytes(b"again"),
        lambda path: path.chmod(0o600),
        lambda path: os.setxattr(path, "user.mark", b"1"),
        lambda path: path.rename(path.with_name("moved")),
        lambda path: path.mkdir(),
        lambda path: path.rmdir(),
        lambda path: path.symlink_to("moved"),
        lambda path: path.unlink(),
    ]
    with rig.mount(volume) as mount:
        volume.network.shape(5_000)
        for wait in (True, False):
            for change in changes:
                assert libc.mount(None, bytes(mount.path), None, remount | read_only, None) == 0
                wait_for(lambda wait=wait: not (wait and needs_recovery(volume.image)), "the close")
                assert libc.mount(None, bytes(mount.path), None, remount, None) == 0
                change(mount.path / "file")
    assert volume.image.read_file("moved") == b"again"


def test_a_remount_that_cannot_be_done_is_refused_and_undone(rig, mount8):
    volume = rig.volume(cold_image(rig))
    with rig.mount(volume) as mount:
        for word in ("commit=7", "memory=1G", "nonsense", "noatime", "sync"):
            result = mount8("-o", f"remount,{word}", mount.path, check=False)
            assert result.returncode == 32 and f"'{word.split('=')[0]}'" in result.stderr
        with (mount.path / "cold").open("rb"):
            (mount.path / "cold").open("r+b").close()
            assert "still open" in mount8("-o", "remount,ro", mount.path, check=False).stderr
        write_synced(mount, "file", marked(b"file"))
        wait_for(lambda: mount.status()["state"] == "ok", "the mount to be as it was")
    with rig.mount(volume, "ro") as mount:
        assert "mounted with ro" in mount8("-o", "remount,rw", mount.path, check=False).stderr
        with pytest.raises(OSError) as raised:
            (mount.path / "new").touch()
        assert raised.value.errno == errno.EROFS


def test_a_remount_of_the_file_system_itself_shows_in_the_status(rig, volume):
    with rig.mount(volume, "overlay=off") as mount:
        run("mount", "-o", "remount,nobarrier", mount.path)
        assert "not durable" in mount.status()["reason"]
        run("mount", "-o", "remount,barrier,ro", mount.path)
        assert (mount.status()["read_only"], mount.status()["state"]) == (True, "ok")


@with_and_without_overlay
def test_an_fstab_line_from_ext4_mounts_and_remounts(rig, mount8, overlay):
    volume = rig.volume(small_image(rig), thin_provisioning=1)
    fstab, path = rig.path / "fstab", rig.directory()
    source = f"iscsi://{volume.network.port},1/{volume.target.iqn.replace(':', '%3A')}/1"
    options = f"defaults,nofail,errors=remount-ro,discard,memory=64M,fs-options=nodev,{overlay}"
    fstab.write_text(f"{source} {path} bass {options} 0 0\n")
    for _ in range(2):
        mount8("--fstab", fstab, "--all")
    device = Path(status_of(rig, path)["device"]).name
    in_effect = Path(f"/proc/fs/ext4/{device}/options").read_text().split()
    assert {"errors=remount-ro", "discard"} <= set(in_effect)

    mount8("--fstab", fstab, "-o", "remount,ro", path)
    assert not needs_recovery(volume.image) and os.statvfs(path).f_flag & os.ST_NODEV
    fstab.write_text(fstab.read_text().replace("64M", "1G"))
    assert "'memory'" in mount8("--fstab", fstab, "-o", "remount", path, check=False).stderr
    run("umount", path)


def test_mount_takes_a_configuration_file(rig, volume):
    path = rig.directory("mount")
    config = write_config(rig, volume.url, path, "fs-options = defaults,_netdev,noexec")
    rig.bassctl("mount", config, "-o", "ro")
    flags = os.ST_RDONLY | os.ST_NOEXEC
    assert os.statvfs(path).f_flag & flags == flags
    rig.bassctl("umount", path)
    assert "needs a mount point" in refusal(rig, "mount", volume.url, status=2)


def test_a_fifo_or_a_device_is_no_configuration(rig, volume):
    fifo = rig.path / "fifo"
    os.mkfifo(fifo, 0o600)
    for path in (fifo, "/dev/null", "/dev/zero", "/dev/ptmx"):
        for command in ("mount", "check"):
            assert "not a regular file" in refusal(rig, command, path, status=2)
    assert "not a regular file" in refused_mount(rig, volume.url, "credentials=/dev/ptmx")
    result = run(BUILD / "bassd", "--config", fifo, env=rig.env, check=False, timeout=30)
    assert result.returncode == 2 and "pipe" in result.stderr
    background(fifo.write_text, "[volume]\nsource = /srv\n")
    assert "no mountpoint" in run(BUILD / "bassd", "--config", fifo, check=False).stderr
