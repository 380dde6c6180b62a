"""What is done with a LUN can be done with an image."""

import json
import os
from pathlib import Path

import pytest

from tests.lab import KIB, MIB, run, wait_for
from tests.lab.absorbing import KEEP, checked_file
from tests.lab.cold_file import CHANGED, COLD, cold_image, held_change
from tests.lab.commands import refusal, start_daemon
from tests.lab.contents import BLOCK, changed, noise, small_image, stored
from tests.lab.device import AT, attached
from tests.lab.files import write_synced
from tests.lab.load import mount_for_workload
from tests.lab.mount_helper import mount_with_helper
from tests.lab.workload import Workload


@pytest.mark.parametrize("fs", ["ext4", "xfs"])
def test_every_kind_of_write_reaches_the_image(cluster, rig, fs):
    workload = Workload(small_image(rig, fs), seed=3)
    image = cluster.store(workload.image)
    with mount_for_workload(rig, image.url, image.conf) as mount:
        workload.run(mount, 150)
        assert mount.stats()["patch_route_bytes"] and mount.stats()["cache_route_bytes"]
        status = mount.status()
        assert (status["state"], status["source"], status["warnings"]) == ("ok", image.url, [])
        assert "note: mailbox" not in mount.result.stderr
    workload.ledger.synced()
    workload.verify(image.export(rig.directory()))
    assert image.lockers() == []


def test_a_cold_write_sends_its_bytes_and_fetches_nothing(rig, image):
    with (
        rig.mount(image.url, image.conf, KEEP) as mount,
        checked_file(mount.path / "cold", COLD) as file,
    ):
        before = mount.stats()
        file.scatter(range(200), length=100)
        os.fdatasync(file.descriptor)
        after = mount.stats()
    assert after["patch_route_bytes"] == 200 * 100
    assert after["sent_bytes"] - before["sent_bytes"] < 200 * 100 + 8 * BLOCK
    assert after["fetched_bytes"] - before["fetched_bytes"] < 16 * BLOCK
    assert image.export(rig.directory()).read_file("cold") == file.content


def test_near_writes_go_as_one_command(cluster, rig, image):
    with (
        rig.mount(image.url, image.conf, KEEP) as mount,
        checked_file(mount.path / "cold", COLD) as file,
    ):
        for place in range(0, 400, 20):
            file.scatter(range(100), length=10, within=place)
        before = cluster.traffic()
        os.fdatasync(file.descriptor)
        assert (cluster.traffic() - before).total < 2000 * 300
        file.check()
    assert image.export(rig.directory()).read_file("cold") == file.content


def test_a_block_goes_whole_or_if_lone_and_unchanged_not_at_all(cluster, rig):
    image, blocks = cluster.store(rig.image(None, 16 * MIB)), noise(3 * BLOCK)

    def bytes_sent_by(offset, data):
        before = device.stats()["sent_bytes"]
        device.write(offset, data)
        device.sync()
        return device.stats()["sent_bytes"] - before

    with attached(rig, image.url, image.conf) as device:
        bytes_sent_by(AT, blocks)
        assert bytes_sent_by(AT, blocks[:BLOCK]) == 0
        assert bytes_sent_by(AT, changed(blocks[:BLOCK])) == BLOCK
        blocks = changed(changed(blocks, 8), 2 * BLOCK + 8)
        assert bytes_sent_by(AT, blocks) == 3 * BLOCK
    assert stored(image.export(rig.directory()), AT, 3 * BLOCK) == blocks


def test_a_discard_leaves_zeros_to_the_sector(cluster, rig):
    image, data = cluster.store(rig.image(None, 16 * MIB)), bytearray(noise(MIB))
    with attached(rig, image.url, image.conf) as device:
        device.write(AT, data)
        device.sync()
        device.discard(AT + BLOCK, 100 * KIB)
        device.sync()
    data[BLOCK : BLOCK + 100 * KIB] = bytes(100 * KIB)
    assert stored(image.export(rig.directory()), AT, MIB) == data


def test_fstrim_gives_space_back(cluster, rig, image):
    def used_bytes():
        return json.loads(cluster.rbd("du", "--format=json", image.spec).stdout)["images"][0][
            "used_size"
        ]

    with rig.mount(image.url, image.conf) as mount:
        write_synced(mount, "large", noise(32 * MIB))
        before = used_bytes()
        (mount.path / "large").unlink()
        mount.flush()
        run("fstrim", mount.path)
    assert used_bytes() <= before - 24 * MIB
    assert image.export(rig.directory()).read_file("cold") == COLD


def test_requests_are_long_and_few_only_while_attached(cluster, rig):
    def setting(name):
        return int((Path("/sys/block") / Path(device.path).name / name).read_text())

    def is_restored_or_in_new_use():
        return setting("queue/nr_requests") == setting("mq/0/nr_tags") or setting("size") > 0

    image = cluster.store(rig.image(None, 16 * MIB))
    with attached(rig, image.url, image.conf) as device:
        assert (setting("queue/max_sectors_kb"), setting("queue/nr_requests")) == (1024, 32)
    wait_for(is_restored_or_in_new_use, "the usual depth")


def test_attach_then_mkfs_then_mount(cluster, rig):
    image = cluster.store(rig.image(None, 32 * MIB))
    device = rig.bassctl("attach", image.url, "-o", image.conf).stdout.strip()
    run("mkfs.ext4", "-q", device)
    rig.bassctl("detach", device)
    with rig.mount(image.url, image.conf) as mount:
        (mount.path / "new").write_text("stored")
    assert image.export(rig.directory()).read_file("new") == b"stored"


def test_add_makes_a_file_system_and_writes_a_configuration(cluster, rig):
    image, path = cluster.store(rig.image(None, 32 * MIB)), rig.path / "data"
    relative = f"ceph-conf={os.path.relpath(cluster.conf)}"
    rig.bassctl("add", "data", image.url, path, "--mkfs", "ext4", "-o", relative)
    config = rig.path / "etc" / "data.conf"
    assert f"ceph-conf = {cluster.conf}\n" in config.read_text()
    again = ("add", "again", image.url, rig.path / "again", "-o", image.conf)
    assert f"data.conf already has {image.url}" in refusal(rig, *again)
    (path / "new").write_text("stored")
    rig.bassctl("umount", path)
    assert image.export(rig.directory()).read_file("new") == b"stored"


def test_bassd_takes_an_image_from_its_configuration(cluster, rig, image):
    daemon, path = start_daemon(rig, image.url, f"ceph-conf = {cluster.conf}", "ceph-user = admin")
    with held_change(path):
        pass
    assert daemon.stop(60) == 0
    assert image.export(rig.directory()).read_file("cold") == CHANGED
    assert image.lockers() == []


def test_a_line_of_fstab(rig, image):
    path, fstab, mount = rig.directory("mount"), rig.path / "fstab", mount_with_helper(rig)
    fstab.write_text(f"{image.url} {path} bass noatime,{image.conf} 0 0\n")
    for _ in range(2):
        mount("--all", "--fstab", fstab)
    assert run("findmnt", "-no", "SOURCE", path).stdout == f"{image.url}\n"
    with held_change(path):
        pass
    run("umount", path)
    assert image.lockers() == []
    assert image.export(rig.directory()).read_file("cold") == CHANGED


def test_check_reports_and_takes_nothing(rig, image):
    def check():
        return json.loads(rig.bassctl("check", image.url, "-o", image.conf, "--json").stdout)

    report = check()
    assert (report["fs_type"], report["size_bytes"]) == ("ext4", 320 * MIB)
    assert report["features"]["reservation"]["reason"] == "the image is free"
    with rig.mount(image.url, image.conf) as mount:
        assert "on this host" in check()["features"]["reservation"]["reason"]
        write_synced(mount, "new", b"still mine")


@pytest.mark.parametrize("place", ["memory", "disk"])
def test_the_cache_serves_a_second_read(cluster, rig, image, place):
    cache = f"cache={rig.disk()},cache-size=32M" if place == "disk" else "cache=on"
    with rig.mount(image.url, image.conf, cache, "overlay=off") as mount:
        rig.bassctl("cache", "keep", mount.path / "cold")
        before = mount.stats()["fetched_bytes"]
        assert (mount.path / "cold").read_bytes() == COLD
        assert mount.stats()["fetched_bytes"] - before < len(COLD) / 4


def test_a_resize_is_noticed_and_grow_follows_it(cluster, rig):
    image = cluster.store(cold_image(rig, "xfs"))
    with rig.mount(image.url, image.conf) as mount:
        before = os.statvfs(mount.path).f_blocks
        cluster.rbd("resize", "--no-progress", "--size=640M", image.spec)
        (warning,) = wait_for(lambda: mount.status()["warnings"], "the warning")
        assert f"grown to {640 * MIB} bytes" in warning and "bassctl grow" in warning
        rig.bassctl("grow", mount.path)
        assert os.statvfs(mount.path).f_blocks > 2 * before
        assert mount.status()["warnings"] == []
        for number in range(8):  # XFS spreads directories over the old and the new space
            (mount.path / str(number)).mkdir()
            write_synced(mount, f"{number}/file", noise(BLOCK, number))
    exported = image.export(rig.directory())
    assert [exported.read_file(f"{n}/file") for n in range(8)] == [
        noise(BLOCK, n) for n in range(8)
    ]
    exported.fsck()


def test_an_image_that_has_shrunk_fails_for_good(cluster, rig, image):
    mount = rig.mount(image.url, image.conf)
    cluster.rbd("resize", "--no-progress", "--allow-shrink", "--size=100M", image.spec)
    wait_for(lambda: "shrunk" in mount.status()["reason"], "the mount to fail")
    cluster.rbd("resize", "--no-progress", "--size=320M", image.spec)
    with pytest.raises(OSError):
        write_synced(mount, "new", b"refused")


def test_discover_says_how_to_list_images(rig):
    assert "rbd ls" in refusal(rig, "discover", "rbd://bass", status=2)
