"""`bassctl add`, without systemd. tests/vm runs it with, as the manual gives it."""

import os
from pathlib import Path

import pytest

from tests.lab import run
from tests.lab.commands import refusal, status_of
from tests.lab.contents import blank, small_image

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
    assert volume.image.read_file("file") == b"kept"


def test_without_a_mount_point(rig):
    name, directory = Path(rig.env["BASS_DEVICE_DIR"]) / "vault", rig.disk(small_image(rig))
    rig.bassctl("add", "vault", rig.volume(blank(rig), mailbox=False).url)
    rig.bassctl("add", "disk", directory)
    assert name.is_block_device() and status_of(rig, directory)["state"] == "ok"
    rig.bassctl("detach", name)
    rig.bassctl("umount", directory)


@pytest.mark.parametrize("content", ["ext4", "swap", "partitions"])
def test_mkfs_erases_nothing_that_is_known(rig, content):
    image = small_image(rig) if content == "ext4" else blank(rig)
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
