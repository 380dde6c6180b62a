"""`bassctl add`, without systemd. tests/vm runs it with, as the manual gives it."""

import os
import signal
from pathlib import Path

import pytest

from tests.lab import BUILD, run
from tests.lab.commands import refusal, status_of
from tests.lab.contents import blank, small_image
from tests.lab.files import opened

NOWHERE = "iscsi://127.0.0.1:1/iqn.2016-10.example:a/1"


def configurations(rig):
    directory = Path(rig.env["BASS_CONFIG_DIR"])
    return {path.name: path.read_text() for path in directory.glob("*")}


def test_a_blank_lun_becomes_a_volume(rig):
    volume, path = rig.volume(blank(rig), mailbox=False), rig.path / "srv/my #1 data"
    options = "defaults,memory=1G,noatime,memory=64M,commit=7,dedup=off"
    rig.bassctl("add", "data", volume.url, path, "--mkfs", "ext4", "-o", options)
    (path / "file").write_bytes(b"kept")
    assert configurations(rig) == {
        "data.conf": f'[volume]\nsource = {volume.url}\nmountpoint = "{path}"\n'
        "memory = 64M\ndedup = off\nfs-options = noatime,commit=7\n"
    }
    assert "exists already" in refusal(rig, "add", "data", volume.url, rig.path / "other")
    assert "another volume's" in refusal(rig, "add", "other", volume.url, path)
    rig.bassctl("umount", path)
    assert "data.conf already has" in refusal(
        rig, "add", "again", volume.url.upper().replace("ISCSI", "iscsi")
    )
    assert volume.image.read_file("file") == b"kept"


def test_without_a_mount_point(rig):
    name, directory = Path(rig.env["BASS_DEVICE_DIR"]) / "vault", rig.disk(small_image(rig))
    rig.bassctl("add", "vault", rig.volume(blank(rig), mailbox=False).url)
    rig.bassctl("add", "disk", directory)
    assert name.is_block_device() and status_of(rig, directory)["state"] == "ok"
    rig.bassctl("detach", name)
    rig.bassctl("umount", directory)


@pytest.mark.parametrize("content", ["ext4", "swap", "partitions", "something"])
def test_mkfs_erases_nothing(rig, content):
    image = small_image(rig) if content in ("ext4", "something") else blank(rig)
    if content == "something":
        with opened(image.path) as damaged:
            os.write(damaged, bytes(4096))
    if content == "swap":
        run("mkswap", image.path)
    if content == "partitions":
        run("sfdisk", "--quiet", image.path, stdin="2048,")
    before, volume = image.path.read_bytes(), rig.volume(image, mailbox=False)
    complaint = refusal(rig, "add", "data", volume.url, rig.path / "data", "--mkfs", "ext4")
    assert f"holds {content}" in complaint
    assert image.path.read_bytes() == before
    assert configurations(rig) == {} and os.listdir(rig.env["BASS_RUN_DIR"]) == []


def test_a_volume_that_would_not_mount_leaves_no_configuration(rig):
    url = rig.volume(blank(rig), mailbox=False).url
    assert "--mkfs" in refusal(rig, "add", "data", url, rig.path / "data")
    assert configurations(rig) == {}


def test_what_fstab_or_another_disk_has_is_not_taken(rig):
    url, place = rig.volume(blank(rig), mailbox=False).url, rig.directory()
    assert "is a mount point" in refusal(rig, "add", "data", url, rig.disk(small_image(rig)))
    fstab = Path(rig.env["BASS_FSTAB"])
    fstab.write_text(f"/dev/sdz {place} ext4 defaults 0 2\n{url} /srv/data bass noauto 0 0\n")
    assert "another volume's" in refusal(rig, "add", "data", NOWHERE, place)
    assert "fstab already has" in refusal(rig, "add", "data", url, "--mkfs", "ext4")


def test_a_failure_after_mkfs_says_that_it_has_run(rig):
    arguments = ("add", "data", rig.volume(blank(rig), mailbox=False).url, rig.path / "data")
    result = rig.bassctl(*arguments, "--mkfs", "ext4", "-o", "fs-options=bogus", check=False)
    assert result.returncode == 1 and "leave out --mkfs" in result.stderr
    assert configurations(rig) == {}


def test_an_interruption_leaves_nothing_behind(rig):
    volume = rig.volume(blank(rig), mailbox=False)
    with volume.network.stalled():
        command = rig.spawn(BUILD / "bassctl", "add", "data", volume.url, "--mkfs", "ext4")
        command.wait_until(lambda: configurations(rig), "the draft")
        command.child.send_signal(signal.SIGINT)
    assert command.wait() == 1
    assert configurations(rig) == {} and os.listdir(rig.env["BASS_RUN_DIR"]) == []


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ((NOWHERE, "/srv/data"), "NAME comes first"),
        (("data", NOWHERE, "--mkfs", "btrfs"), "ext4 or xfs"),
        (("data", NOWHERE, "-o", "takeover"), "each boot"),
        (("data", NOWHERE, "-o", "memory=plenty"), "bad value"),
    ],
)
def test_bad_arguments(rig, arguments, complaint):
    assert complaint in refusal(rig, "add", *arguments, status=2)
    assert configurations(rig) == {}
