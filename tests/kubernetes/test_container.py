"""The image of bassd, built and run by Podman as docs/containers.md says."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.lab import MIB, Image, Rig, run, wait_for
from tests.lab.checkout import CHECKOUT
from tests.lab.example_storage import ExampleCeph
from tests.lab.manual import STORAGE_HOST, as_storage_host, recipe
from tests.lab.podman import BASE_IMAGE, Podman
from tests.lab.scribble import ORIGINAL, WRITES, expected, scribble

pytestmark = pytest.mark.timeout(1800)

MOUNTPOINT = "/mnt/bass/data"
START = recipe("containers.md", "Run it")
STOP = recipe("containers.md", "Stop it")


@dataclass
class Host:
    """What outlives a container."""

    podman: Podman

    @property
    def data(self) -> Path:
        return self.podman.path(MOUNTPOINT)

    def configure(self, source: str, *settings: str) -> None:
        # So long an age that only a sync or the stop writes anything out.
        lines = ("[volume]", f"source = {source}", f"mountpoint = {MOUNTPOINT}", "max-age = 3600")
        self.podman.path("/etc/bass/data.conf").write_text("\n".join((*lines, *settings)))

    def bassctl(self, command: str) -> dict:
        line = f"podman exec bass bassctl {command} {MOUNTPOINT} --json"
        return json.loads(self.podman.run(line, check=False).stdout or "{}")

    def start(self, script: str = START) -> None:
        self.podman.run(script)
        wait_for(lambda: self.bassctl("status").get("state") == "ok", "the mount", timeout=60)

    def stop(self) -> None:
        self.podman.run(STOP)
        assert self.podman.run("podman wait bass").stdout == "0\n"
        assert self.podman.run(f"findmnt {MOUNTPOINT}", check=False).stdout == ""


@pytest.fixture(scope="module")
def podman(module_rig: Rig) -> Podman:
    podman = Podman(module_rig)
    podman.build(recipe("containers.md", "Build the image"))
    return podman


@pytest.fixture
def network(podman: Podman) -> Iterator[None]:
    """Podman makes its bridge in here."""
    with as_storage_host():
        yield


@pytest.fixture
def host(podman: Podman, network: None, rig: Rig) -> Iterator[Host]:
    yield Host(podman)
    print(podman.run("podman logs bass 2>&1", check=False).stdout)
    podman.run("podman rm --all --force --time 0")
    podman.run(f"umount --lazy {MOUNTPOINT}", check=False)


@pytest.fixture
def lun(host: Host, rig: Rig) -> Image:
    image = rig.image()
    image.write_files({"f": ORIGINAL})
    volume = rig.volume(image, target=rig.target(STORAGE_HOST))
    host.configure(volume.url, "initiator-name = iqn.2026-01.com.example:db1")
    return image


def documented_privileges() -> str:
    """Podman's options for the table "What it needs", less any capability that we lack."""
    page = (CHECKOUT / "docs/containers.md").read_text()
    ours = re.search(r"bounding set: (.*)", run("setpriv", "--dump").stdout)[1].upper().split(",")
    capabilities = set(re.findall(r"`CAP_(\w+)`", page)) & set(ours)
    return (
        f"--cap-drop all --cap-add {','.join(capabilities)}"
        " --device /dev/fuse --device /dev/loop-control --device-cgroup-rule 'b 7:* rwm'"
        " --security-opt seccomp=unconfined --security-opt apparmor=unconfined"
    )


@pytest.mark.parametrize("privileged", [True, False], ids=["privileged", "least privileges"])
def test_serves_programs_outside_and_drains_when_stopped(host, lun, privileged):
    assert "--privileged" in START
    host.start(START if privileged else START.replace("--privileged", documented_privileges()))
    features = host.bassctl("status")["features"]
    for name in ("mailbox", "bpf", "passthrough", "absorb", "patch"):
        assert features[name]["state"] == "on", features[name]

    scribble(host.data / "f", seed=1, sync=False)
    # They are counted as they drain, which goes on after the file is closed.
    wait_for(lambda: host.bassctl("stats")["waits_avoided"] == WRITES, "the drain")

    # Another user, whom the container's PID namespace does not show.
    (host.data / "home").mkdir(0o700)
    os.chown(host.data / "home", 1234, 1234)
    script = "echo x >home/new; chmod 2750 home/new; ln home/new home/link; mkfifo home/pipe"
    run("sh", "-ec", script, cwd=host.data, user=1234, group=1234, extra_groups=[])
    made = (host.data / "home/new").stat()
    assert (made.st_uid, made.st_gid, made.st_mode) == (1234, 1234, 0o102750)

    application = f"podman run --rm -v /mnt/bass:/mnt/bass:rslave {BASE_IMAGE}"
    host.podman.run(f"{application} sh -c 'echo hello >{MOUNTPOINT}/greeting'")

    host.stop()
    lun.fsck()
    assert lun.read_file("f") == expected(1)
    assert lun.read_file("greeting") == b"hello\n"


@pytest.mark.parametrize("sees_programs", [True, False], ids=["--pid host", "own PIDs"])
def test_another_container_gets_a_ring_if_bassd_sees_its_programs(host, lun, sees_programs):
    privileges = documented_privileges() + " --pid host" * sees_programs
    host.start(START.replace("--privileged", privileges))
    os.chown(host.data / "f", 1234, 1234)
    host.podman.run(
        "podman run --rm --user 1234 --cap-drop all -v /mnt/bass:/mnt/bass:rslave "
        "--env LD_PRELOAD=/usr/lib/bass/libbass-ring.so bass "
        f"sh -c 'dd if=/dev/zero bs=100 count=1000 1<>{MOUNTPOINT}/f'"
    )
    assert (host.bassctl("stats")["ring_writes"] > 0) == sees_programs
    host.stop()
    assert lun.read_file("f") == bytes(100_000) + ORIGINAL[100_000:]


def test_a_new_container_takes_over_from_a_killed_one(host, lun):
    host.start()
    scribble(host.data / "f", seed=1)
    # If the first process died first, the others would have just time to release the reservation.
    host.podman.run("podman kill --signal STOP bass; podman exec bass bash -c 'kill -KILL -1'")
    host.podman.run("podman kill bass; podman wait bass; podman rm bass")

    host.start()
    assert (host.data / "f").read_bytes() == expected(1)
    host.stop()


def test_serves_an_rbd_image(host):
    with Rig() as rig:
        ceph = ExampleCeph(rig)
        content = rig.image(size=32 * MIB)
        content.write_files({"f": ORIGINAL})
        image = ceph.store(content)
        host.podman.path("/etc/bass/ceph.conf").write_text(
            f"[global]\nmon_host = [v2:{ceph.monitor.port}]\nkey = {ceph.key('admin')}\n"
        )
        host.configure(image.url, "ceph-conf = /etc/bass/ceph.conf")

        host.start()
        scribble(host.data / "f", seed=1, sync=False)
        host.stop()
        assert image.export(rig.directory()).read_file("f") == expected(1)
