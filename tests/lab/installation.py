"""An installed BASS whose bassd can be replaced while it runs, as a package upgrade does."""

import shutil
import sys
from pathlib import Path

from tests.lab import BUILD, Rig, wait_for

# The messages between the old bassd and the new one, in their order.
STEPS = ("offer", "prepared", "state", "ready", "commit", "serving")


class Installation:
    def __init__(self, rig: Rig) -> None:
        self.path = rig.directory("sbin")
        self.bassd = self.path / "bassd"
        shutil.copy(BUILD / "bassctl", self.path)
        self.install()

    def install(self, program: Path = BUILD / "bassd") -> None:
        self.bassd.unlink(missing_ok=True)
        shutil.copy(program, self.bassd)

    def install_script(self, text: str) -> None:
        self.bassd.unlink(missing_ok=True)
        self.bassd.write_text(f"#!/bin/sh\n{text}\n")
        self.bassd.chmod(0o755)

    def hold_at(self, step: str) -> None:
        """Installs the real bassd behind a relay, which keeps that message back until `release`."""
        relay = Path(__file__).with_name("restart_relay.py")
        arguments = f"{STEPS.index(step)} {self.path / 'held'} {BUILD / 'bassd'}"
        self.install_script(f'exec {sys.executable} -IS {relay} {arguments} "$@"')

    def wait_until_held(self) -> int:
        """Returns the new bassd's pid."""
        mark = self.path / "held"
        return int(wait_for(lambda: mark.read_text() if mark.exists() else "", "the held message"))

    def release(self) -> None:
        (self.path / "held").unlink()
