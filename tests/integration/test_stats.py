"""status and stats, in every format and whatever state the mount is in."""

import json
import os
import re
import signal

import pytest

from tests.lab import BUILD, run, wait_for
from tests.lab.cold_file import CHANGE, cold_image, held_change
from tests.lab.commands import refusal
from tests.lab.metrics import parse_metrics


def test_every_format_tells_the_same_story(rig):
    mount = rig.mount(rig.volume(cold_image(rig)), "max-age=1h")
    with mount, held_change(mount.path) as descriptor:
        held = wait_for(lambda: (s := mount.stats())["oldest_held_seconds"] and s, "an age")
        assert held["held_bytes"] == held["absorbed_bytes"] == len(CHANGE)
        table = rig.bassctl("stats", mount.path).stdout
        assert re.search(rf"held_bytes +{len(CHANGE)} B", table)

        os.fsync(descriptor)
        stats = mount.stats()
        assert (stats["held_bytes"], stats["oldest_held_seconds"]) == (0, 0)
        assert stats["waits_avoided"] == 1 and 0 < stats["sent_bytes"] < stats["written_bytes"]
        latency = stats["fsync_latency"]
        assert latency["count"] == sum(latency["buckets"]) == 1
        assert latency["p99_us"] / 2 < latency["total_us"] <= latency["p99_us"]

        metrics = parse_metrics(rig.bassctl("stats", mount.path, "--prometheus").stdout)
        for name, labels, value in [
            ("bass_healthy", "", 1),
            ("bass_absorbed_bytes_total", "", len(CHANGE)),
            ("bass_absorbing_files", "", 1),
            ("bass_feature", ',feature="mailbox",state="on"', 1),
            ("bass_fsync_latency_seconds_sum", "", latency["total_us"] / 1e6),
            ("bass_fsync_latency_seconds_bucket", f',le="{latency["p99_us"] / 1e6:.6f}"', 1),
            ("bass_fsync_latency_seconds_bucket", f',le="{latency["p99_us"] / 2e6:.6f}"', 0),
            ("bass_fsync_latency_seconds_bucket", ',le="+Inf"', 1),
        ]:
            assert metrics[str(mount.path), name, labels] == value


def test_odd_names_stay_text(rig):
    path = rig.directory() / 'quote" back\\slash\nline'
    path.mkdir()
    with rig.mount(rig.disk(cold_image(rig)), "max-age=1h", at=path), held_change(path):
        with open(os.fsencode(path) + b"/\x1b[2J\xff\n", "wb"):
            listed = json.loads(rig.bassctl("stats", path, "--files", "--json").stdout)["files"]
            table = rig.bassctl("stats", path, "--files").stdout
        assert [(file["path"], file["mode"], file["held_bytes"]) for file in listed] == [
            ("cold", "absorbing", len(CHANGE)),
            (r"\x1b[2J\xff\x0a", "passthrough", 0),
        ]
        assert all(file["reason"] in table for file in listed) and "\x1b" not in table
        assert r"slash\x0aline: ok" in rig.bassctl("status").stdout
        metrics = parse_metrics(rig.bassctl("stats", "--prometheus").stdout)
        assert metrics[str(path), "bass_healthy", ""] == 1


def test_watch_shows_rates_until_the_mount_goes(rig, volume):
    mount = rig.mount(volume)
    lines = rig.bassctl("stats", mount.path, "--json", "--interval=0.01", "--count=3").stdout
    assert [json.loads(line)["source"] for line in lines.splitlines()] == [volume.url] * 3

    watcher = rig.spawn(BUILD / "bassctl", "stats", mount.path, "--watch", "--interval=50ms")
    watcher.wait_until(lambda: "written/s" in watcher.output(), "the heading")
    (mount.path / "new").write_bytes(os.urandom(100_000))
    mount.flush()
    watcher.wait_until(lambda: re.search(r"iB +[\d.]+%", watcher.output()), "a rate")
    mount.umount()
    assert watcher.wait() == 1


def test_status_shows_a_lost_target_and_its_return(rig, volume):
    with rig.mount(volume) as mount:
        volume.network.refuse()
        volume.network.cut()
        waiting = rig.spawn("sh", "-c", 'echo x > "$0/file" && sync "$0/file"', mount.path)
        wait_for(lambda: mount.status()["state"] == "degraded", "the loss to show")
        for arguments in ([mount.path], []):
            result = rig.bassctl("status", *arguments, check=False)
            assert result.returncode == 1 and "degraded: target: reconnecting" in result.stdout
        volume.network.resume()
        assert waiting.wait() == 0
        wait_for(lambda: rig.bassctl("status", check=False).returncode == 0, "recovery")
        assert mount.stats()["reconnects"] >= 1


def test_status_covers_all_mounts_and_outlasts_a_stopped_daemon(rig):
    assert json.loads(rig.bassctl("status", "--json").stdout) == {"mounts": []}
    healthy, stopped, dead = (rig.mount(rig.disk()) for _ in range(3))
    dead.kill()
    metrics = parse_metrics(rig.bassctl("stats", "--prometheus").stdout)
    assert [metrics[str(each.path), "bass_healthy", ""] for each in (healthy, dead)] == [1, 0]
    assert "dead" in refusal(rig, "stats", dead.path)

    os.kill(stopped.pids[0], signal.SIGSTOP)
    result = rig.bassctl("status", "--json", check=False)
    os.kill(stopped.pids[0], signal.SIGCONT)
    assert result.returncode == 1
    assert {each["mountpoint"]: each["state"] for each in json.loads(result.stdout)["mounts"]} == {
        str(healthy.path): "ok",
        str(stopped.path): "unresponsive",
        str(dead.path): "dead",
    }


def test_mount_and_status_say_which_fast_path_is_missing(rig):
    with rig.mount(rig.volume(mailbox=False), "compress=off") as mount:
        features = mount.status()["features"]
        assert all(feature["reason"] for feature in features.values())
        assert f"mailbox is off: {features['mailbox']['reason']}" in mount.result.stderr
        assert "compress" not in mount.result.stderr
        assert re.search(r"compress +off +compress=off", rig.bassctl("status").stdout)


def test_an_ext4_error_degrades_the_mount_and_is_remembered(rig, volume):
    with rig.mount(volume) as mount:
        device = os.path.basename(mount.status()["device"])
        with open(f"/sys/fs/ext4/{device}/trigger_fs_error", "w") as trigger:
            trigger.write("made by a test")
        wait_for(lambda: "e2fsck" in mount.status()["reason"], "the error to show")
    with rig.mount(volume) as mount:
        assert mount.status()["state"] == "ok" and "e2fsck" in mount.result.stderr


@pytest.mark.parametrize("overlay", ["overlay=on", "overlay=off"])
def test_an_xfs_that_has_shut_down_degrades_the_mount(rig, overlay):
    mount = rig.mount(rig.volume(rig.image("xfs")), overlay)
    lower = rig.directory("lower")
    run("mount", mount.status()["device"], lower)
    run("xfs_io", "-x", "-c", "shutdown", lower)
    run("umount", lower)
    assert "XFS has shut down" in mount.status()["reason"]
    rig.bassctl("umount", "--force", mount.path, check=False)
    assert "not a BASS mount" in refusal(rig, "status", mount.path)
