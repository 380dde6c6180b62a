"""A fresh Debian with nothing but apt, make and a copy of the checkout."""

import os
import signal
import sys
from pathlib import Path

from tests.lab import Process, Rig, run
from tests.lab.checkout import CHECKOUT, copy_checkout
from tests.lab.processes import Argument, Result

ARCHIVE = CHECKOUT / "build/fresh-root.tar"
CLONE = "root/bass"
ENVIRONMENT = ("PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/root")
PROXIES = [f"{name}={value}" for name, value in os.environ.items() if name.endswith("_proxy")]


def first_child(pid: int) -> int:
    return int(Path(f"/proc/{pid}/task/{pid}/children").read_text().split()[0])


class FreshMachine:
    """It shares the kernel with the test, and each command the test's network."""

    def __init__(self, rig: Rig) -> None:
        assert ARCHIVE.exists(), "run `make build/fresh-root.tar` first"
        self._rig = rig
        self.root = rig.directory("root")
        run("tar", "-xf", ARCHIVE, "-C", self.root)
        self.clone = copy_checkout(self.root / CLONE)
        # The servers that it installs would listen on the host's network.
        self.write_script("usr/sbin/policy-rc.d", "exit 101")

    def write_script(self, name: str, text: str) -> None:
        (self.root / name).write_text(f"#!/bin/sh\n{text}\n")
        (self.root / name).chmod(0o755)

    def boot(self) -> None:
        """It keeps what is mounted under `root` by now."""
        namespaces = ("unshare", "--mount", "--pid", "--kill-child")
        boot = (sys.executable, Path(__file__).with_name("fresh_init.py"), self.root)
        holder = self._rig.spawn(*namespaces, *boot)
        holder.wait_until(lambda: "ready" in holder.output(), "the machine")
        self._init = first_child(holder.pid)

    def run(self, line: str, timeout: float = 900, check: bool = True) -> Result:
        return run(*self._shell(line), timeout=timeout, check=check)

    def start(self, line: str) -> Process:
        return self._rig.spawn(*self._shell(line))

    def interrupt(self, command: Process) -> int:
        """Ctrl-C. Returns the exit status."""
        os.kill(first_child(command.pid), signal.SIGINT)
        return command.wait()

    def _shell(self, line: str) -> tuple[Argument, ...]:
        enter = ("nsenter", "--target", self._init, "--mount", "--pid")
        clean = ("/usr/bin/env", "-i", f"--chdir=/{CLONE}", *ENVIRONMENT, *PROXIES)
        return (*enter, *clean, "bash", "-c", line)
