"""What the tests of bassctl and bassd share."""

import contextlib
import json
import os
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tests.lab import BUILD, MIB, Image, Process, Rig
from tests.lab.host import mounts_under
from tests.lab.processes import Argument, wait_for_exit

COLD = random.Random(1).randbytes(MIB)
CHANGE = b"changed" * 10
CHANGE_AT = 300_001
CHANGED = COLD[:CHANGE_AT] + CHANGE + COLD[CHANGE_AT + len(CHANGE) :]


def cold_image(rig: Rig, fs: str = "ext4") -> Image:
    """An image with one file, named cold."""
    image = rig.image(fs)
    image.write_files({"cold": COLD})
    return image


@contextlib.contextmanager
def changed(root: Path) -> Iterator[int]:
    """Writes a few bytes to the cold file and keeps it open, so that they stay held."""
    descriptor = os.open(root / "cold", os.O_RDWR)
    try:
        os.pwrite(descriptor, CHANGE, CHANGE_AT)
        yield descriptor
    finally:
        with contextlib.suppress(OSError):
            os.close(descriptor)


def snapshot(rig: Rig, image: Image) -> Image:
    return image.copy(rig.directory("snapshot") / "lun.img")


def refusal(rig: Rig, *arguments: Argument, status: int = 1) -> str:
    """The one line with which bassctl refuses."""
    result = rig.bassctl(*arguments, check=False)
    assert (result.returncode, result.stdout) == (status, ""), result.stderr
    assert result.stderr.startswith("bassctl: ") and result.stderr.count("\n") == 1, result.stderr
    return result.stderr


def refused_mount(rig: Rig, source: Argument, *options: str, status: int = 1) -> str:
    """As refusal(), for a mount, which must also leave nothing behind."""
    path = rig.directory("mount")
    line = refusal(rig, "mount", source, path, "-o", ",".join(options), status=status)
    assert not mounts_under(path)
    assert str(path) not in rig.bassctl("status", "--json", check=False).stdout
    return line


def status_of(rig: Rig, path: Argument) -> dict[str, Any]:
    return json.loads(rig.bassctl("status", path, "--json", check=False).stdout or "{}")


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
