"""A volume can leave a node that does not let go, and that node cannot take it back."""

import os
from pathlib import Path

import pytest

from tests.lab import MIB, Rig, Volume
from tests.lab.csi import CallError, Plugin, StorageClass, static
from tests.lab.scsi_proxy import Refusal, ScsiProxy

HELD = "^FailedPrecondition: .* is held by a mount"


def store(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def test_a_volume_leaves_a_dead_node(rig: Rig, plugin: Plugin, existing) -> None:
    old, volume = Plugin(rig), existing.volume
    store(old.start_pod(volume) / "old", b"synced")
    old.die()

    store(plugin.start_pod(volume) / "new", b"moved")
    assert "takeover" not in plugin.mounts()[0]["options"]
    plugin.end_pod(volume)
    with existing.stored().mounted() as root:
        assert [(root / name).read_bytes() for name in ("old", "new")] == [b"synced", b"moved"]


def test_a_node_that_still_runs_is_shut_out_for_good(rig: Rig, plugin: Plugin, existing) -> None:
    first, old, volume = Plugin(rig), Plugin(rig), existing.volume
    first.start_pod(volume)
    first.die()
    # So the old node has once been allowed to take over.
    old_attachment = plugin.attach(volume, old)
    assert old_attachment
    old.stage(volume, old_attachment)
    old_pod = old.publish(volume)
    store(old_pod / "file", b"old")

    new_pod = plugin.start_pod(volume)
    assert (new_pod / "file").read_bytes() == b"old"
    store(new_pod / "file", b"new")
    with pytest.raises(OSError):
        store(old_pod / "file", b"late")
    old.wait_until_abnormal(volume)
    with pytest.raises(CallError, match="^FailedPrecondition"):
        old.publish(volume, "another")
    old.unpublish(volume)
    with pytest.raises(CallError, match=HELD):
        old.stage(volume, old_attachment)
    old.unstage(volume)
    assert (old.mounts(), old.kept_files()) == ([], [])

    store(new_pod / "more", b"still")
    plugin.end_pod(volume)
    image = existing.stored()
    assert [image.read_file(name) for name in ("file", "more")] == [b"new", b"still"]
    image.fsck()


def test_an_attachment_that_was_never_used_takes_nothing(
    rig: Rig, plugin: Plugin, existing
) -> None:
    dead, slow, volume = Plugin(rig), Plugin(rig), existing.volume
    when_free = plugin.attach(volume, slow)
    dead.start_pod(volume)
    dead.die()
    when_dead = plugin.attach(volume, slow)

    pod = plugin.start_pod(volume)
    for attachment in (when_free, when_dead):
        with pytest.raises(CallError, match=HELD):
            slow.stage(volume, attachment)
    store(pod / "file", b"undisturbed")


def test_a_node_gets_its_volume_back_after_its_own_crash(plugin: Plugin, existing) -> None:
    volume = existing.volume
    attachment = plugin.attach(volume)
    store(plugin.stage(volume, attachment) / "file", b"synced")
    plugin.die()
    plugin.run_directory.rename(plugin.directory / "run before the boot")
    plugin.start()
    assert (plugin.stage(volume, attachment) / "file").read_bytes() == b"synced"


def test_an_image_moves_after_its_lock_has_been_broken(
    rig: Rig, plugin: Plugin, storage: StorageClass
) -> None:
    """As `rbd` does to a dead node's, when it takes a snapshot."""
    old, volume = Plugin(rig), storage.create("claim")
    store(old.start_pod(volume) / "file", b"synced")
    old.die()
    image = storage.image(volume)
    (lock,) = image.lockers()
    storage.cluster.rbd("lock", "rm", image.spec, lock["id"], lock["locker"])
    assert (plugin.start_pod(volume) / "file").read_bytes() == b"synced"


def test_an_image_is_not_taken_from_another_program(plugin: Plugin, storage: StorageClass) -> None:
    volume = storage.create("claim")
    image = storage.image(volume)
    storage.cluster.rbd("lock", "add", image.spec, "a virtual machine's")
    with pytest.raises(CallError, match="is locked by"):
        plugin.start_pod(volume)
    assert len(image.lockers()) == 1


def test_writes_of_a_node_that_was_cut_off_never_land(rig: Rig, plugin: Plugin) -> None:
    lun, old = rig.volume(rig.image(size=32 * MIB)), Plugin(rig)
    by_old, by_new = static(lun.url), static(lun.target.url())
    old_pod = old.start_pod(by_old)
    store(old_pod / "file", b"old")

    with (old_pod / "file").open("r+b", buffering=0) as late:
        lun.network.stall()
        late.write(b"bad")
        store(plugin.start_pod(by_new) / "file", b"new")
        plugin.end_pod(by_new)
        lun.network.resume()
        with pytest.raises(OSError):
            os.fsync(late.fileno())
    old.end_pod(by_old)
    assert (old.mounts(), lun.image.read_file("file")) == ([], b"new")


def test_a_volume_moves_while_its_first_portal_is_down(
    rig: Rig, plugin: Plugin, volume: Volume
) -> None:
    old, data = Plugin(rig), static(volume.url, f"portal={volume.target.port}")
    old.start_pod(data)
    old.die()
    when_up = plugin.attach(data)
    volume.network.refuse()
    assert plugin.attach(data) == when_up != {}


def test_a_target_without_reservations_is_refused(rig: Rig, plugin: Plugin, volume: Volume) -> None:
    reserve_in_and_out, unknown_command = (0x5E, 0x5F), Refusal(0x02, 0x05, 0x2000)
    proxy = ScsiProxy(rig, volume)
    proxy.rule = lambda command: unknown_command if command.opcode in reserve_in_and_out else None
    for call in (plugin.attach, plugin.stage):
        with pytest.raises(CallError, match="^FailedPrecondition: .* no persistent reservations"):
            call(static(proxy.url))
    assert proxy.seen("write") == []
