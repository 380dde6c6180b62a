"""The packaged bassd in namespaces of its own, with no more than docs/containers.md asks for."""

import contextlib
import json
import os
import re
import signal
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.lab import Process, Rig, Volume, run, wait_for
from tests.lab.checkout import CHECKOUT
from tests.lab.host import mounts_under
from tests.lab.manual import STORAGE_HOST, as_storage_host
from tests.lab.scribble import ORIGINAL, WRITES, expected, scribble


def documented_capabilities() -> set[str]:
    page = (CHECKOUT / "docs/containers.md").read_text()
    return {name.lower() for name in re.findall(r"`CAP_(\w+)`", page)}


@pytest.fixture
def network() -> Iterator[None]:
    with as_storage_host():
        yield


@dataclass
class Container:
    runtime: Process
    pid: int

    def bassctl(self, *arguments: str) -> dict:
        enter = ("nsenter", "--target", self.pid, "--mount", "--pid", "--net")
        output = run(*enter, "/usr/sbin/bassctl", *arguments, "--json", check=False).stdout
        return json.loads(output or "{}")

    def stop(self, how: signal.Signals) -> int:
        os.kill(self.pid, how)
        return self.runtime.wait(60)


@dataclass
class Node:
    """What outlives a container: its volume, its files, and the directory that it mounts in."""

    rig: Rig
    volume: Volume
    root: Path
    shared: Path

    def start(self, capabilities: set[str]) -> Container:
        allowed = ",".join(f"+{name}" for name in capabilities)
        runtime = self.rig.spawn(
            *("unshare", "--mount", "--pid", "--net", "--kill-child", "--propagation=unchanged"),
            *(Path(__file__).with_name("container"), self.root, self.shared, allowed),
            *("bassd", "--config", "/etc/bass/data.conf"),
        )
        children = Path(f"/proc/{runtime.pid}/task/{runtime.pid}/children")
        container = Container(runtime, int(wait_for(children.read_text, "the container")))

        cable = f"veth{container.pid}"
        run("ip", "link", "add", cable, "type", "veth", "peer", "eth0", "netns", container.pid)
        run("ip", "link", "set", cable, "up")
        run("ip", "route", "replace", "192.0.2.20", "dev", cable)

        def ready() -> bool:
            with contextlib.suppress(OSError):
                if Path(f"/proc/{container.pid}/comm").read_text().startswith("bassd"):
                    return container.bassctl("status", "/mnt/data").get("state") == "ok"
            return False

        runtime.wait_until(ready, "the mount", timeout=60)
        return container


@pytest.fixture
def node(network: None, rig: Rig, unpacked: Path) -> Node:
    image = rig.image()
    image.write_files({"f": ORIGINAL})
    volume = rig.volume(image, target=rig.target(STORAGE_HOST))
    config = f"[volume]\nsource = {volume.url}\nmountpoint = /mnt/data\nmax-age = 3600\n"
    (unpacked / "etc/bass/data.conf").write_text(config)
    shared = rig.directory("shared")
    (shared / "data").mkdir()
    run("mount", "--bind", "--make-shared", shared, shared)
    return Node(rig, volume, unpacked, shared)


def test_serves_programs_outside_and_drains_when_stopped(node: Node) -> None:
    container = node.start(documented_capabilities())
    for kind in ("mnt", "pid", "net"):
        assert os.readlink(f"/proc/{container.pid}/ns/{kind}") != os.readlink(
            f"/proc/self/ns/{kind}"
        )
    features = container.bassctl("status", "/mnt/data")["features"]
    for name in ("mailbox", "bpf", "passthrough", "absorb", "patch"):
        assert features[name]["state"] == "on", features[name]

    data = node.shared / "data"
    scribble(data / "f", seed=1, sync=False)
    # They are counted as they drain, which goes on after the file is closed.
    wait_for(
        lambda: container.bassctl("stats", "/mnt/data")["waits_avoided"] == WRITES, "the drain"
    )

    # Another user, whom the container's PID namespace does not show.
    (data / "home").mkdir(0o700)
    os.chown(data / "home", 1234, 1234)
    script = "echo x >home/new; chmod 2750 home/new; ln home/new home/link; mkfifo home/pipe"
    run("sh", "-ec", script, cwd=data, user=1234, group=1234, extra_groups=[])
    made = (data / "home/new").stat()
    assert (made.st_uid, made.st_gid, made.st_mode) == (1234, 1234, 0o102750)

    assert container.stop(signal.SIGTERM) == 0
    assert mounts_under(data) == []
    node.volume.image.fsck()
    assert node.volume.image.read_file("f") == expected(1)


def test_comes_back_after_a_kill(node: Node) -> None:
    container = node.start(documented_capabilities())
    scribble(node.shared / "data/f", seed=1)
    container.stop(signal.SIGKILL)

    container = node.start(documented_capabilities())
    assert (node.shared / "data/f").read_bytes() == expected(1)
    assert container.stop(signal.SIGTERM) == 0
    assert mounts_under(node.shared / "data") == []
