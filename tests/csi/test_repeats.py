"""The plugin may be restarted at any moment, and any call may come again."""

import contextlib
import itertools
from collections.abc import Callable

import pytest

from tests.lab import MIB, LabError, Rig, Volume
from tests.lab.background import PATIENCE, background
from tests.lab.csi import CallError, Plugin, StorageClass, repeat_while_aborted, static
from tests.lab.host import mounts_under


def test_mounts_outlive_the_plugin(plugin: Plugin, existing) -> None:
    volume = existing.volume
    with (plugin.start_pod(volume) / "file").open("wb", buffering=0) as file:
        pids = plugin.mounts()[0]["pids"]
        assert plugin.process.stop() == 0
        file.write(b"stopped, ")
        plugin.start()
        plugin.process.kill()
        file.write(b"killed")
        plugin.start()
        plugin.start_pod(volume)
        assert [mount["pids"] for mount in plugin.mounts()] == [pids]
        assert not plugin.stats(volume)["volume_condition"]["abnormal"]
    plugin.end_pod(volume)
    assert existing.stored().read_file("file") == b"stopped, killed"


def test_calls_that_come_together_act_once(rig: Rig, plugin: Plugin) -> None:
    lun = rig.volume(rig.image(None, 32 * MIB))
    volume = static(lun.url)
    plugin.staging_path(volume)

    def together(call: Callable) -> None:
        calls = [background(repeat_while_aborted, lambda: call(volume)) for _ in range(4)]
        for each in calls:
            each.result(PATIENCE)

    together(plugin.stage)
    together(plugin.publish)
    assert mounts_under(plugin.target_path(volume)) == [plugin.target_path(volume)]
    (plugin.target_path(volume) / "file").write_text("once")
    together(plugin.unpublish)
    together(plugin.unstage)
    assert (mounts_under(plugin.directory), lun.image.read_file("file")) == ([], b"once")


def test_a_slow_volume_holds_up_no_other(rig: Rig, plugin: Plugin, volume: Volume) -> None:
    slow, other = static(rig.volume(rig.image(None, 32 * MIB)).url), static(volume.url)
    other.id = "other"
    pause = plugin.pause_in("mkfs.ext4")
    staging = background(plugin.stage, slow)
    pause.wait_until_reached()
    plugin.start_pod(other)
    pause.end()
    staging.result(PATIENCE)


@pytest.mark.parametrize(
    ("program", "pattern"),
    [
        ("bassctl", "attach*"),
        ("mkfs.ext4", "*"),
        ("bassctl", "detach*"),
        ("bassctl", "mount*"),
        ("bassctl", "umount*"),
    ],
)
def test_a_killed_call_is_finished_by_its_repeat(
    rig: Rig, plugin: Plugin, program: str, pattern: str
) -> None:
    lun = rig.volume(rig.image(None, 32 * MIB))
    volume = static(lun.url)
    call = plugin.unstage if pattern == "umount*" else plugin.stage
    if call == plugin.unstage:
        plugin.stage(volume)
    pause = plugin.pause_in(program, pattern)
    background(call, volume)
    pause.wait_until_reached()
    plugin.process.kill()
    plugin.start()

    # The program that the killed plugin had started is still at work.
    with pytest.raises(CallError, match="^Aborted"):
        call(volume)
    pause.end()
    repeat_while_aborted(lambda: call(volume))
    (plugin.start_pod(volume) / "file").write_text("whole")
    plugin.end_pod(volume)
    assert (plugin.mounts(), plugin.kept_files()) == ([], [])
    assert lun.image.read_file("file") == b"whole"
    lun.image.fsck()


def test_unstaging_clears_what_a_killed_staging_has_left(plugin: Plugin, volume: Volume) -> None:
    data = static(volume.url)
    pause = plugin.pause_in("wipefs")
    background(plugin.stage, data)
    pause.wait_until_reached()
    plugin.process.kill()
    pause.end()
    plugin.start()
    assert len(plugin.mounts()) == 1
    repeat_while_aborted(lambda: plugin.unstage(data))
    assert (plugin.mounts(), plugin.kept_files()) == ([], [])


def cut_short_everywhere(plugin: Plugin, call: Callable[[], object]) -> None:
    """Kills the plugin after the call's first change in Ceph, then after its second, and so on."""
    count = plugin.directory / "changes"
    for changes in itertools.count(1):
        count.write_text("")
        plugin.intercept(
            "rbd",
            f"""
            real "$@" || exit
            case "$*" in *--format=json) exit;; esac
            echo >>{count}
            [ $(wc -l <{count}) != {changes} ] || kill -KILL $PPID
            """,
        )
        with contextlib.suppress(CallError):
            repeat_while_aborted(call)
            assert changes > 1
            plugin.intercept("rbd", 'real "$@"')
            return
        if plugin.process.wait(5) != -9:
            raise LabError("the call has failed by itself")
        plugin.start()


def test_the_controller_is_killed_at_each_step(
    rig: Rig, plugin: Plugin, storage: StorageClass
) -> None:
    def make(call: Callable):
        cut_short_everywhere(plugin, call)
        return call()

    original = make(lambda: storage.create("original"))
    snapshot = make(lambda: storage.snapshot("snapshot", original.id))
    restored = make(lambda: storage.create("restored", 48 * MIB, snapshot=snapshot))
    assert len(storage.images()) == 3
    assert storage.image(restored).export(rig.directory()).path.stat().st_size == 48 * MIB

    make(lambda: storage.delete(original.id))
    make(lambda: storage.delete_snapshot(snapshot))
    make(lambda: storage.delete(restored.id))
    assert (storage.images(), plugin.kept_files()) == ([], [])
