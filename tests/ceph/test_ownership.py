"""Rule 8 on RBD: one writer."""

import os
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from tests.lab import Mount, Rig, wait_for
from tests.lab.background import PATIENCE, background, still_waits
from tests.lab.cold_file import COLD
from tests.lab.commands import abandon, refused_mount, status_of
from tests.lab.contents import marked, stored
from tests.lab.device import AT, attached
from tests.lab.files import write_synced


@pytest.fixture
def other_host():
    with Rig() as other:
        yield other


def wait_until_ousted(mount):
    wait_for(lambda: "taken over" in mount.status()["reason"], "the mount to fail")
    assert mount.feature("reservation") == "failed"


def blocklisted_until(cluster, address):
    blocklist = cluster.blocklist()
    assert address in blocklist
    return datetime.fromisoformat(blocklist[address])


def test_a_second_mount_is_refused_here_and_elsewhere(rig, other_host, image):
    with rig.mount(image.url, image.conf) as mount:
        for options in ((), ("takeover",), ("ro",)):
            assert "in use on this host" in refused_mount(rig, image.url, image.conf, *options)
        (holder,) = image.lockers()
        for options in ((), ("ro",)):
            line = refused_mount(other_host, image.url, image.conf, *options)
            assert holder["locker"] in line and "takeover" in line
        check = other_host.bassctl("check", image.url, "-o", image.conf, check=False)
        assert check.returncode == 1 and "held by another host" in check.stdout + check.stderr
        write_synced(mount, "new", b"first")
    with other_host.mount(image.url, image.conf) as mount:
        assert (mount.path / "new").read_bytes() == b"first"


def test_the_lock_is_not_handed_to_a_program_that_asks(cluster, rig, image):
    with rig.mount(image.url, image.conf) as mount:
        write = ("bench", "--io-type=write", "--io-total=4M", image.spec)
        assert "Read-only" in cluster.rbd(*write, check=False).stderr
        write_synced(mount, "new", b"mine")
    exported = image.export(rig.directory())
    assert exported.read_file("new") == b"mine"
    exported.fsck()


def test_a_program_that_has_the_image_is_not_asked_for_it(cluster, rig, image):
    cluster.rbd("lock", "add", image.spec, "a-virtual-machine")
    assert "is locked by client." in refused_mount(rig, image.url, image.conf)
    rig.mount(image.url, image.conf, "takeover").umount()
    assert image.lockers() == []


@pytest.mark.parametrize("restarted", [False, True])
def test_a_killed_mount_is_reclaimed_only_by_its_own_host(rig, other_host, image, restarted):
    mount = rig.mount(image.url, image.conf)
    if restarted:
        mount.restart()
    write_synced(mount, "new", b"synced")
    mount.kill()
    mount.umount(force=True)
    assert "takeover" in refused_mount(other_host, image.url, image.conf)
    with rig.mount(image.url, image.conf) as again:
        assert (again.path / "new").read_bytes() == b"synced"
    other_host.mount(image.url, image.conf).umount()


def test_an_idle_mount_notices_a_takeover(rig, other_host, image):
    mount = rig.mount(image.url, image.conf)
    with other_host.mount(image.url, image.conf, "takeover") as rival:
        wait_until_ousted(mount)
        write_synced(rival, "new", b"rival")
    with pytest.raises(OSError):
        write_synced(mount, "new", b"ousted")
    abandon(rig, mount)
    assert image.export(rig.directory()).read_file("new") == b"rival"


@pytest.mark.parametrize("lock_is_gone", [False, True])
def test_writes_of_a_host_that_was_cut_off_never_land(
    cluster, rig, other_host, image, lock_is_gone
):
    """Any client may break the lock of a silent holder, and blocklists it only for an hour."""
    mount = rig.mount(image.url, image.conf)
    (holder,) = image.lockers()
    descriptor = os.open(mount.path / "cold", os.O_RDWR)
    os.pwrite(descriptor, b"cut off", 5000)
    for network in cluster.networks:
        network.stall()
    sync = background(os.fsync, descriptor)
    assert still_waits(sync)
    if lock_is_gone:
        unlock = ("lock", "rm", image.spec, holder["id"], holder["locker"])
        cluster.rbd(*unlock, "--rbd-blocklist-on-break-lock=false")

    inside = cluster.bassctl_inside(other_host)
    with Mount(inside, image.url, other_host.directory(), image.conf, "takeover") as rival:
        write_synced(rival, "cold", b"the rival", 5000)
    assert blocklisted_until(cluster, holder["address"]) > datetime.now(UTC) + timedelta(days=365)
    cluster.resume()
    assert isinstance(sync.exception(PATIENCE), OSError)
    wait_until_ousted(mount)
    os.close(descriptor)
    abandon(rig, mount)
    exported = image.export(rig.directory())
    assert exported.read_file("cold") == COLD[:5000] + b"the rival" + COLD[5009:]
    exported.fsck()


def test_a_lock_that_was_removed_is_not_taken_again(cluster, rig, image):
    mount = rig.mount(image.url, image.conf)
    (holder,) = image.lockers()
    unlock = ("lock", "rm", image.spec, holder["id"], holder["locker"])
    cluster.rbd(*unlock, "--rbd-blocklist-on-break-lock=false")
    wait_until_ousted(mount)
    with pytest.raises(OSError):
        write_synced(mount, "new", b"refused")


def test_a_dead_watcher_does_not_keep_the_image_locked(cluster, rig, other_host, image):
    mount = rig.mount(image.url, image.conf)
    watcher = rig.spawn("rbd", "-c", cluster.conf, "watch", image.spec, stdin=subprocess.PIPE)
    wait_for(lambda: cluster.rbd("status", image.spec).stdout.count("watcher=") == 2, "the watch")
    watcher.kill()
    watcher.child.stdin.close()
    mount.restart()
    mount.umount()
    assert "the image is free" in other_host.bassctl("check", image.url, "-o", image.conf).stdout


def test_readers_share_an_image_until_somebody_writes(rig, other_host, image):
    readers = [host.mount(image.url, image.conf, "ro") for host in (rig, rig, other_host)]
    assert all((reader.path / "cold").read_bytes() == COLD for reader in readers)
    readers[0].restart()
    with other_host.mount(image.url, image.conf):
        for reader in readers:
            wait_for(lambda r=reader: "for writing" in r.status()["reason"], "the reader to fail")


@pytest.mark.timeout(240)
def test_an_outage_longer_than_the_timeout_fails_writers_and_then_mends(cluster, rig, image):
    """It also outlasts the watch, after which librbd renews the lock."""
    with attached(rig, image.url, image.conf, "timeout=1") as device:
        for network in cluster.networks:
            network.refuse()
            network.cut()
        device.write(AT, marked(b"queued"))
        with pytest.raises(OSError):
            device.sync()
        wait_for(lambda: "reconnecting" in status_of(rig, device.path)["reason"], "the limit", 60)
        wait_for(lambda: "none" in cluster.rbd("status", image.spec).stdout, "the watch to end")
        cluster.resume()
        wait_for(lambda: status_of(rig, device.path)["state"] == "ok", "the connection", 60)
        device.write(2 * AT, marked(b"later"))
        device.sync()
    exported = image.export(rig.directory())
    assert (stored(exported, AT), stored(exported, 2 * AT)) == (marked(b"queued"), marked(b"later"))
