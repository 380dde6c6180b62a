"""bassctl's help, check, attach and grow, and who may use the control socket."""

import json
import os
import re
import shutil
import socket
import stat
import sys
from pathlib import Path

import pytest

from tests.lab import BUILD, MIB, run
from tests.lab.bass import Bassctl, kill_all
from tests.lab.commands import assert_released, refusal, refused_mount, status_of, write_config
from tests.lab.contents import snapshot
from tests.lab.image import mounted

NOBODY = {"user": 65534, "group": 65534, "extra_groups": []}


def control_socket(rig):
    (path,) = Path(rig.env["BASS_RUN_DIR"]).glob("*.sock")
    return path


def enlarge(volume, size):
    os.truncate(volume.image.path, size)
    volume.target.restart()


def test_every_command_has_help_with_an_example(rig):
    overview = rig.bassctl("--help").stdout
    commands = re.findall(r"^  (\w+) +[A-Z]", overview, re.MULTILINE)
    assert {"mount", "umount", "flush", "status", "stats", "check", "grow"} <= set(commands)
    for command in commands:
        text = rig.bassctl("help", command).stdout
        assert text == rig.bassctl(command, "--help").stdout
        assert text.startswith(f"Usage: bassctl {command} ") and "Example" in text
    assert "--config" in run(BUILD / "bassd", "--help").stdout
    for program in ("bassctl", "bassd"):
        assert re.fullmatch(rf"{program} \d+\.\d+\.\d+\n", run(BUILD / program, "--version").stdout)


def test_wrong_usage_gets_one_line(rig):
    for arguments, words in [
        (["mout"], "unknown command 'mout'"),
        (["mount", "/"], "too few"),
        (["mount", "/missing.conf"], "cannot open /missing.conf"),
        (["flush", "/a", "/b"], "too many"),
        (["flush", ""], "empty"),
        (["umount"], "usage: bassctl umount"),
        (["status", "--yaml"], "--yaml"),
        (["stats", "/a", "--json", "--prometheus"], "no other flag"),
        (["stats", "/a", "--interval=soon"], "--interval"),
        (["mount", "/a", "/b", "-o", "memroy=1G"], "did you mean 'memory'"),
        (["mount", "/a", "/b", "-o", "bpf=on", "-o", "memory=lots"], "'lots' for memory"),
    ]:
        assert words in refusal(rig, *arguments, status=2)
    for command in ("umount", "flush", "status", "stats", "freeze", "thaw", "grow", "detach"):
        assert "is not a BASS mount" in refusal(rig, command, rig.path)


def test_only_root_controls_a_mount(rig, volume):
    program = shutil.copy(BUILD / "bassctl", rig.directory())
    with rig.mount(volume) as mount:
        for arguments in (["umount", mount.path], ["mount", volume.url, rig.path], ["status"]):
            result = run(program, *arguments, check=False, env=rig.env, **NOBODY)
            assert result.returncode == 1 and "needs root" in result.stderr

        path = control_socket(rig)
        assert [stat.S_IMODE(each.stat().st_mode) for each in (path.parent, path)] == [0o700, 0o600]
        path.parent.chmod(0o755)
        path.chmod(0o666)
        ask = f"import socket; s = socket.socket(1); s.connect('{path}'); print(s.recv(999))"
        assert "only root" in run(sys.executable, "-c", ask, **NOBODY).stdout

        path.parent.chmod(0o777)
        assert "writable by nobody else" in refusal(rig, "flush", mount.path)
        path.parent.chmod(0o700)


def test_silent_and_garbled_callers_do_not_disturb_the_daemon(rig):
    with rig.mount(rig.disk()) as mount:
        callers = [socket.socket(socket.AF_UNIX) for _ in range(40)]
        for caller in callers:
            caller.settimeout(30)
            caller.connect(str(control_socket(rig)))
        for caller, text in zip(callers[-3:], (b"stop \n", b"\0\xff\n", b"x" * 64), strict=True):
            caller.sendall(text)
            assert "error" in json.loads(caller.recv(1000))
        assert mount.status()["state"] == "ok"
        for caller in callers:
            caller.close()


def test_any_spelling_of_the_mount_point_finds_it(rig):
    path = rig.directory() / 'a b\\"\n\u00e9'
    path.mkdir()
    (rig.path / "link").symlink_to(path.relative_to(rig.path))
    with rig.mount(rig.disk(), at=rig.path / "link"):
        for spelling in (path, f"{path}/", f"{path}/./", f"{rig.path}//link/../{path.name}"):
            assert status_of(rig, spelling)["mountpoint"] == str(path)
        inside = run(BUILD / "bassctl", "status", "--json", ".", env=rig.env, cwd=path)
        assert json.loads(inside.stdout)["mountpoint"] == str(path)


def test_check_reads_only_and_works_beside_a_mount(rig, volume):
    before = snapshot(rig, volume.image)
    report = json.loads(rig.bassctl("check", volume.url, "--json", "-o", "diff=off").stdout)
    run("cmp", before.path, volume.image.path)
    assert (report["mountable"], report["fs_type"]) == (True, "ext4")
    assert report["size_bytes"] == volume.image.path.stat().st_size
    assert report["uuid"] in run("blkid", "-p", volume.image.path).stdout
    states = {name: feature["state"] for name, feature in report["features"].items()}
    assert (states["mailbox"], states["diff"], states["absorb"]) == ("pending", "off", "on")

    other_host = Bassctl({**rig.env, "BASS_STATE_DIR": str(rig.directory("state"))})
    with rig.mount(volume) as mount:
        config = write_config(rig, volume.url, mount.path)
        assert "is mounted now" in rig.bassctl("check", config).stdout
        result = other_host("check", volume.url, check=False)
        assert result.returncode == 1 and "would not mount" in result.stdout
        other_host("check", volume.url, "-o", "takeover")
        (mount.path / "undisturbed").write_text("yes")
        mount.flush()
        assert mount.status()["state"] == "ok"
    assert "missing" in refusal(rig, "check", write_config(rig, volume.url, rig.path / "missing"))


@pytest.mark.parametrize(("fs", "block_size"), [("ext4", 512), ("xfs", 4096)])
def test_attach_serves_mkfs_and_fsck(rig, fs, block_size):
    volume = rig.volume(rig.image(None, block_size=block_size))
    device = Path(rig.bassctl("attach", volume.url).stdout.removesuffix("\n"))
    assert run("blockdev", "--getss", "--getsize64", device).stdout.split() == [
        str(block_size),
        str(320 * MIB),
    ]
    status = status_of(rig, device)
    assert (status["state"], status["device"]) == ("ok", str(device))
    run(f"mkfs.{fs}", "-q", device)
    assert "already in use" in refused_mount(rig, volume.url)
    with mounted(device, rig.directory()) as root:
        (root / "made").write_text("through attach")
        assert "is busy" in refusal(rig, "detach", device)
    rig.bassctl("detach", device)
    assert_released(rig, device, status["pids"])
    volume.image.fs = fs
    volume.image.fsck()
    with rig.mount(volume) as mount:
        assert (mount.path / "made").read_text() == "through attach"


def test_detach_waits_for_the_last_user_and_stores_what_it_wrote(rig):
    volume = rig.volume(rig.image(None, size=MIB))
    device = Path(rig.bassctl("attach", volume.url).stdout.strip())
    with device.open("r+b", buffering=0) as file:
        assert "has it open" in refusal(rig, "detach", device)
        file.write(b"raw bytes")
    rig.bassctl("detach", device)
    assert volume.image.path.read_bytes().startswith(b"raw bytes")


def test_a_dead_attachment_is_cleared_by_force(rig, volume):
    device = Path(rig.bassctl("attach", volume.url, "-o", "ro").stdout.strip())
    assert run("blockdev", "--getro", device).stdout == "1\n"
    pids = status_of(rig, device)["pids"]
    kill_all(pids)
    rig.bassctl("detach", "--force", device)
    assert_released(rig, device, pids)


@pytest.mark.parametrize("overlay", ["overlay=on", "overlay=off"])
def test_grow_follows_the_lun_while_mounted(rig, overlay):
    volume = rig.volume(rig.image("xfs"))
    with rig.mount(volume, overlay) as mount:
        assert "still has 320.0 MiB" in rig.bassctl("grow", mount.path).stdout
        enlarge(volume, 800 * MIB)
        assert "from 320.0 MiB to 800.0 MiB" in rig.bassctl("grow", mount.path).stdout
        with (mount.path / "large").open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, 600 * MIB)
            file.seek(599 * MIB)
            file.write(b"beyond the old end")
    volume.image.fsck()
    with volume.image.mounted() as root, (root / "large").open("rb") as file:
        file.seek(599 * MIB)
        assert file.read(18) == b"beyond the old end"


def test_grow_says_why_it_cannot(rig, volume):
    with rig.mount(volume, "ro") as mount:
        assert "read-only" in refusal(rig, "grow", mount.path)
    with rig.mount(rig.disk()) as mount:
        assert "resize2fs" in refusal(rig, "grow", mount.path)
