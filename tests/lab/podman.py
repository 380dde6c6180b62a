"""Podman with storage of its own, where the manual's commands can run as they stand."""

import contextlib
from pathlib import Path

from tests.lab import Rig
from tests.lab.checkout import CHECKOUT
from tests.lab.fresh_machine import ARCHIVE, first_child
from tests.lab.processes import Result, run

BASE_IMAGE = "docker.io/library/debian:bookworm-slim"
PLUGIN_IMAGE = "registry.example.com/bass-csi:0.1.0"


def remove_empty_cgroups() -> None:
    """Podman leaves behind the parents of its containers' cgroups."""
    for name in ("libpod_parent/conmon", "libpod_parent"):
        for pattern in (name, f"*/{name}"):
            for cgroup in Path("/sys/fs/cgroup").glob(pattern):
                with contextlib.suppress(OSError):
                    cgroup.rmdir()


class Podman:
    """It needs no registry: a fresh Debian root goes by the name of the base image."""

    def __init__(self, rig: Rig) -> None:
        assert ARCHIVE.exists(), "run `make build/fresh-root.tar` first"
        rig.defer(remove_empty_cgroups)
        namespaces = ("unshare", "--mount", "--pid", "--mount-proc", "--kill-child")
        host = rig.spawn(*namespaces, Path(__file__).with_name("podman-host"), rig.directory())
        host.wait_until(lambda: "ready" in host.output(), "Podman's namespaces")
        self._init = first_child(host.pid)
        self.run(f"podman import {ARCHIVE} {BASE_IMAGE}")

    def path(self, name: str) -> Path:
        """A file of the machine that Podman runs on."""
        return Path(f"/proc/{self._init}/root{name}")

    def run(self, script: str, timeout: float = 120, check: bool = True) -> Result:
        """Runs a script in the checkout, in the caller's network."""
        enter = ("nsenter", "--target", self._init, "--mount", "--pid", f"--wdns={CHECKOUT}")
        return run(*enter, "bash", "-ec", script, timeout=timeout, check=check)

    def build(self, script: str) -> None:
        """Builds download packages. On the machine's network, they must not add a bridge to it."""
        self.run(f'podman() {{ command podman "$@" --network=host; }}\n{script}', timeout=1500)
