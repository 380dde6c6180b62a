"""Two mounts of one LUN."""

import json
import shutil

import pytest

from tests.lab import MIB, Rig, run, scsi_proxy, wait_for
from tests.lab.background import PATIENCE, background
from tests.lab.commands import abandon, assert_in_use
from tests.lab.contents import blank, marked, small_image, stored
from tests.lab.device import attached
from tests.lab.files import write_synced
from tests.lab.rig import MAILBOX_LUN
from tests.lab.scsi_proxy import ScsiProxy

OTHER_NAME = "initiator-name=iqn.2016-10.example.bass:other-host"


@pytest.fixture
def other_host(rig):
    """A rig has run and state directories of its own."""
    with Rig() as other:
        yield other


@pytest.mark.parametrize("first", ["rw", "ro"])
def test_a_second_mount_is_refused(rig, other_host, first):
    volume = rig.volume(small_image(rig))
    by_another_address = volume.target.url()
    with rig.mount(volume, first) as mount:
        for second in ("rw", "ro"):
            assert_in_use(rig, volume.url, second)
            assert_in_use(rig, by_another_address, second)
            assert_in_use(other_host, by_another_address, second, OTHER_NAME)
        # A host made from the same disk image has the same initiator name.
        assert_in_use(other_host, by_another_address, "rw")
        for url in (volume.url, by_another_address, volume.url.replace("127.0.0.1", "localhost")):
            assert_in_use(rig, url, "takeover")
        assert rig.bassctl("attach", volume.url, check=False).returncode == 1
        if first == "rw":
            write_synced(mount, "file", b"still mine")
        assert mount.status()["state"] == "ok"
    other_host.mount(by_another_address, OTHER_NAME).umount()


def test_a_second_spelling_is_refused_where_there_is_no_reservation_to_see(rig, volume):
    proxy = ScsiProxy(rig, volume)
    unknown = scsi_proxy.Refusal(0x02, 0x05, 0x2000)
    proxy.rule = lambda command: unknown if command.opcode == scsi_proxy.RESERVE_IN else None
    with rig.mount(proxy.url, "takeover"):
        assert_in_use(rig, proxy.url.replace("127.0.0.1", "localhost"), "takeover")

    with rig.mount(volume) as mount:
        volume.network.refuse()
        volume.target.restart()
        wait_for(lambda: "cannot connect" in mount.status()["reason"], "the loss")
        assert_in_use(rig, volume.target.url(), "takeover")
        volume.network.resume()
        write_synced(mount, "file", b"still mine")


def test_this_hosts_dead_mount_is_known_under_any_spelling(rig, volume):
    mount = rig.mount(volume)
    write_synced(mount, "file", marked(b"synced"))
    mount.kill()
    with rig.mount(volume.target.url()) as heir:
        assert (heir.path / "file").read_bytes() == marked(b"synced")


def test_two_hosts_that_were_set_up_alike_are_not_one_lun(rig):
    first, second = rig.volume(small_image(rig)), rig.volume(small_image(rig))
    second.target.iqn = first.target.iqn
    second.target.restart()
    with rig.mount(first), rig.mount(second) as mount:
        write_synced(mount, "file", marked(b"second"))
    assert second.image.read_file("file") == marked(b"second")


def test_the_lun_is_reserved_again_after_tgtd_restarts(rig, other_host, volume):
    with rig.mount(volume) as mount:
        volume.target.restart()
        write_synced(mount, "file", b"back")
        assert_in_use(other_host, volume.target.url(), OTHER_NAME)


def test_a_dead_holder_keeps_the_lun_until_takeover(rig, other_host, volume):
    mount = rig.mount(volume)
    write_synced(mount, "file", marked(b"synced"))
    mount.kill()
    assert_in_use(other_host, volume.target.url(), OTHER_NAME)
    with other_host.mount(volume.target.url(), OTHER_NAME, "takeover") as heir:
        assert (heir.path / "file").read_bytes() == marked(b"synced")


def start_holder(rig, mailbox, fs="ext4"):
    volume = rig.volume(small_image(rig, fs), mailbox=mailbox)
    # Both hosts are this kernel, which mounts no two XFS with one UUID.
    holder = rig.mount(volume, "timeout=3", *(["fs-options=nouuid"] if fs == "xfs" else []))
    write_synced(holder, "file", marked(b"first"))
    assert (holder.feature("mailbox") == "on") == mailbox
    return volume, holder


def assert_fenced(rig, volume, holder, ghost):
    assert isinstance(ghost.exception(PATIENCE), OSError)
    assert holder.status()["state"] != "ok"
    abandon(rig, holder)
    assert run("grep", "-qa", "ghost", volume.image.path, check=False).returncode == 1


@pytest.mark.parametrize(
    ("mailbox", "heir_option"), [(True, "mailbox=auto"), (True, "mailbox=off"), (False, "rw")]
)
@pytest.mark.parametrize("connected", [True, False], ids=["connected", "cut off"])
def test_takeover_fences_a_holder_that_comes_back(rig, other_host, mailbox, heir_option, connected):
    volume, holder = start_holder(rig, mailbox)
    if not connected:
        volume.network.refuse()
        volume.network.cut()
    with other_host.mount(volume.target.url(), OTHER_NAME, "takeover", heir_option) as heir:
        ghost = background(write_synced, holder, "file", marked(b"ghost"))
        volume.network.resume()
        assert_fenced(rig, volume, holder, ghost)
        write_synced(heir, "file", marked(b"heir"))
        assert heir.status()["state"] == "ok"
    assert volume.image.read_file("file") == marked(b"heir")
    volume.image.fsck()


@pytest.mark.parametrize(
    "question",
    [
        (0, scsi_proxy.REPORT_LUNS),
        (MAILBOX_LUN, scsi_proxy.INQUIRY),
        (MAILBOX_LUN, scsi_proxy.SERVICE_ACTION_IN),
        (MAILBOX_LUN, scsi_proxy.READ),
    ],
    ids=["list", "product", "size", "status"],
)
def test_no_takeover_while_the_holder_may_keep_the_mailbox(rig, other_host, question):
    volume, holder = start_holder(rig, mailbox=True)
    proxy, options = ScsiProxy(rig, volume), f"{OTHER_NAME},takeover"
    proxy.rule = lambda c: scsi_proxy.MEDIUM_ERROR if (c.lun, c.opcode) == question else None
    for _ in range(2):
        at = other_host.directory()
        result = other_host.bassctl("mount", proxy.url, at, "-o", options, check=False)
        assert result.returncode == 1 and "out of the mailbox" in result.stderr
    proxy.rule = lambda _: None
    with other_host.mount(proxy.url, options):
        ghost = background(write_synced, holder, "file", marked(b"ghost"))
        assert_fenced(rig, volume, holder, ghost)


@pytest.mark.parametrize(("fs", "mailbox"), [("ext4", True), ("xfs", False)])
@pytest.mark.parametrize("restart", [False, True], ids=["reservation released", "tgtd restarted"])
def test_a_holder_stays_fenced_when_the_heir_has_left(rig, other_host, fs, mailbox, restart):
    """The LUN is free by now, but what the holder has cached of it is out of date."""
    volume, holder = start_holder(rig, mailbox, fs)
    volume.network.refuse()
    volume.network.cut()
    with other_host.mount(volume.target.url(), OTHER_NAME, "takeover") as heir:
        write_synced(heir, "another", marked(b"heir"))
    if restart:
        volume.target.restart()
    volume.network.resume()
    ghost = background(write_synced, holder, "file", marked(b"ghost"))
    assert_fenced(rig, volume, holder, ghost)
    assert volume.image.read_file("another") == marked(b"heir")
    volume.image.fsck()


def test_rule_9_a_write_that_was_never_sent_hides_no_heir(rig, other_host):
    """The heir changes only the block that the holder, cut off, has written again."""
    volume = rig.volume(blank(rig), mailbox=False)
    with attached(rig, volume.url, "timeout=60", detach=False) as holder:
        holder.write(MIB, marked(b"first"))
        holder.sync()
        volume.network.refuse()
        volume.network.cut()
        wait_for(lambda: "cannot connect" in reason_of(rig, holder), "the loss")
        holder.write(MIB, marked(b"ghost"))
        with attached(other_host, volume.target.url(), OTHER_NAME, "takeover") as heir:
            heir.write(MIB, marked(b"heir"))
        volume.target.restart()
        volume.network.resume()
        wait_for(lambda: "a different LUN" in reason_of(rig, holder), "the check to fail")
    assert run("grep", "-qa", "ghost", volume.image.path, check=False).returncode == 1
    rig.bassctl("detach", "--force", holder.path, check=False)


def reason_of(rig, device):
    status = rig.bassctl("status", device.path, "--json", check=False)
    return json.loads(status.stdout).get("reason") or ""


def test_a_holder_cannot_open_the_mailbox_after_a_takeover(rig, other_host):
    """It is held up just after the write that proves its mailbox, and then goes on from there."""
    volume = rig.volume(small_image(rig))
    proxy, heirs = ScsiProxy(rig, volume), []

    def take_over_after_the_proof(_):
        if proxy.seen("write"):
            proxy.rule = lambda _: None
            heirs.append(other_host.mount(volume.target.url(), OTHER_NAME, "takeover"))

    with attached(rig, proxy.url, "timeout=3", detach=False) as device:
        proxy.rule = take_over_after_the_proof
        device.write(30 * MIB, marked(b"proof"))
        device.write(31 * MIB, marked(b"ghost"))
        with pytest.raises(OSError):
            device.sync()
    wait_for(lambda: heirs, "the takeover")
    assert stored(volume.image, 31 * MIB) != marked(b"ghost")


def test_a_copy_of_a_running_host_never_shares_the_lun_with_it(rig, other_host):
    """The copy has the holder's key, and takes it for that of its own dead mount."""
    volume, holder = start_holder(rig, mailbox=True, fs="xfs")
    shutil.copytree(rig.env["BASS_STATE_DIR"], other_host.env["BASS_STATE_DIR"])
    at = other_host.directory()
    if other_host.bassctl("mount", volume.url, at, check=False).returncode == 0:
        assert_fenced(
            rig, volume, holder, background(write_synced, holder, "file", marked(b"ghost"))
        )
        other_host.bassctl("umount", at)
    else:
        write_synced(holder, "file", b"still mine")
