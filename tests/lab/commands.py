"""Running bassctl and bassd by hand, and checking how they refuse."""

import json
import os
from pathlib import Path
from typing import Any

from tests.lab import BUILD, Mount, Process, Rig
from tests.lab.background import PATIENCE
from tests.lab.bass import Bassctl
from tests.lab.guest import PROGRESS_NOTE
from tests.lab.host import mounts_under
from tests.lab.processes import Argument, wait_for_exit


def refusal(rig: Rig, *arguments: Argument, status: int = 1) -> str:
    """The one line with which bassctl refuses, after any that say it is still waiting."""
    result = rig.bassctl(*arguments, check=False)
    assert (result.returncode, result.stdout) == (status, ""), result.stderr
    line = PROGRESS_NOTE.sub("", result.stderr)
    assert line.startswith("bassctl: ") and line.count("\n") == 1, result.stderr
    return line


def refused_mount(rig: Rig, source: Argument, *options: str, status: int = 1) -> str:
    """As refusal(), for a mount, which must also leave nothing behind."""
    path = rig.directory("mount")
    line = refusal(rig, "mount", source, path, "-o", ",".join(options), status=status)
    assert not mounts_under(path)
    assert str(path) not in rig.bassctl("status", "--json", check=False).stdout
    return line


def assert_in_use(rig: Rig, url: str, *options: str, build: Path = BUILD) -> None:
    """The bassctl in `build` must refuse to mount the LUN, because another mount has it."""
    path = rig.directory("second")
    bassctl = Bassctl(rig.env, build=build)
    result = bassctl("mount", url, path, "-o", ",".join(options), check=False)
    assert result.returncode == 1, f"it was mounted twice, with {options}"
    assert any(word in result.stderr for word in ("in use", "reserved", "already")), result.stderr
    assert mounts_under(path) == []


def status_of(rig: Rig, path: Argument) -> dict[str, Any]:
    return dict(json.loads(rig.bassctl("status", path, "--json", check=False).stdout or "{}"))


def assert_released(rig: Rig, path: Path, pids: list[int]) -> None:
    assert all(wait_for_exit(pid, 30) for pid in pids)
    assert not mounts_under(path)
    assert os.listdir(rig.env["BASS_RUN_DIR"]) == []


def write_config(rig: Rig, source: Argument, path: Path, *lines: str) -> Path:
    config = rig.directory("config") / "volume.conf"
    config.write_text("\n".join(["[volume]", f"source = {source}", f"mountpoint = {path}", *lines]))
    return config


def start_daemon(rig: Rig, source: Argument, *lines: str) -> tuple[Process, Path]:
    """bassd in the foreground, once it is ready, and its mount point."""
    path = rig.directory("mount")
    daemon = rig.spawn(BUILD / "bassd", "--config", write_config(rig, source, path, *lines))
    daemon.wait_until(lambda: status_of(rig, path).get("state") == "ok", "the mount")
    return daemon, path


def credentials_file(rig: Rig, text: str, mode: int = 0o600) -> str:
    path = rig.directory("secrets") / "chap"
    path.write_text(text)
    path.chmod(mode)
    return f"credentials={path}"


def abandon(rig: Rig, mount: Mount) -> None:
    """A forced unmount of a live mount whose writes are lost: it works, and says so."""
    result = rig.bassctl("umount", "--force", mount.path, check=False)
    assert result.returncode == 1, result.stderr
    assert "durable" in result.stderr or "lost" in result.stderr, result.stderr
    assert mounts_under(mount.path) == []
    assert all(wait_for_exit(pid, PATIENCE) for pid in mount.pids)
