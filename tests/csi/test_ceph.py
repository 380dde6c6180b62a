"""Volumes and snapshots that the driver creates."""

import errno
import json
import os

import pytest

from tests.lab import MIB, Rig
from tests.lab.csi import CallError, Plugin, StorageClass, static


def test_a_volume_from_its_claim_to_its_deletion(
    rig: Rig, plugin: Plugin, storage: StorageClass
) -> None:
    volume = storage.create("claim", 300 * MIB, "xfs", options="compress=off,memory=16M")
    pod = plugin.start_pod(volume)
    assert "memory=16M" in plugin.mounts()[0]["options"]
    (pod / "file").write_text("stored")
    blocks = os.statvfs(pod).f_blocks

    for size in (400 * MIB, 400 * MIB, 300 * MIB):
        assert storage.expand(volume.id, size)["capacity_bytes"] == str(400 * MIB)
        plugin.call("NodeExpandVolume", volume_id=volume.id, volume_path=pod)
    assert (os.statvfs(pod).f_blocks - blocks) * 4096 == 100 * MIB

    with pytest.raises(CallError, match="^FailedPrecondition: .* is still in use"):
        storage.delete(volume.id)
    plugin.end_pod(volume)
    assert storage.image(volume).export(rig.directory()).read_file("file") == b"stored"
    storage.delete(volume.id)
    assert (storage.images(), plugin.kept_files()) == ([], [])


def test_a_snapshot_of_a_mounted_volume_is_restored_beside_it(
    rig: Rig, plugin: Plugin, storage: StorageClass
) -> None:
    original = storage.create("original", 300 * MIB, "xfs")
    pod = plugin.start_pod(original)
    (pod / "file").write_text("not synced")
    snapshot = storage.snapshot("snapshot", original.id)
    (pod / "file").write_text("later")

    restored = storage.create("restored", 400 * MIB, "xfs", snapshot)
    restored_pod = plugin.start_pod(restored)
    assert (os.statvfs(restored_pod).f_blocks - os.statvfs(pod).f_blocks) * 4096 == 100 * MIB
    plugin.end_pod(restored)
    plugin.end_pod(original)
    storage.delete(original.id)
    storage.delete_snapshot(snapshot)
    assert storage.image(restored).export(rig.directory()).read_file("file") == b"not synced"


@pytest.mark.parametrize("order", ["012", "210", "102"])
def test_deleting_in_any_order_frees_everything(
    rig: Rig, storage: StorageClass, order: str
) -> None:
    original = storage.create("original", 16 * MIB)
    storage.cluster.rbd(
        "bench", storage.image(original).spec, "--io-type=write", "--io-total=4K", "--io-threads=1"
    )
    content = storage.image(original).export(rig.directory()).path.read_bytes()
    assert any(content)
    snapshot = storage.snapshot("snapshot", original.id)
    restored = storage.create("restored", 16 * MIB, snapshot=snapshot)

    left = {"0": original, "2": restored}
    for step in order:
        if step == "1":
            storage.delete_snapshot(snapshot)
        else:
            storage.delete(left.pop(step).id)
        for volume in left.values():
            assert storage.image(volume).export(rig.directory()).path.read_bytes() == content
    assert storage.images() == []


def test_a_snapshot_that_was_given_up_does_not_keep_its_volume(
    plugin: Plugin, storage: StorageClass
) -> None:
    volume = storage.create("claim")
    plugin.intercept("rbd", 'case "$*" in *" clone "*) exit 5;; esac; real "$@"')
    with pytest.raises(CallError):
        storage.snapshot("snapshot", volume.id)
    storage.delete(volume.id)
    assert storage.images() == []


def test_an_administrators_snapshot_keeps_its_volume(storage: StorageClass) -> None:
    volume = storage.create("claim")
    storage.cluster.rbd("snap", "create", f"{storage.image(volume).spec}@backup")
    with pytest.raises(CallError, match='^FailedPrecondition: .* "backup"'):
        storage.delete(volume.id)
    snapshots = storage.cluster.rbd(
        "snap", "ls", "--format=json", storage.image(volume).spec
    ).stdout
    assert [each["name"] for each in json.loads(snapshots)] == ["backup"]


def test_an_image_is_not_called_deleted_if_ceph_was_never_asked(
    plugin: Plugin, storage: StorageClass
) -> None:
    volume = storage.create("claim")
    plugin.intercept("rbd", f"""echo "rbd: couldn't connect" >&2; exit {errno.ENOENT}""")
    with pytest.raises(CallError, match="^Internal: .*couldn't connect"):
        storage.delete(volume.id)


def test_a_name_stands_for_one_volume(storage: StorageClass) -> None:
    volume = storage.create("claim")
    snapshot = storage.snapshot("snapshot", volume.id)
    with pytest.raises(CallError, match="^AlreadyExists"):
        storage.create("claim", snapshot=snapshot)


@pytest.mark.parametrize("of_snapshot", [False, True])
def test_readers_share_an_image(
    rig: Rig, plugin: Plugin, cluster, secrets, of_snapshot: bool
) -> None:
    image = rig.image(size=32 * MIB)
    image.write_files({"file": b"shared"})
    stored = cluster.store(image)
    if of_snapshot:
        volume = static(stored.snapshot("old").url, secrets=secrets)
    else:
        volume = static(stored.url, secrets=secrets, mode="MULTI_NODE_READER_ONLY")
    for pod in [node.start_pod(volume) for node in (plugin, Plugin(rig))]:
        assert (pod / "file").read_bytes() == b"shared"
        assert os.statvfs(pod).f_flag & os.ST_RDONLY
