"""What Kubernetes objects say stays text, and secrets stay secret. The unit tests have more."""

import stat

import pytest

from tests.lab import MIB, Chap, Rig, Volume
from tests.lab.csi import CallError, CsiVolume, Plugin, StorageClass, static


def record_runs(plugin: Plugin, *programs: str):
    """Returns the file that gets the arguments and the environment of each."""
    record = plugin.directory / "runs"
    record.touch()
    for program in programs:
        plugin.intercept(program, f'echo {program} "$@" >>{record}; env >>{record}; real "$@"')
    return record


def test_nothing_names_a_path_of_the_host(rig: Rig, plugin: Plugin, volume: Volume) -> None:
    runs, path = record_runs(plugin, "bassctl", "rbd"), rig.disk()
    options = [f"{name}={path}" for name in ("cache", "credentials", "ceph-conf", "mountpoint")]
    for bad in (
        static(str(path)),
        static(f"{volume.url}\nsource={path}"),
        *(static(volume.url, option) for option in (*options, "takeover")),
        static(volume.url, f"memory=16M\ncache={path}"),
        static(volume.url, flags=(f"noatime,cache={path}",)),
        static(volume.url, flags=(f"journal_path={path}",)),
        static(volume.url, fs="ext4/../../bin/sh"),
        static(volume.url, mode="MULTI_NODE_MULTI_WRITER"),
        static(volume.url, mode="MULTI_NODE_READER_ONLY"),
    ):
        for call in (plugin.attach, plugin.stage):
            with pytest.raises(CallError, match="^InvalidArgument"):
                call(bad)
    assert runs.read_text() == ""


def test_a_pod_cannot_describe_a_volume_itself(plugin: Plugin, volume: Volume) -> None:
    with pytest.raises(CallError, match="^FailedPrecondition: .* is not staged"):
        plugin.publish(static(volume.url))
    assert plugin.mounts() == []


def test_a_volume_handle_is_no_path(rig: Rig, plugin: Plugin, volume: Volume) -> None:
    bystander = plugin.run_directory / "bystander"
    bystander.mkdir(parents=True)
    data = CsiVolume("../../bystander", {"source": volume.url})
    plugin.start_pod(data)
    assert list(bystander.iterdir()) == []
    plugin.end_pod(data)
    assert bystander.exists()


def test_a_claims_name_is_only_text(storage: StorageClass) -> None:
    names = ["../other/image", "--help", "a@b", "a\nb", '{"image": "x"}', "\u00e9" * 64]
    volumes = [storage.create(name) for name in names]
    assert all(volume.id.startswith(f"rbd://{storage.pool}/bass-csi-") for volume in volumes)
    assert len(storage.images()) == len(names)


def test_only_the_drivers_own_images_are_touched(storage: StorageClass) -> None:
    rbd, own = storage.cluster.rbd, storage.create("claim")
    spec = own.id.removeprefix("rbd://")
    plain, lookalike, copy = (f"{storage.pool}/plain", spec[:-4] + "0000", spec[:-4] + "1111")
    snapshot_lookalike = lookalike.replace("-volume-", "-snapshot-")
    for foreign in (plain, lookalike, snapshot_lookalike):
        rbd("create", "--size=16M", foreign)
    rbd("snap", "create", f"{snapshot_lookalike}@content")
    rbd("copy", spec, copy)  # with its metadata
    before = rbd("ls", "--long", storage.pool).stdout

    name = spec.rpartition("/")[2]
    for no_id in (plain, f"rbd://{plain}", spec, f"{own.id}@x", f"rbd://{storage.pool}/../{name}"):
        storage.delete(no_id)
        storage.delete_snapshot(no_id)
        with pytest.raises(CallError, match="^NotFound"):
            storage.expand(no_id, 64 * MIB)
    storage.delete_snapshot(own.id)
    for call in (
        lambda: storage.delete(f"rbd://{lookalike}"),
        lambda: storage.delete(f"rbd://{copy}"),
        lambda: storage.expand(f"rbd://{lookalike}", 64 * MIB),
        lambda: storage.snapshot("snapshot", f"rbd://{lookalike}"),
        lambda: storage.delete_snapshot(f"rbd://{snapshot_lookalike}"),
        lambda: storage.create("restored", snapshot=f"rbd://{snapshot_lookalike}"),
    ):
        with pytest.raises(CallError, match="^FailedPrecondition: .* not created by bass-csi"):
            call()
    assert rbd("ls", "--long", storage.pool).stdout == before


def test_another_tenants_snapshot_is_not_restored(rig: Rig, storage: StorageClass) -> None:
    snapshot = storage.snapshot("snapshot", storage.create("claim").id)
    other = StorageClass(Plugin(rig), storage.cluster, storage.secrets)
    with pytest.raises(CallError, match="^InvalidArgument: the snapshot .* is not in"):
        other.create("stolen", snapshot=snapshot)
    assert other.images() == []


def assert_kept_secret(rig: Rig, plugin: Plugin, runs, *secrets: str) -> None:
    """For a volume that is staged, and a record of the programs that were run."""
    modes = {stat.S_IMODE(path.stat().st_mode) for path in plugin.kept_files()}
    assert modes == {0o600}
    logs = "".join(log.read_text() for log in rig.path.glob("*.log"))
    said = runs.read_text() + logs + str(plugin.mounts())
    assert "bassctl mount" in said and "NodeStageVolume" in said
    assert [secret for secret in secrets if secret in said] == []


def test_chap_secrets(rig: Rig, plugin: Plugin) -> None:
    chap = Chap("node", "quo\"te's;#pass", "storage", "battery-staple")
    lun = rig.volume(target=rig.target(chap=chap))
    secrets = {
        "username": chap.username,
        "password": f"{chap.password}\n",
        "target-username": chap.target_username,
        "target-password": chap.target_password,
    }
    runs = record_runs(plugin, "bassctl")
    with pytest.raises(CallError):
        plugin.stage(static(lun.url, secrets={**secrets, "target-password": "mistaken-staple"}))
    assert plugin.kept_files() == []

    volume = static(lun.url, secrets=secrets)
    plugin.start_pod(volume)
    assert_kept_secret(rig, plugin, runs, ";#pass", "-staple")
    plugin.end_pod(volume)
    assert plugin.kept_files() == []


def test_ceph_keys(rig: Rig, plugin: Plugin, storage: StorageClass) -> None:
    runs, key = record_runs(plugin, "bassctl", "rbd"), storage.secrets["key"]
    volume = storage.create("claim")
    wrong_key = storage.cluster.key("admin")
    for bad in (key[:-4], wrong_key):
        with pytest.raises(CallError) as raised:
            plugin.stage(CsiVolume(volume.id, {}, {**storage.secrets, "key": bad}))
        assert bad not in str(raised.value)
    plugin.start_pod(volume)
    assert_kept_secret(rig, plugin, runs, key[:-4], wrong_key)


def test_a_secret_that_a_program_repeats_goes_no_further(plugin: Plugin, volume: Volume) -> None:
    plugin.intercept("bassctl", 'cat "$BASS_RUN_DIR"/csi/*/*/credentials >&2; exit 1')
    with pytest.raises(CallError, match=r'password = "\(secret\)"'):
        plugin.attach(static(volume.url, secrets={"username": "node", "password": "horse"}))
    assert "horse" not in plugin.process.output()
