"""A running program of tools/ that serves a disk as a FUSE file."""

import subprocess
import threading
from pathlib import Path

from tests.lab.host import abort_mounts_under
from tests.lab.processes import LabError, Process, tool


class StoreProcess:
    """Serves `image` as `file`, and answers each command with one line."""

    def __init__(self, program: str, image: Path, file: Path, *arguments: Path) -> None:
        self._file = file
        self._lock = threading.Lock()
        self._process = Process(
            *(tool(program), image, file, *arguments),
            log=file.with_name("store.log"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def ask(self, command: str) -> list[int]:
        child = self._process.child
        assert child.stdin and child.stdout
        with self._lock:
            print(command, file=child.stdin, flush=True)  # type: ignore[arg-type]
            if answer := child.stdout.readline():
                return [int(word) for word in answer.split()]
        raise LabError(f"the store has ended\n{self._process.output()}")

    def kill(self) -> None:
        if self._process.running():
            self._process.kill()
            self._process.child.communicate()
        abort_mounts_under(self._file)
