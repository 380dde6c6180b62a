"""A path fails at the worst moment, or leads to the wrong place (safety rules 4 and 9)."""

import time

import pytest

from tests.lab import Rig, wait_for
from tests.lab.background import GRACE, PATIENCE, background, still_waits
from tests.lab.commands import refusal, refused_mount
from tests.lab.contents import BLOCK, blank, marked, small_image, stored
from tests.lab.device import AT, LARGE, attached, in_use
from tests.lab.paths import (
    another_path,
    clone_of,
    paths_of,
    portal,
    states_of,
    unplug,
    wait_for_paths,
)
from tests.lab.rig import DATA_LUN, MAILBOX_LUN
from tests.lab.scsi_proxy import (
    INQUIRY,
    MEDIUM_ERROR,
    REPORT_LUNS,
    SERVED_ON_STANDBY,
    STANDBY,
    TEST_UNIT_READY,
    Refusal,
    ScsiProxy,
)
from tests.lab.stack import on_both_targets
from tests.lab.store import WRITES, StorageHost
from tests.lab.workload import OPTIONS, Workload


def write_synced(device, offset, data):
    device.write(offset, data)
    device.sync()


def two_paths_and_a_clone(rig):
    volume = rig.volume(blank(rig), mailbox=False)
    return volume, another_path(rig, volume), clone_of(rig, volume)


def assert_only_the_lun_was_written(volume, clone):
    assert stored(volume.image, AT) == marked(b"ours")
    assert stored(clone.image, AT) == bytes(BLOCK)


@on_both_targets
def test_work_goes_on_when_its_path_goes_silent_and_then_when_the_next_one_dies(rig, mailbox):
    """What the silent path has swallowed is delivered in the end, after newer writes."""
    workload = Workload(small_image(rig), seed=1)
    first = rig.volume(workload.image, mailbox=mailbox)
    second = another_path(rig, first)
    with rig.mount(first, portal(second), *OPTIONS) as mount:
        workload.run(mount, 10)
        work = background(workload.run, mount, 30)
        with first.network.stalled():
            work.result(PATIENCE)
            wait_for_paths(rig, mount.path, "down", "active")
            workload.run(mount, 10)
        wait_for_paths(rig, mount.path, "ready", "active")

        work = background(workload.run, mount, 30)
        unplug(second.network)
        work.result(PATIENCE)
        wait_for_paths(rig, mount.path, "active", "down")
        assert (mount.stats()["failovers"], mount.stats()["drain_errors"]) == (2, 0)
    workload.ledger.synced()
    workload.verify()


def test_a_silent_path_is_left_although_no_ping_fits_its_command_window(rig):
    volume = rig.volume(blank(rig), mailbox=False)
    proxy, second = ScsiProxy(rig, volume, window=2), another_path(rig, volume)
    with in_use(rig, proxy.url, portal(second)) as device:
        volume.network.stall()
        sync = background(write_synced, device, AT, marked(b"moved", 4 * LARGE))
        wait_for(lambda: device.stats()["failovers"], "the failover")
        sync.result(PATIENCE)
    assert stored(volume.image, AT, 4 * LARGE) == marked(b"moved", 4 * LARGE)


@on_both_targets
def test_a_slow_store_is_no_silent_path_and_its_write_is_waited_for(rig, mailbox):
    host = StorageHost(rig, blank(rig), mailbox)
    proxy, second = ScsiProxy(rig, host.volume, window=1), another_path(rig, host.volume)
    with in_use(rig, proxy.url, portal(second)) as device:
        host.store.hold(WRITES, b"older")
        device.write(AT, marked(b"older"))
        host.store.wait_until_caught()
        wait_for(lambda: device.stats()["oldest_command_seconds"] > 4.5, "longer than silence may")
        assert states_of(rig, device.path) == ["active", "ready"]

        unplug(host.volume.network)
        sync = background(write_synced, device, AT, marked(b"newer"))
        assert still_waits(sync) and device.stats()["failovers"] == 0
        host.store.release()
        sync.result(PATIENCE)
    assert stored(host.image, AT) == marked(b"newer")


def two_ports(rig, volume):
    """As on a target where a login at one port leaves the session at the other alone."""
    second = another_path(rig, volume)
    return ScsiProxy(rig, volume, target_port=1), ScsiProxy(rig, second, target_port=2)


def lose_in_the_network(volume, proxy, device, kind):
    volume.network.stall(replies=False)
    proxy.commands.clear()
    sync = background(write_synced, device, AT, marked(b"lost"))
    wait_for(lambda: proxy.seen(kind), f"the {kind}")
    unplug(volume.network)
    return sync


def assert_kept_waiting(rig, device, sync, words):
    wait_for(lambda: words in rig.logs() or sync.done(), "the verdict")
    assert not sync.done() and device.stats()["failovers"] == 0


def test_another_port_is_not_used_while_the_mailbox_may_still_get_a_batch(rig):
    volume = rig.volume(blank(rig))
    first, second = two_ports(rig, volume)
    second.rule = lambda command: MEDIUM_ERROR if command.lun == MAILBOX_LUN else None
    with in_use(rig, first.url, portal(second.port)) as device:
        sync = lose_in_the_network(volume, first, device, "batch")
        assert_kept_waiting(rig, device, sync, "a batch may still arrive")
        second.rule = lambda _: None
        sync.result(PATIENCE)
    assert stored(volume.image, AT) == marked(b"lost")


def test_another_disk_with_the_mailboxs_number_at_another_port_is_not_reset(rig):
    volume = rig.volume(blank(rig))
    first, second = two_ports(rig, volume)
    with in_use(rig, first.url, portal(second.port)) as device:
        wait_for_paths(rig, device.path, "active", "ready")
        volume.target.update_lun(MAILBOX_LUN, product_id="DISK")
        sync = lose_in_the_network(volume, first, device, "batch")
        assert_kept_waiting(rig, device, sync, "a batch may still arrive")
        assert MAILBOX_LUN not in second.reset_luns
        volume.target.update_lun(MAILBOX_LUN, product_id="BASS-MAILBOX")
        sync.result(PATIENCE)
        assert MAILBOX_LUN in second.reset_luns
    assert stored(volume.image, AT) == marked(b"lost")


def test_another_port_is_not_used_without_the_reset_that_ends_old_writes(rig):
    volume = rig.volume(blank(rig), mailbox=False)
    first, second = two_ports(rig, volume)
    second.refuses_resets = True
    with in_use(rig, first.url, portal(second.port)) as device:
        sync = lose_in_the_network(volume, first, device, "write")
        assert_kept_waiting(rig, device, sync, "may still land")
        volume.network.resume()
        sync.result(PATIENCE)
    assert stored(volume.image, AT) == marked(b"lost")


def test_no_old_session_is_feared_once_the_target_has_restarted(rig):
    """LIO numbers its ports in the order in which they are made."""
    volume = rig.volume(blank(rig))
    proxy = ScsiProxy(rig, volume, target_port=1)
    with in_use(rig, proxy.url) as device:
        sync = lose_in_the_network(volume, proxy, device, "batch")
        volume.target.restart()
        proxy.target_port = 2
        proxy.rule = lambda command: MEDIUM_ERROR if command.lun == MAILBOX_LUN else None
        volume.network.resume()
        wait_for(sync.done, "the sync, without the mailbox")
        sync.result()
    assert stored(volume.image, AT) == marked(b"lost")


def test_a_port_that_stays_in_transition_is_left_although_its_checks_spare_it(rig):
    volume = rig.volume(blank(rig), mailbox=False)
    first, second = two_ports(rig, volume)
    with in_use(rig, first.url, portal(second.port)) as device:
        wait_for_paths(rig, device.path, "active", "ready")
        first.commands.clear()
        wait_for(lambda: sum(c.opcode == INQUIRY for c in first.commands) > 2, "sparing checks")
        in_transition = Refusal(2, 2, 0x040A)
        first.rule = lambda c: None if c.opcode in (INQUIRY, REPORT_LUNS) else in_transition
        sync = background(write_synced, device, AT, marked(b"moved"))
        wait_for_paths(rig, device.path, "transitioning", "active")
        sync.result(PATIENCE)
    assert stored(volume.image, AT) == marked(b"moved")


def test_a_flush_that_keeps_the_target_from_answering_pings_gets_ever_more_time(rig):
    """LIO flushes a file, as the mailbox is, in the thread that reads the connection."""
    volume = rig.volume(blank(rig), mailbox=False)
    first, second = two_ports(rig, volume)
    with in_use(rig, first.url, portal(second.port)) as device:
        first.rule = second.rule = lambda c: time.sleep(7) if c.kind == "flush" else None
        sync = background(write_synced, device, AT, marked(b"slow"))
        wait_for(sync.done, "the sync")
        sync.result()
        first.rule = second.rule = lambda _: None
    assert stored(volume.image, AT) == marked(b"slow")


def test_checks_of_the_port_in_use_take_none_of_its_unit_attentions(rig):
    """LIO gives each to whichever session of the initiator asks first, except by INQUIRY."""
    volume = rig.volume(blank(rig), mailbox=False)
    first, second = (ScsiProxy(rig, volume, target_port=1) for _ in range(2))
    with attached(rig, first.url, portal(second.port)) as device:
        wait_for_paths(rig, device.path, "active", "ready")
        second.commands.clear()
        wait_for(lambda: sum(c.opcode == INQUIRY for c in second.commands) > 1, "two checks")
        assert TEST_UNIT_READY not in [command.opcode for command in second.commands]


def test_a_path_that_flaps_is_left_once(rig):
    first = rig.volume(blank(rig))
    second = another_path(rig, first)
    with in_use(rig, first.url, portal(second)) as device:
        for flap in range(3):
            unplug(first.network)
            write_synced(device, AT + flap * BLOCK, marked(b"flap %d" % flap))
            wait_for_paths(rig, device.path, "down", "active")
            first.network.resume()
            wait_for_paths(rig, device.path, "ready", "active")
        assert device.stats()["reconnects"] == 1
        assert [path["failures"] for path in paths_of(rig, device.path)] == [3, 0]
        assert rig.logs().count("cannot be used") == 1
    for flap in range(3):
        assert stored(first.image, AT + flap * BLOCK) == marked(b"flap %d" % flap)


def test_a_target_that_restarts_is_found_by_the_path_that_is_left(rig):
    first = rig.volume(blank(rig), mailbox=False)
    second = another_path(rig, first)
    with in_use(rig, first.url, portal(second)) as device:
        wait_for_paths(rig, device.path, "active", "ready")
        first.network.refuse()
        first.target.restart()
        write_synced(device, AT, marked(b"again"))
    assert stored(first.image, AT) == marked(b"again")


@pytest.mark.parametrize("serial", [{}, {"scsi_id": "another"}], ids=["same serial", "other"])
def test_a_portal_that_leads_to_a_clone_is_never_written(rig, serial):
    """The clone lacks nothing: it has every byte that the mount could look for."""
    volume = rig.volume(blank(rig), mailbox=False)
    clone = clone_of(rig, volume, **serial)
    with attached(rig, volume.url, portal(clone)) as device:
        unplug(volume.network)
        sync = background(write_synced, device, AT, marked(b"ours"))
        wait_for(lambda: states_of(rig, device.path)[1] != "unchecked", "the check")
        assert still_waits(sync)
        assert states_of(rig, device.path) == ["down", "foreign"]
        volume.network.resume()
        sync.result(PATIENCE)
    assert_only_the_lun_was_written(volume, clone)


def test_a_clone_that_another_host_holds_does_not_end_the_mount(rig):
    volume = rig.volume(blank(rig), mailbox=False)
    clone = clone_of(rig, volume)
    with (
        Rig() as other_host,
        attached(other_host, clone.url),
        attached(rig, volume.url, portal(clone), "takeover") as device,
    ):
        wait_for_paths(rig, device.path, "active", "foreign")
        unplug(volume.network)
        time.sleep(GRACE)
        volume.network.resume()
        write_synced(device, AT, marked(b"ours"))
    assert_only_the_lun_was_written(volume, clone)


def test_a_portal_that_comes_to_lead_to_a_clone_is_not_failed_over_to(rig):
    """It does so between two of its checks, for new connections only."""
    volume, second, clone = two_paths_and_a_clone(rig)
    proxy = ScsiProxy(rig, second)
    with attached(rig, volume.url, portal(proxy.port)) as device:
        wait_for_paths(rig, device.path, "active", "ready")
        proxy.lead_to(clone)
        volume.network.cut()
        write_synced(device, AT, marked(b"ours"))
    assert_only_the_lun_was_written(volume, clone)


def test_a_clone_is_found_out_while_there_is_no_connection_too(rig):
    volume, second, clone = two_paths_and_a_clone(rig)
    first, other = ScsiProxy(rig, volume), ScsiProxy(rig, second)
    with attached(rig, first.url, portal(other.port)) as device:
        wait_for_paths(rig, device.path, "active", "ready")
        unplug(second.network)
        first.rule = lambda c: None if c.opcode in SERVED_ON_STANDBY else STANDBY
        wait_for_paths(rig, device.path, "standby", "down")
        other.lead_to(clone)
        wait_for_paths(rig, device.path, "standby", "foreign")
        first.rule = lambda _: None
        write_synced(device, AT, marked(b"ours"))
    assert_only_the_lun_was_written(volume, clone)


def test_a_restart_does_not_connect_by_a_portal_that_is_unproven(rig):
    volume, second, clone = two_paths_and_a_clone(rig)
    source = ScsiProxy(rig, volume)
    unplug(volume.network)
    with attached(rig, source.url, portal(second)) as device:
        unplug(second.network)
        wait_for_paths(rig, device.path, "down", "down")
        source.lead_to(clone)
        wait_for_paths(rig, device.path, "foreign", "down")
        assert "reservation" in refusal(rig, "restart", device.path)
        second.network.resume()
        write_synced(device, AT, marked(b"ours"))
    assert_only_the_lun_was_written(volume, clone)


def test_a_slow_portal_with_the_last_reservation_is_waited_for(rig):
    volume, second, clone = two_paths_and_a_clone(rig)
    source = ScsiProxy(rig, volume)
    with attached(rig, source.url, portal(second)) as device:
        wait_for_paths(rig, device.path, "active", "ready")
        unplug(second.network)
        unplug(volume.network)
        wait_for_paths(rig, device.path, "down", "down")
    second.network.resume()
    second.network.shape(50_000)
    source.lead_to(clone)
    with attached(rig, source.url, portal(second)) as device:
        write_synced(device, AT, marked(b"ours"))
    assert_only_the_lun_was_written(volume, clone)


def test_a_mount_starts_only_by_a_portal_that_is_known_to_lead_to_its_lun(rig):
    first = rig.volume(small_image(rig), mailbox=False)
    second, clone, stranger = another_path(rig, first), clone_of(rig, first), clone_of(rig, first)
    with rig.mount(first, portal(clone), portal(second)) as mount:
        wait_for_paths(rig, mount.path, "active", "foreign", "ready")

    unplug(first.network)
    for wrong in (clone, stranger):
        assert "mount it once as the source" in refused_mount(rig, first.url, portal(wrong))
    # The source does not even refuse now, and is not waited for.
    first.network.resume()
    first.network.stall()
    with rig.mount(first, portal(clone), portal(second)) as mount:
        assert states_of(rig, mount.path)[2] == "active"
        (mount.path / "file").write_bytes(marked(b"file"))
    assert first.image.read_file("file") == marked(b"file")


def test_a_source_that_has_come_to_lead_to_a_clone_is_not_started_by(rig):
    volume, second, clone = two_paths_and_a_clone(rig)
    proxy = ScsiProxy(rig, volume)
    with attached(rig, proxy.url, portal(second)) as device:
        wait_for_paths(rig, device.path, "active", "ready")
        unplug(volume.network)
        wait_for_paths(rig, device.path, "down", "active")
        proxy.lead_to(clone)
        records = (rig.path / "state").glob
        wait_for(lambda: any("foreign" in r.read_text() for r in records("*.paths")), "the record")
    with attached(rig, proxy.url, portal(second)) as device:
        write_synced(device, AT, marked(b"ours"))
    assert_only_the_lun_was_written(volume, clone)


def test_a_source_on_standby_must_confirm_the_portal_that_stands_in_for_it(rig):
    volume = rig.volume(small_image(rig), mailbox=False)
    clone, proxy = clone_of(rig, volume), ScsiProxy(rig, volume)
    before = clone.image.path.read_bytes()
    proxy.rule = (
        lambda c: STANDBY if c.lun == DATA_LUN and c.opcode not in SERVED_ON_STANDBY else None
    )
    assert "do not lead to the same LUN" in refused_mount(rig, proxy.url, portal(clone))
    assert clone.image.path.read_bytes() == before
    with rig.mount(proxy.url, portal(volume)) as mount:
        wait_for_paths(rig, mount.path, "standby", "active")
