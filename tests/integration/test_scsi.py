"""Commands reach the LUN that was named, and count as done only if the target did them."""

import time

import pytest

from tests.lab import MIB, run, scsi_proxy, wait_for
from tests.lab.background import PATIENCE, background, still_waits
from tests.lab.commands import refusal, refused_mount
from tests.lab.contents import BLOCK, marked, small_image, stored
from tests.lab.device import attached
from tests.lab.files import write_synced, write_until_mailbox_is_on
from tests.lab.rig import DATA_LUN, MAILBOX_LUN
from tests.lab.scsi_proxy import Refusal, ScsiProxy
from tests.lab.stack import on_both_targets
from tests.lab.store import StorageHost
from tests.lab.target import remove_when_idle


def once(kind, answer):
    answers = [answer]
    return lambda command: answers.pop() if answers and command.kind == kind else None


@pytest.mark.parametrize("number", [257, 16641], ids=["as SAM has it", "as Linux shows it"])
def test_a_lun_above_255_is_not_taken_for_a_low_one(rig, number):
    low, high, target = small_image(rig), small_image(rig), rig.target()
    untouched = low.path.read_bytes()
    target.add_lun(1, low.path)
    target.add_mailbox(2, rig.mailbox(low.path))
    target.add_lun(257, high.path)
    target.add_mailbox(258, rig.mailbox(high.path))
    for mailbox in ("auto", "258"):
        with rig.mount(target.url(number), f"mailbox={mailbox}") as mount:
            write_synced(mount, mailbox, marked(b"high"))
            assert mount.status()["features"]["mailbox"] == {"state": "on", "reason": "LUN 258"}
    assert high.read_file("auto") == high.read_file("258") == marked(b"high")
    assert low.path.read_bytes() == untouched


def test_the_reset_after_a_crash_goes_to_the_high_lun(rig):
    """A reset of LUN 1 would make its own mount reconnect."""
    volume = rig.volume(small_image(rig), mailbox=False)
    volume.target.add_lun(257, small_image(rig).path)
    with rig.mount(volume) as neighbour:
        crashed = rig.mount(volume.target.url(257))
        crashed.kill()
        rig.mount(volume.target.url(257), at=crashed.path).umount()
        write_synced(neighbour, "file", marked(b"file"))
        assert neighbour.stats()["reconnects"] == 0


def test_a_lun_that_the_target_does_not_list_is_refused_with_those_it_does(rig, volume):
    volume.target.add_lun(300, small_image(rig).path)
    for number in (0, 7, 257):
        assert refusal(rig, "attach", volume.target.url(number)).endswith("LUNs: 1, 300\n")
    with rig.mount(volume, "mailbox=258") as mount:
        assert mount.feature("mailbox") == "failed"


@pytest.mark.slow
def test_a_lun_is_found_among_hundreds(rig):
    image, filler, target = small_image(rig), rig.image(None, MIB), rig.target()
    for number in range(1, 260):
        store = ("--backing-store", filler.path, "--bstype=null")
        target.admin("logicalunit", "new", "--tid=1", "--lun", number, *store)
    target.add_lun(300, image.path)
    target.add_mailbox(301, rig.mailbox(image.path))
    with rig.mount(target.url(300)) as mount:
        assert mount.feature("mailbox") == "on"


NOT_DONE = {
    "target failure": scsi_proxy.TARGET_FAILURE,
    "no sense": Refusal(0x02),
    "deferred and recovered": Refusal(0x02, 0x01, 0x1701, deferred=True),
    "condition met": Refusal(0x04),
    "aca active": Refusal(0x30),
    "standby": scsi_proxy.STANDBY,
}


@on_both_targets
def test_a_command_that_was_not_done_is_done_again(rig, mailbox):
    host = StorageHost(rig, rig.image(None, 16 * MIB), mailbox)
    proxy = ScsiProxy(rig, host.volume)
    kinds = ["batch"] if mailbox else ["write", "flush"]
    cases = [(kind, name) for kind in kinds for name in NOT_DONE]
    with attached(rig, proxy.url, "cache=off") as device:
        for place, (kind, name) in enumerate(cases, 1):
            device.write(0, marked(b"proves the mailbox %d" % place))
            device.sync()
            proxy.rule = once(kind, NOT_DONE[name])
            device.write(place * BLOCK, marked(name.encode()))
            device.sync()
            assert stored(host.image, place * BLOCK) == marked(name.encode()), (kind, name)
            proxy.rule = once("read", NOT_DONE[name])
            assert device.read(place * BLOCK) == marked(name.encode()), name
    assert sum(bool(command.refusal) for command in proxy.commands) == 2 * len(cases)


@pytest.mark.parametrize(
    "answer",
    [Refusal(0x00), scsi_proxy.TARGET_FAILURE, Refusal(0x02)],
    ids=["good without data", "target failure", "no sense"],
)
def test_a_read_that_never_brings_data_fails_alone(rig, answer):
    proxy = ScsiProxy(rig, rig.volume(rig.image(None, 16 * MIB), mailbox=False))
    with attached(rig, proxy.url) as device:
        proxy.rule = lambda command: answer if command.kind == "read" else None
        with pytest.raises(OSError):
            device.read(MIB)
        assert device.stats()["reconnects"] == 0


def test_a_deferred_error_on_a_read_has_the_unflushed_writes_sent_again(rig):
    proxy = ScsiProxy(rig, rig.volume(rig.image(None, 16 * MIB), mailbox=False))
    with attached(rig, proxy.url) as device:

        def lose_the_write(command):
            if command.kind == "read" and len(proxy.seen("write")) == 1 and not lost:
                lost.append(command)
                return Refusal(0x02, 0x03, 0x0C00, deferred=True)
            return scsi_proxy.BUSY if command.kind == "flush" and not lost else None

        lost, proxy.rule = [], lose_the_write
        device.write(MIB, marked(b"cached"))
        wait_for(lambda: proxy.seen("write"), "the write")
        assert device.read(2 * MIB) == bytes(BLOCK)
        device.sync()
        assert [bytes(c.data) for c in proxy.seen("write")] == [marked(b"cached")] * 2


@on_both_targets
def test_a_recovered_error_is_no_error(rig, mailbox):
    volume = rig.volume(small_image(rig), mailbox=mailbox)
    volume.image.write_files({"cold": marked(b"cold", 64 * BLOCK)})
    proxy = ScsiProxy(rig, volume)
    proxy.rule = lambda command: scsi_proxy.RECOVERED_ERROR if command.kind != "other" else None
    with rig.mount(proxy.url) as mount:
        assert (mount.path / "cold").read_bytes() == marked(b"cold", 64 * BLOCK)
        write_synced(mount, "file", marked(b"file"))
        assert (mount.stats()["replays"], mount.stats()["target_errors"]) == (0, 0)
    assert volume.image.read_file("file") == marked(b"file")


@pytest.mark.parametrize(
    ("answer", "words"),
    [(scsi_proxy.STANDBY, "on standby"), (scsi_proxy.TARGET_FAILURE, "target failure")],
)
def test_a_lun_that_cannot_serve_says_why_at_the_mount(rig, volume, answer, words):
    proxy = ScsiProxy(rig, volume)
    proxy.rule = lambda command: answer if command.lun == DATA_LUN else None
    assert words in refused_mount(rig, proxy.url)


def test_answers_are_followed_with_header_digests(rig):
    volume = rig.volume(small_image(rig))
    volume.image.write_files({"cold": marked(b"cold", 2 * MIB)})
    volume.target.admin("target", "update", "--tid=1", "--name=HeaderDigest", "--value=CRC32C")
    with rig.mount(volume) as mount:
        assert (mount.path / "cold").read_bytes() == marked(b"cold", 2 * MIB)
        write_synced(mount, "file", marked(b"file"))
        assert mount.stats()["reconnects"] == 0


@on_both_targets
def test_other_luns_come_and_go_without_a_reconnect(rig, mailbox):
    volume = rig.volume(small_image(rig), mailbox=mailbox)
    with rig.mount(volume) as mount:
        for number in (3, 4):
            volume.target.add_lun(number, rig.image(None, MIB).path)
            write_synced(mount, f"after {number}", marked(b"file"))
        remove_when_idle(volume.target, 3)
        write_synced(mount, "last", marked(b"last"))
        assert (mount.stats()["reconnects"], mount.stats()["replays"]) == (0, 0)
    assert volume.image.read_file("last") == marked(b"last")


def test_a_mailbox_that_is_added_later_is_found(rig):
    volume = rig.volume(small_image(rig), mailbox=False)
    with rig.mount(volume) as mount:
        volume.target.add_mailbox(MAILBOX_LUN, rig.mailbox(volume.image.path))
        write_until_mailbox_is_on(mount)
        assert mount.stats()["reconnects"] == 0


def test_a_lun_that_gets_the_mailboxs_product_id_only_later_is_found(rig):
    """tgt takes two commands for it, and announces only the first."""
    volume = rig.volume(small_image(rig), mailbox=False)
    proxy = ScsiProxy(rig, volume)
    with rig.mount(proxy.url) as mount:
        volume.target.add_lun(MAILBOX_LUN, rig.mailbox(volume.image.path).path)
        wait_for(lambda: any(c.lun == MAILBOX_LUN for c in proxy.commands), "the first look")
        write_synced(mount, "file", marked(b"file"))
        volume.target.update_lun(MAILBOX_LUN, product_id="BASS-MAILBOX")
        wait_for(lambda: mount.feature("mailbox") != "off", "the mailbox")


def replace_lun(volume, number, image):
    remove_when_idle(volume.target, number)
    volume.target.add_lun(number, image.path)


def test_a_disk_that_takes_an_idle_mailboxs_number_gets_no_batch(rig):
    volume, stranger = rig.volume(rig.image(None, 16 * MIB)), rig.image(None, MIB)
    with attached(rig, volume.url) as device:
        device.write(0, marked(b"proof"))
        device.sync()
        replace_lun(volume, MAILBOX_LUN, stranger)
        wait_for(lambda: device.stats()["reconnects"], "the change to be noticed")
        device.write(BLOCK, marked(b"later"))
        device.sync()
    assert stored(volume.image, BLOCK) == marked(b"later")
    assert stranger.path.read_bytes() == bytes(MIB)


def test_a_sync_is_not_answered_by_a_disk_that_has_just_taken_the_mailboxs_number(rig):
    volume = rig.volume(rig.image(None, 16 * MIB))
    with attached(rig, volume.url) as device:
        device.write(0, marked(b"proof"))
        device.sync()
        replace_lun(volume, MAILBOX_LUN, rig.image(None, MIB))
        time.sleep(0.02)
        device.write(BLOCK, marked(b"later"))
        device.sync()
        assert stored(volume.image, BLOCK) == marked(b"later")


def test_a_sync_waits_for_a_slow_poll_without_flushing_again_and_doubts_a_failed_one(rig):
    proxy = ScsiProxy(rig, rig.volume(rig.image(None, 16 * MIB)))
    with attached(rig, proxy.url) as device:
        device.write(0, marked(b"proof"))
        device.sync()
        proxy.rule = lambda c: scsi_proxy.BUSY if c.opcode == scsi_proxy.RESERVE_IN else None
        wait_for(lambda: proxy.commands[-1].refusal, "a poll")
        batches = device.stats()["batches"]
        device.write(BLOCK, marked(b"later"))
        syncing = background(device.sync)
        assert still_waits(syncing) and device.stats()["batches"] - batches <= 2

        errors = [scsi_proxy.MEDIUM_ERROR]
        proxy.rule = (
            lambda c: errors.pop() if errors and c.opcode == scsi_proxy.RESERVE_IN else None
        )
        syncing.result(PATIENCE)
        assert device.stats()["replays"] == 1


def test_a_disk_that_takes_the_data_luns_number_is_noticed_and_left_alone(rig):
    volume, stranger = rig.volume(small_image(rig), mailbox=False), small_image(rig)
    untouched = stranger.path.read_bytes()
    with rig.mount(volume) as mount:
        mount.flush()
        replace_lun(volume, DATA_LUN, stranger)
        wait_for(lambda: "a different LUN" in mount.status()["reason"], "the change to be noticed")
        writer = background(write_synced, mount, "file", marked(b"file"))
        assert still_waits(writer)
        replace_lun(volume, DATA_LUN, volume.image)
        writer.result(PATIENCE)
    assert stranger.path.read_bytes() == untouched


def test_without_a_reservation_a_change_of_luns_has_unflushed_writes_sent_again(rig):
    proxy = ScsiProxy(rig, rig.volume(rig.image(None, 16 * MIB), mailbox=False))
    unknown, change = Refusal(0x02, 0x05, 0x2000), once("flush", scsi_proxy.LUNS_CHANGED)
    proxy.rule = lambda c: unknown if c.opcode == scsi_proxy.RESERVE_IN else None
    with attached(rig, proxy.url, "takeover") as device:
        proxy.rule = lambda c: unknown if c.opcode == scsi_proxy.RESERVE_IN else change(c)
        device.write(MIB, marked(b"cached"))
        device.sync()
        assert len(proxy.seen("write")) == 2


def test_a_renumbered_target_is_explained_and_can_be_put_right(rig, volume):
    with rig.mount(volume) as mount:
        volume.target.tid = 2
        volume.target.restart()
        wait_for(lambda: "controller_tid" in mount.status()["reason"], "the advice")
        volume.target.tid = 1
        volume.target.restart()
        write_synced(mount, "file", marked(b"file"))


@pytest.mark.parametrize("overlay", ["overlay=on", "overlay=off"])
@pytest.mark.parametrize("fs", ["ext4", "xfs"])
def test_the_first_fstrim_tells_whether_the_lun_can_discard(rig, fs, overlay):
    volume = rig.volume(small_image(rig, fs))
    with rig.mount(volume, overlay) as mount:
        assert "not supported" in run("fstrim", mount.path, check=False).stderr
    volume.target.update_lun(DATA_LUN, thin_provisioning=1)
    with rig.mount(volume, overlay) as mount:
        run("fstrim", mount.path)
