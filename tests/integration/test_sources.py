"""Every kind of source, and what is refused."""

import errno
import json
import os
import struct
import zlib
from pathlib import Path

import pytest

from tests.lab import BUILD, MIB, Chap, Image, run
from tests.lab.cold_file import CHANGED, COLD, cold_image, held_change
from tests.lab.commands import credentials_file, refusal, refused_mount, status_of
from tests.lab.contents import snapshot
from tests.lab.host import mounts_under
from tests.lab.image import loop_device

UUIDS = ["11111111-aaaa-4aaa-8aaa-111111111111", "22222222-bbbb-4bbb-8bbb-222222222222"]
PARTITION_SIZE = 32 * MIB
RESTRICTIONS = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC | os.ST_NOATIME


def partition_offset(number):
    return MIB + (number - 1) * PARTITION_SIZE


def partition_device(image, number):
    extent = (f"--offset={partition_offset(number)}", f"--sizelimit={PARTITION_SIZE}")
    return loop_device(image.path, *extent)


def partitioned(rig, label="gpt", block_size=512, formatted=(1, 2)):
    """Three partitions, of which those in `formatted` have ext4."""
    image = rig.image(None, size=100 * MIB, block_size=block_size)
    table = "".join(f"{partition_offset(n) // 1024}KiB,32MiB\n" for n in (1, 2, 3))
    with loop_device(image.path, f"--sector-size={block_size}") as device:
        run("sfdisk", "-q", "--no-reread", "--no-tell-kernel", "-X", label, device, stdin=table)
    for number in formatted:
        with partition_device(image, number) as device:
            Image(device).mkfs("-U", UUIDS[number - 1])
    return image


def names_in_partition(image, number):
    with partition_device(image, number) as device:
        Image(device).fsck()
        return run("debugfs", "-R", "ls", device).stdout.split()


def write_lvm_label(path):
    """The label of an LVM2 physical volume, in the second sector."""
    body = (struct.pack("<I8s", 32, b"LVM2 001") + b"x" * 32).ljust(512 - 20, b"\0")
    checksum = zlib.crc32(body, 0xF597A6CF ^ 0xFFFFFFFF) ^ 0xFFFFFFFF
    with path.open("r+b") as file:
        file.seek(512)
        file.write(struct.pack("<8sQI", b"LABELONE", 1, checksum) + body)


def make_luks(path):
    cheap = ("--type=luks1", "--pbkdf-force-iterations=1000")
    run("cryptsetup", "luksFormat", "-q", *cheap, path, "-", stdin="key")


@pytest.mark.slow
@pytest.mark.parametrize(("label", "block_size"), [("gpt", 512), ("gpt", 4096), ("dos", 512)])
def test_partition_and_uuid_choose_the_file_system(rig, label, block_size):
    image = partitioned(rig, label, block_size)
    volume = rig.volume(image)
    with rig.mount(volume, "partition=2") as mount:
        (mount.path / "second").write_text("2")
    with rig.mount(volume, f"uuid={UUIDS[0].upper()}") as mount:
        (mount.path / "first").write_text("1")
    assert {"first", "second"} & set(names_in_partition(image, 1)) == {"first"}
    assert {"first", "second"} & set(names_in_partition(image, 2)) == {"second"}


def test_a_wrong_choice_of_partition_is_explained(rig):
    url = rig.volume(partitioned(rig)).url
    assert "partition=N (1: ext4, 2: ext4, 3: empty)" in refused_mount(rig, url)
    assert "partition 3 has no file system" in refused_mount(rig, url, "partition=3")
    assert "no partition 4" in refused_mount(rig, url, "partition=4")
    assert f"is {UUIDS[0]}, not" in refused_mount(rig, url, "partition=1", f"uuid={UUIDS[1]}")
    assert "no partition has" in refused_mount(rig, url, f"uuid={UUIDS[0].replace('1', '3')}")


def test_the_only_file_system_needs_no_choice_and_is_patched_in_its_place(rig):
    image = partitioned(rig, formatted=[2])
    volume = rig.volume(image)
    with rig.mount(volume) as mount:
        (mount.path / "cold").write_bytes(COLD)
    with rig.mount(volume) as mount, held_change(mount.path):
        pass
    with rig.mount(volume, "overlay=off", "mailbox=off") as mount:
        assert (mount.path / "cold").read_bytes() == CHANGED
    assert "cold" in names_in_partition(image, 2)


@pytest.mark.parametrize(
    ("prepare", "words"),
    [
        (lambda path: None, ["no file system", "bassctl attach"]),
        (write_lvm_label, ["LVM", "directory"]),
        (make_luks, ["LUKS", "directory"]),
        (lambda path: run("mkswap", path), ["swap", "ext4 and XFS"]),
    ],
    ids=["blank", "lvm", "luks", "swap"],
)
def test_other_contents_are_refused_by_name_and_left_alone(rig, prepare, words):
    image = rig.image(None, size=16 * MIB)
    prepare(image.path)
    before = image.path.read_bytes()
    url = rig.volume(image).url
    for line in (refused_mount(rig, url), refusal(rig, "check", url)):
        assert all(word in line for word in words), line
    assert image.path.read_bytes() == before


def test_a_wrong_address_gets_one_line(rig, volume):
    assert "no partitions at all" in refused_mount(rig, volume.url, "partition=1")
    assert "right LUN" in refused_mount(rig, volume.url, f"uuid={UUIDS[0]}")
    assert "LUN 7" in refused_mount(rig, volume.target.url(7))
    assert "mailbox" in refused_mount(rig, volume.target.url(2))
    assert "other" in refused_mount(rig, volume.url.replace(":lab-", ":other-"))
    closed = rig.port()
    assert str(closed) in refused_mount(rig, volume.target.url(through=closed))


@pytest.mark.parametrize("overlay", ["overlay=on", "overlay=off"])
@pytest.mark.parametrize(("fs", "option"), [("ext4", "ro"), ("xfs", "fs-options=ro")])
def test_read_only_changes_no_byte(rig, fs, option, overlay):
    image = cold_image(rig, fs)
    before = snapshot(rig, image)
    with rig.mount(rig.volume(image), option, overlay) as mount:
        assert (mount.path / "cold").read_bytes() == COLD
        assert mount.status()["read_only"] and mount.status()["state"] == "ok"
        with pytest.raises(OSError) as raised:
            (mount.path / "cold").open("r+b")
        assert raised.value.errno == errno.EROFS
        mount.flush()
    run("cmp", image.path, before.path)


def test_read_only_with_a_dirty_journal_says_what_to_do(rig):
    image = cold_image(rig)
    with image.mounted():
        url = rig.volume(snapshot(rig, image)).url
    assert "journal needs recovery" in refused_mount(rig, url, "ro")
    with rig.mount(url, "ro", "fs-options=norecovery") as mount:
        assert (mount.path / "cold").read_bytes() == COLD


@pytest.mark.parametrize("overlay", ["overlay=on", "overlay=off"])
def test_fs_options_reach_the_mount_and_the_file_system(rig, volume, overlay):
    run("tune2fs", "-o", "nobarrier", volume.image.path)
    options = "fs-options=nosuid,nodev,noexec,noatime,commit=17"
    with rig.mount(volume, options, overlay) as mount:
        assert os.statvfs(mount.path).f_flag & RESTRICTIONS == RESTRICTIONS
        device = Path(mount.status()["device"]).name
        assert {"commit=17", "barrier"} <= set(
            Path(f"/proc/fs/ext4/{device}/options").read_text().split()
        )
    with rig.mount(volume, overlay) as mount:
        assert os.statvfs(mount.path).f_flag & RESTRICTIONS == 0


def test_bad_fs_options_are_named(rig, volume):
    assert "Unknown parameter 'turbo'" in refused_mount(rig, volume.url, "fs-options=turbo")
    assert "'turbo'" in refusal(rig, "check", volume.url, "-o", "fs-options=turbo")
    assert "durable" in refused_mount(rig, volume.url, "fs-options=nobarrier", status=2)
    with rig.mount(volume, "fs-options=data=journal") as mount:
        assert "data=journal" in mount.result.stderr
        assert "data=journal" in mount.status()["warnings"][0]


def test_ipv6_and_mutual_chap_with_secrets_that_show_nowhere(rig):
    chap = Chap("alice", "p@ss?word;0123", "storage", "s3cret#of-target")
    volume = rig.volume(target=rig.target("::1", chap))
    one_way = f"username = alice\npassword = {chap.password}\n"
    mutual = one_way + "target-username = storage\ntarget-password = s3cret#of-target\n"
    seen = []
    for text in (one_way, mutual):
        with rig.mount(volume, credentials_file(rig, text)) as mount:
            assert "[::1]" in mount.status()["source"]
            seen += [json.dumps(mount.status()), mount.result.stderr]
            for pid in mount.pids:
                seen += [Path(f"/proc/{pid}/{part}").read_text() for part in ("cmdline", "environ")]
            seen += [path.read_text() for path in Path(rig.env["BASS_RUN_DIR"]).glob("*.json")]

    seen += [
        refused_mount(rig, volume.url),
        refused_mount(rig, volume.url, credentials_file(rig, one_way.replace("0123", "3210"))),
        refused_mount(rig, volume.url, credentials_file(rig, mutual.replace("of-", "no-"))),
        refused_mount(rig, volume.url, credentials_file(rig, f"alice\n{chap.password}\n")),
        refused_mount(rig, volume.url.replace("//", f"//alice%{chap.password}@"), status=2),
        refused_mount(rig, volume.url, f"password={chap.password}", status=2),
        refused_mount(rig, volume.url, f"fs-options=noatime,password={chap.password}", status=2),
        refusal(rig, "mount", volume.url, rig.path, f"--password={chap.password}", status=2),
        rig.logs(),
    ]
    assert not [text for text in seen if "p@ss" in text or "s3cret" in text]
    assert "chmod 600" in refused_mount(rig, volume.url, credentials_file(rig, one_way, 0o644))


@pytest.mark.parametrize("fs", ["ext4", "xfs"])
@pytest.mark.parametrize("place", ["elsewhere", "itself", "inside"])
def test_a_directory_is_served_wherever_it_is_mounted(rig, fs, place):
    disk = rig.disk(cold_image(rig, fs))
    run("mount", "--make-shared", disk)
    (disk / "inner").mkdir()
    at = {"elsewhere": None, "itself": disk, "inside": disk / "inner"}[place]
    with rig.mount(disk, "max-age=1h", at=at) as mount, held_change(mount.path):
        assert mount.stats()["held_bytes"] > 0
        assert (mount.status()["fs_type"], len(mount.pids)) == (fs, 1)
        assert os.listdir(mount.path / "inner") == []
        assert f"{disk}: {fs}" in rig.bassctl("check", disk).stdout
    assert mounts_under(disk) == [disk]
    assert (disk / "cold").read_bytes() == CHANGED


def test_a_directory_keeps_the_restrictions_of_its_mount(rig):
    disk = rig.disk(None, "nosuid", "noexec", "noatime", "ro")
    with rig.mount(disk, "fs-options=nodev,suid,exec,rw") as mount:
        flags = RESTRICTIONS | os.ST_RDONLY
        assert os.statvfs(mount.path).f_flag & flags == flags
        assert not os.statvfs(disk).f_flag & os.ST_NODEV
        assert "busy" in run("umount", disk, check=False).stderr


def test_a_directory_with_unsafe_or_hidden_mounts_gets_warnings(rig):
    disk = rig.disk(None, "nobarrier")
    (disk / "below").mkdir()
    run("mount", "-t", "tmpfs", "below", disk / "below")
    with rig.mount(disk) as mount:
        assert "nobarrier" in mount.result.stderr and f"{disk}/below" in mount.result.stderr


def test_unusable_directories_are_refused(rig):
    disk = rig.disk(cold_image(rig))
    (disk / "a/b").mkdir(parents=True)
    assert "is on tmpfs" in refused_mount(rig, rig.directory())
    assert "not a directory" in refused_mount(rig, disk / "cold")
    assert "No such file" in refused_mount(rig, disk / "missing")
    assert "iscsi://" in refused_mount(rig, disk, "overlay=off", status=2)
    assert "No such file" in refusal(rig, "mount", disk, rig.path / "missing")
    assert "not a directory" in refusal(rig, "mount", disk, disk / "cold")
    assert "control sockets" in refusal(rig, "mount", disk, rig.path)
    with rig.mount(disk / "a") as mount:
        assert "already mounted" in refused_mount(rig, disk / "a")
        assert "overlaps" in refused_mount(rig, disk / "a/b")
        assert "overlaps" in refused_mount(rig, disk)
        assert "bass" in refused_mount(rig, mount.path)
        assert status_of(rig, mount.path)["state"] == "ok"


@pytest.mark.slow
def test_a_partition_can_be_attached_and_grown(rig):
    image = rig.image(None, size=700 * MIB)
    run("sfdisk", "-q", "--no-tell-kernel", image.path, stdin="1MiB,320MiB\n")
    volume = rig.volume(image)
    device = rig.bassctl("attach", volume.url, "-o", "partition=1").stdout.strip()
    run("mkfs.xfs", "-q", "-l", "size=64m", device)
    rig.bassctl("detach", device)
    with rig.mount(volume) as mount:
        assert "fills its partition" in rig.bassctl("grow", mount.path).stdout
        run("sfdisk", "-q", "--no-tell-kernel", "-N1", image.path, stdin=",640MiB\n")
        assert "to 640.0 MiB" in rig.bassctl("grow", mount.path).stdout
        usage = os.statvfs(mount.path)
        assert 500 * MIB < usage.f_blocks * usage.f_frsize < 640 * MIB


def in_bare_container(rig, devices, source):
    """Mounts, writes and unmounts where /dev has only the given nodes."""
    script = (
        f'cp -a {devices} "$3" && mount --bind "$3" /dev && "$0" mount "$1" "$2" && '
        'echo kept > "$2/file" && "$0" umount "$2"'
    )
    arguments = (BUILD / "bassctl", source, rig.directory("mount"), rig.directory("dev"))
    return run("unshare", "--mount", "sh", "-c", script, *arguments, env=rig.env, check=False)


def test_missing_devices_are_made_done_without_or_named(rig, volume):
    result = in_bare_container(rig, "/dev/null /dev/fuse /dev/loop-control", volume.url)
    assert (result.returncode, volume.image.read_file("file")) == (0, b"kept\n")
    disk = rig.disk()
    result = in_bare_container(rig, "/dev/null /dev/fuse", disk)
    assert "syncfs is off" in result.stderr and (disk / "file").read_text() == "kept\n"
    assert "/dev/loop-control" in in_bare_container(rig, "/dev/null /dev/fuse", volume.url).stderr
    assert "/dev/fuse" in in_bare_container(rig, "/dev/null", disk).stderr


def test_a_missing_capability_is_named(rig, volume):
    without = ("setpriv", "--bounding-set=-sys_admin", BUILD / "bassctl")
    for source in (volume.url, rig.disk()):
        for command in (("mount", source, rig.directory()), ("check", source)):
            result = run(*without, *command, env=rig.env, check=False)
            assert result.returncode == 1 and "CAP_SYS_ADMIN" in result.stdout + result.stderr
