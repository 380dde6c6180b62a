"""A static volume on one node: mounting, formatting, statistics and health."""

import errno
import os

import pytest

from tests.lab import MIB, Rig, Volume, run, wait_for
from tests.lab.csi import CallError, Plugin, static
from tests.lab.host import mounts_under


@pytest.mark.parametrize("fs", ["ext4", "xfs"])
def test_a_blank_lun_is_formatted_once(rig: Rig, plugin: Plugin, fs: str) -> None:
    lun = rig.volume(rig.image(None))
    volume = static(lun.url, fs=fs)
    (plugin.start_pod(volume) / "first").write_text("1")
    plugin.end_pod(volume)
    volume.fs = "xfs" if fs == "ext4" else "ext4"
    (plugin.start_pod(volume) / "second").write_text("2")
    plugin.end_pod(volume)

    assert run("blkid", "-po", "value", "-sTYPE", lun.image.path).stdout.strip() == fs
    assert [lun.image.read_file(name) for name in ("first", "second")] == [b"1", b"2"]
    assert (plugin.mounts(), plugin.kept_files(), mounts_under(plugin.directory)) == ([], [], [])
    assert not plugin.target_path(volume).exists()


RAID_SUPERBLOCK = bytes.fromhex("fc4e2ba9 00000000 5a000000")


@pytest.mark.parametrize(
    ("offset", "content"),
    [(16 * MIB - 1, b"x"), (32 * MIB - 65536, RAID_SUPERBLOCK)],
    ids=["no signature", "a signature at the end"],
)
def test_a_lun_that_is_not_blank_is_left_alone(
    rig: Rig, plugin: Plugin, offset: int, content: bytes
) -> None:
    image = rig.image(None, 32 * MIB)
    with image.path.open("r+b") as file:
        os.pwrite(file.fileno(), content, offset)
    before = image.path.read_bytes()
    with pytest.raises(CallError, match="has no file system|holds a RAID member"):
        plugin.stage(static(rig.volume(image, mailbox=False).url))
    assert image.path.read_bytes() == before
    assert (plugin.mounts(), plugin.kept_files()) == ([], [])


@pytest.mark.parametrize("program", ["wipefs", "cmp"])
def test_a_lun_that_cannot_be_read_is_not_blank(rig: Rig, plugin: Plugin, program: str) -> None:
    image = rig.image(None, 32 * MIB)
    plugin.intercept(program, "echo Input/output error >&2; exit 2")
    with pytest.raises(CallError, match="cannot tell whether .* is blank: Input/output error"):
        plugin.stage(static(rig.volume(image, mailbox=False).url))
    assert image.path.read_bytes() == bytes(32 * MIB)


def test_a_read_only_lun_is_neither_written_nor_formatted(rig: Rig, plugin: Plugin) -> None:
    image, blank = rig.image(size=32 * MIB), rig.image(None, 32 * MIB)
    image.write_files({"file": b"stored"})
    before = image.path.read_bytes()
    data = static(rig.volume(image).url, flags=("ro",))
    assert (plugin.start_pod(data) / "file").read_bytes() == b"stored"
    plugin.end_pod(data)
    with pytest.raises(CallError, match="has no file system"):
        plugin.stage(static(rig.volume(blank).url, mode="SINGLE_NODE_READER_ONLY"))
    assert (image.path.read_bytes(), blank.path.read_bytes()) == (before, bytes(32 * MIB))


def test_one_pod_may_have_it_read_only(plugin: Plugin, volume: Volume) -> None:
    data = static(volume.url)
    writer = plugin.start_pod(data)
    reader = plugin.publish(data, "reader", readonly=True)
    (writer / "file").write_text("written")
    assert (reader / "file").read_text() == "written"
    with pytest.raises(OSError) as raised:
        (reader / "file").write_text("")
    assert raised.value.errno == errno.EROFS
    with pytest.raises(CallError, match="^AlreadyExists"):
        plugin.publish(data, "reader", readonly=False)


def test_options_and_mount_flags_apply(plugin: Plugin, volume: Volume) -> None:
    pod = plugin.start_pod(static(volume.url, "compress=off, memory=16M", flags=("noexec",)))
    assert os.statvfs(pod).f_flag & os.ST_NOEXEC
    assert plugin.mounts()[0]["features"]["compress"]["state"] == "off"
    with pytest.raises(CallError, match="^AlreadyExists"):
        plugin.stage(static(volume.url, "compress=on"))


def test_statistics_and_health(plugin: Plugin, volume: Volume) -> None:
    data = static(volume.url)
    pod = plugin.start_pod(data)
    with (pod / "file").open("wb") as file:
        file.write(bytes(8 * MIB))
        os.fsync(file.fileno())
    stats, space = plugin.stats(data), os.statvfs(pod)
    usage = {each.pop("unit"): {k: int(v) for k, v in each.items()} for each in stats["usage"]}
    assert usage["BYTES"]["total"] == space.f_blocks * space.f_frsize
    assert usage["BYTES"]["available"] == space.f_bavail * space.f_frsize
    assert 8 * MIB <= usage["BYTES"]["used"] < 9 * MIB
    assert usage["INODES"]["used"] == space.f_files - space.f_ffree
    assert stats["volume_condition"] == {"abnormal": False, "message": "ok"}

    volume.target.kill()
    assert plugin.wait_until_abnormal(data).startswith("degraded: ")


@pytest.mark.parametrize("overlay", ["on", "off"])
def test_the_next_pod_gets_a_new_mount_after_bassd_has_died(
    plugin: Plugin, volume: Volume, overlay: str
) -> None:
    data = static(volume.url, f"overlay={overlay}")
    plugin.start_pod(data)
    plugin.kill_mounts()
    assert plugin.wait_until_abnormal(data).startswith("dead: ")

    (plugin.publish(data, "next") / "next").write_text("1")
    assert "delete the pod" in plugin.wait_until_abnormal(data)
    (plugin.publish(data) / "same").write_text("2")
    plugin.unpublish(data, "next")
    plugin.end_pod(data)
    assert [volume.image.read_file(name) for name in ("next", "same")] == [b"1", b"2"]


def test_a_dead_mount_is_unstaged(plugin: Plugin, volume: Volume) -> None:
    data = static(volume.url)
    plugin.start_pod(data)
    plugin.kill_mounts()
    plugin.end_pod(data)
    assert (plugin.mounts(), plugin.kept_files(), mounts_under(plugin.directory)) == ([], [], [])


def test_a_mount_without_a_record_is_left_alone(plugin: Plugin, volume: Volume) -> None:
    data = static(volume.url)
    plugin.bassctl("mount", volume.url, plugin.staging_path(data))
    with pytest.raises(CallError, match="^AlreadyExists: something else is mounted"):
        plugin.stage(data)
    with pytest.raises(CallError, match="^FailedPrecondition: .* no record"):
        plugin.unstage(data)
    assert len(plugin.mounts()) == 1


def test_unstaging_drops_no_write_while_the_target_is_away(plugin: Plugin, volume: Volume) -> None:
    volume.image.write_files({"file": b"old"})
    data = static(volume.url, "timeout=1")
    pod = plugin.start_pod(data)
    assert (pod / "file").read_bytes() == b"old"
    with (pod / "file").open("r+b") as file:
        volume.network.refuse()
        volume.network.cut()
        file.write(b"new")
    plugin.unpublish(data)

    def is_unstaged() -> bool:
        try:
            plugin.unstage(data)
        except CallError as error:
            print(error)
            return False
        return True

    assert not is_unstaged()
    assert len(plugin.mounts()) == 1

    volume.network.resume()
    wait_for(is_unstaged, "a repeat to succeed, once the errors have been told")
    assert volume.image.read_file("file") == b"new"
