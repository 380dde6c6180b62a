"""Several portals, as an operator sees them. faults/test_failover.py has the races."""

import json

from tests.lab import scsi_proxy, wait_for
from tests.lab.commands import assert_in_use, refused_mount, start_daemon
from tests.lab.contents import blank, marked, small_image, stored
from tests.lab.device import AT, in_use
from tests.lab.files import write_synced
from tests.lab.metrics import metrics_of
from tests.lab.paths import another_path, portal, unplug, wait_for_paths
from tests.lab.scsi_proxy import ScsiProxy
from tests.lab.system import outcome


def test_a_mount_fails_over_with_its_reservation_and_its_mailbox(rig):
    first = rig.volume(small_image(rig))
    second = another_path(rig, first)
    with rig.mount(first, portal(second)) as mount:
        write_synced(mount, "early", marked(b"early"))
        wait_for_paths(rig, mount.path, "active", "ready")
        unplug(first.network)
        write_synced(mount, "late", marked(b"late"))
        wait_for_paths(rig, mount.path, "down", "active")

        batches = mount.stats()["batches"]
        write_synced(mount, "later", marked(b"later"))
        assert mount.stats()["batches"] > batches
        assert_in_use(rig, first.target.url())

        status, dead, live = mount.status(), first.network.port, second.network.port
        assert (status["state"], status["warnings"]) == ("ok", [f"the path through {dead} is down"])
        assert status["paths"][1] == {
            "portal": str(live),
            "state": "active",
            "reason": "",
            "optimized": None,
            "failures": 0,
        }
        text = rig.bassctl("status", mount.path).stdout
        assert f"{dead} down, 1 failure: " in text and f"{live} active\n" in text
        metrics = metrics_of(rig, mount.path)
        assert metrics["bass_failovers_total"] == 1
        assert metrics[f'bass_path_up,portal="{dead}"'] == 0
        assert metrics[f'bass_path_up,portal="{live}"'] == 1
        assert metrics[f'bass_path_failures_total,portal="{dead}"'] == 1
        assert metrics[f'bass_path_state,portal="{live}",state="active"'] == 1
    for name in ("early", "late", "later"):
        assert first.image.read_file(name) == marked(name.encode())
    luns = json.loads(rig.bassctl("discover", first.target.port, "--json").stdout)["luns"]
    assert luns[0]["holder"]["state"] == "none"


def test_a_file_mounts_while_its_first_portal_is_down(rig):
    first = rig.volume(small_image(rig))
    second = another_path(rig, first)
    unplug(first.network)
    _, path = start_daemon(rig, first.url, portal(rig.port()), portal(second))
    (path / "file").write_bytes(marked(b"file"))
    wait_for_paths(rig, path, "down", "down", "active")
    first.network.resume()
    wait_for_paths(rig, path, "ready", "down", "active")
    rig.bassctl("umount", path)
    assert first.image.read_file("file") == marked(b"file")

    unplug(first.network)
    unplug(second.network)
    refusal = refused_mount(rig, first.url, portal(second))
    assert f"{first.network.port}: " in refusal and f"{second.network.port}: " in refusal


def test_a_wrong_source_is_not_made_up_for_by_another_portal(rig):
    volume, stranger = rig.volume(small_image(rig)), rig.target()
    source = volume.target.url(through=stranger.port)
    assert "not found" in refused_mount(rig, source, portal(volume))


def test_discover_gives_the_other_portals_as_options(rig):
    """tgt announces only the address that it was reached at, which the network hides from us."""
    volume = rig.volume(small_image(rig))
    hidden = volume.target.port
    for place, options in [
        (volume.network.port, portal(hidden)),
        (volume.url.removesuffix("/1"), portal(hidden)),
        (f"localhost:{hidden.number}", ""),
    ]:
        (lun,) = json.loads(rig.bassctl("discover", place, "--json").stdout)["luns"]
        assert (lun["portals"], lun["portal_options"]) == ([str(hidden)], options)
    assert f"  portals   {portal(hidden)}\n" in rig.bassctl("discover", volume.network.port).stdout


def put_on_standby(proxy):
    proxy.rule = lambda c: None if c.opcode in scsi_proxy.SERVED_ON_STANDBY else scsi_proxy.STANDBY


def test_a_port_that_goes_on_standby_is_left(rig):
    volume = rig.volume(blank(rig))
    proxy = ScsiProxy(rig, volume)
    with in_use(rig, proxy.url, portal(volume)) as device:
        put_on_standby(proxy)
        device.write(AT, marked(b"moved"))
        device.sync()
        wait_for_paths(rig, device.path, "standby", "active")
    assert stored(volume.image, AT) == marked(b"moved")


def test_a_lone_port_on_standby_fails_io_at_the_timeout_and_is_used_again_later(rig):
    volume = rig.volume(blank(rig), mailbox=False)
    proxy = ScsiProxy(rig, volume)
    with in_use(rig, proxy.url, "timeout=1") as device:
        put_on_standby(proxy)
        device.write(AT, marked(b"waits"))
        assert outcome(device.sync) == "EIO"
        assert "on standby; name an active one with portal=" in rig.logs()
        assert device.stats()["reconnects"] == 0
        proxy.rule = lambda _: None
        wait_for(lambda: device.stats()["reconnects"], "the port to be used again")
    assert stored(volume.image, AT) == marked(b"waits")
