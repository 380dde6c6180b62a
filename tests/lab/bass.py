"""BASS as its users drive it: through bassctl."""

import contextlib
import json
import os
import signal
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.lab.processes import BUILD, Argument, LabError, Result, run, wait_for, wait_for_exit


@dataclass(frozen=True)
class Bassctl:
    """bassctl with the run and state directories of one rig."""

    env: Mapping[str, str]
    wrapper: tuple[Argument, ...] = ()  # a command that runs it
    build: Path = BUILD  # it starts the bassd that is beside it

    def __call__(self, *arguments: Argument, check: bool = True, timeout: float = 60) -> Result:
        command = (*self.wrapper, self.build / "bassctl", *arguments)
        return run(*command, check=check, timeout=timeout, env=self.env)

    def daemons(self) -> list[int]:
        """The live BASS processes that were started with this environment."""
        mark = f"BASS_RUN_DIR={self.env['BASS_RUN_DIR']}".encode()
        pids = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                is_agent = (process / "exe").readlink().name.startswith(("bassd", "bassctl"))
                if is_agent and mark in (process / "environ").read_bytes().split(b"\0"):
                    pids.append(int(process.name))
        return pids


def kill_all(pids: list[int]) -> None:
    """Stops them all first, so that none has the time to clean up after another."""
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)


class Mount:
    """A mounted volume. As a context manager, it unmounts at the end."""

    def __init__(self, bassctl: Bassctl, source: str | Path, path: Path, *options: str) -> None:
        self.path = path
        self._bassctl = bassctl
        self.result = bassctl("mount", source, path, *(("-o", ",".join(options)) * bool(options)))
        self.mounted = True
        self.pids: list[int] = self.status()["pids"]

    def __enter__(self) -> "Mount":
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if self.mounted and not error_type:
            self.umount()

    def status(self) -> dict[str, Any]:
        """Also of a degraded mount, for which bassctl exits with an error."""
        result = self._bassctl("status", self.path, "--json", check=False)
        if not result.stdout:
            raise LabError(f"no status for {self.path}: {result.stderr}")
        return dict(json.loads(result.stdout))

    def feature(self, name: str) -> str:
        """Its state: "on", "off", "failed" and so on."""
        return str(self.status()["features"][name]["state"])

    def wait_for_feature(self, name: str, state: str) -> None:
        wait_for(lambda: self.feature(name) == state, f"{name} to be {state}")

    def stats(self) -> dict[str, Any]:
        return dict(json.loads(self._bassctl("stats", self.path, "--json").stdout))

    def flush(self) -> None:
        self._bassctl("flush", self.path)

    def restart(self, *options: str) -> Result:
        """With options, `bassctl set`. No process that has served the mount is left."""
        changes = ("set", self.path, ",".join(options)) if options else ("restart", self.path)
        result = self._bassctl(*changes)
        earlier, self.pids = self.pids, self.status()["pids"]
        for pid in earlier:
            if pid in self.pids or not wait_for_exit(pid, 30):
                raise LabError(f"process {pid} outlives a restart")
        return result

    def umount(self, force: bool = False, timeout: float = 60) -> None:
        self._bassctl("umount", *(("--force",) * force), self.path, timeout=timeout)
        self.mounted = False

    def kill(self) -> None:
        """SIGKILL for every process of the mount. It stays until `umount(force=True)`."""
        kill_all([pid for pid in self._bassctl.daemons() if pid in self.pids])
        for pid in self.pids:
            if not wait_for_exit(pid, 30):
                raise LabError(f"process {pid} outlives SIGKILL")
