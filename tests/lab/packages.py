"""The Debian packages, and a check that installed programs work."""

import json
import sys
from pathlib import Path
from typing import Any

from tests.lab import Rig, run, wait_for
from tests.lab.checkout import CHECKOUT
from tests.lab.ring import LIBRARY
from tests.lab.scribble import ORIGINAL, WRITE_SIZE, WRITES, expected, scribble


def packages() -> list[Path]:
    found = sorted((CHECKOUT / "build/deb").glob("*.deb"))
    assert len(found) == 2, "run `make deb` first"
    return found


def files_under(root: Path) -> set[str]:
    return {str(path.relative_to(root)) for path in root.rglob("*") if path.is_file()}


def assert_main_job_runs(rig: Rig, sbin: Path) -> None:
    """Cold small writes cross the network as bytes, also from a ring, with only `sbin`'s prefix."""
    image = rig.image()
    image.write_files({"f": ORIGINAL, "g": ORIGINAL})
    volume = rig.volume(image, mailbox=False)
    mailbox = rig.directory() / "mailbox"
    server = rig.spawn(sbin / "bass-target", image.path, mailbox)
    server.wait_until(lambda: mailbox.exists() and mailbox.stat().st_size, "the mailbox")
    volume.target.add_lun(2, mailbox, product_id="BASS-MAILBOX")
    mountpoint = rig.directory("mount")

    def bassctl(*arguments: str | Path) -> str:
        return run(sbin / "bassctl", *arguments, env=rig.env, cwd="/").stdout

    def status() -> Any:
        return json.loads(bassctl("status", mountpoint, "--json"))

    bassctl("mount", volume.url, mountpoint)
    wait_for(lambda: status()["features"]["mailbox"]["state"] == "on", "the mailbox to be used")
    assert status()["features"]["bpf"]["state"] == "on"
    assert {Path(f"/proc/{pid}/exe").readlink() for pid in status()["pids"]} == {sbin / "bassd"}

    before = volume.network.traffic()
    scribble(mountpoint / "f", seed=1)
    assert (volume.network.traffic() - before).total < 10 * WRITE_SIZE * WRITES
    assert json.loads(bassctl("stats", mountpoint, "--json"))["waits_avoided"] == WRITES

    library = sbin.parent / "lib/bass" / LIBRARY
    assert bassctl("run", "printenv", "LD_PRELOAD") == f"{library}\n"
    bassctl("run", sys.executable, CHECKOUT / "tests/lab/scribble.py", mountpoint / "g", "2")
    assert json.loads(bassctl("stats", mountpoint, "--json"))["ring_writes"] > 0
    bassctl("umount", mountpoint)

    image.fsck()
    assert image.read_file("f") == expected(1)
    assert image.read_file("g") == expected(2)
