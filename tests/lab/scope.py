"""A mount whose overlay covers two directories, each with a cold file."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.lab import Image, Mount, Rig, Volume, run
from tests.lab.absorbing import KEEP
from tests.lab.cold_file import CHANGE, CHANGED, COLD, held_change
from tests.lab.contents import small_image

SCOPE = "overlay=mail:var/my metrics"
DIRECTORIES = ("mail", "var/my metrics")
# Well below the 45 s after which the kernel ends a lease by itself.
RECALL_PATIENCE = 20

on_both = pytest.mark.parametrize("fs", ["ext4", "xfs"])


def filled_image(rig: Rig, fs: str = "ext4") -> Image:
    image = small_image(rig, fs)
    image.write_files({f"{directory}/cold": COLD for directory in (*DIRECTORIES, "beside")})
    return image


def scoped(rig: Rig, fs: str = "ext4", *options: str, without: str = "") -> tuple[Volume, Mount]:
    volume = rig.volume(filled_image(rig, fs))
    return volume, rig.mount(volume, SCOPE, KEEP, *options, without=without)


def types_under(path: Path) -> dict[str, str]:
    table = json.loads(run("findmnt", "--json", "--list", "-o", "TARGET,FSTYPE").stdout)
    return {
        os.path.relpath(row["target"], path): row["fstype"]
        for row in table["filesystems"]
        if Path(row["target"]).is_relative_to(path)
    }


def layout(fs: str) -> dict[str, str]:
    return {".": fs, **dict.fromkeys(DIRECTORIES, "fuseblk.bass")}


@contextlib.contextmanager
def held_in_both(mount: Mount) -> Iterator[None]:
    with held_change(mount.path / DIRECTORIES[0]), held_change(mount.path / DIRECTORIES[1]):
        assert mount.stats()["held_bytes"] == 2 * len(CHANGE)
        yield


def assert_changed(image: Image) -> None:
    with image.mounted() as root:
        assert [(root / name / "cold").read_bytes() == CHANGED for name in DIRECTORIES] == [
            True
        ] * 2
    image.fsck()
