"""Configuration files, through the programs. tests/unit/test_config.c has the many spellings."""

import json

import pytest

from tests.lab import BUILD, Chap, run
from tests.lab.commands import refusal, start_daemon, status_of, write_config


def test_a_file_from_windows_mounts_like_a_clean_one(rig):
    volume = rig.volume(target=rig.target(chap=Chap("alice", "a long secret")))
    path, directory = rig.directory("my data"), rig.directory("etc")
    secrets = directory / "chap"
    secrets.write_text('UserName: alice\r\nPassword = "a long secret"\r\n', encoding="utf-16")
    secrets.chmod(0o600)
    lines = ("memory = 64M", "diff = off", f"credentials = {secrets}")
    clean = write_config(rig, volume.url, path, *lines)
    typed = directory / "typed.conf"
    typed.write_text(
        f"; the database\r\n[Volume]\r\n  SOURCE='{volume.url}'\r\n\tMountPoint = \"{path}/\"\r\n"
        "  Memory = 64 MiB  # plenty\r\n  Diff: No\r\n  credentials = chap\r\n",
        encoding="utf-8-sig",
    )
    reports = [json.loads(rig.bassctl("check", each, "--json").stdout) for each in (clean, typed)]
    assert reports[0] == reports[1]

    daemon = rig.spawn(BUILD / "bassd", "--config", typed)
    daemon.wait_until(lambda: status_of(rig, path).get("state") == "ok", "the mount")
    assert status_of(rig, path)["features"]["diff"] == {"state": "off", "reason": "diff=off"}
    assert daemon.stop(timeout=60) == 0


@pytest.mark.parametrize("line", ["", "log-level = info", "Log_Level = DEBUG"])
def test_requests_are_logged_only_at_the_debug_level(rig, line):
    daemon, path = start_daemon(rig, rig.disk(), line)
    rig.bassctl("flush", path)
    assert daemon.stop(timeout=60) == 0
    assert ("control: request flush\n" in daemon.output()) == ("DEBUG" in line)


def test_a_mistake_is_named_with_its_line(rig):
    for line, words in [
        ("memroy = 1G", "'memroy'"),
        ("max-age = soon", "'soon'"),
        ("log-level = trace", "info or debug"),
    ]:
        config = write_config(rig, "/source", rig.path, "", line)
        result = run(BUILD / "bassd", "--config", config, check=False, env=rig.env)
        assert result.returncode == 2
        assert result.stderr.startswith(f"bassd: {config}:5: ") and words in result.stderr
        assert refusal(rig, "check", config, status=2) == result.stderr.replace("bassd", "bassctl")


def test_what_is_no_configuration_is_refused(rig):
    assert "No such file" in refusal(rig, "check", rig.path / "missing.conf", status=2)
    assert "too large" in refusal(rig, "check", rig.image().path, status=2)
    (rig.path / "empty.conf").touch()
    assert "has no source" in refusal(rig, "check", rig.path / "empty.conf", status=2)
