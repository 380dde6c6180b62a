"""Running programs with a time limit, even those that hang in the kernel."""

import contextlib
import os
import select
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

BUILD = Path(os.environ.get("BASS_BUILD", Path(__file__).parents[2] / "build")).resolve()

Argument = str | int | Path
Result = subprocess.CompletedProcess[str]
T = TypeVar("T")


class LabError(Exception):
    pass


def tool(name: str) -> Path:
    """The program built from tests/lab/tools/NAME.c."""
    return BUILD / "lab" / "tools" / name


def wait_for(condition: Callable[[], T | None], what: str, timeout: float = 30) -> T:
    """Returns the first true value of `condition`."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise LabError(f"waited {timeout} s in vain for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value


def wait_for_exit(pid: int, timeout: float) -> bool:
    """Whether the process ended in time. It need not be our child."""
    try:
        descriptor = os.pidfd_open(pid)
    except ProcessLookupError:
        return True
    try:
        poller = select.poll()
        poller.register(descriptor, select.POLLIN)
        return bool(poller.poll(timeout * 1000))
    finally:
        os.close(descriptor)


def _start(
    command: tuple[Argument, ...], env: Mapping[str, str] | None, **options: Any
) -> subprocess.Popen[bytes]:
    # A session of its own keeps Ctrl-C away, so that things are taken down in order.
    return subprocess.Popen(
        [str(word) for word in command],
        env={**os.environ, **(env or {})},
        start_new_session=True,
        **options,
    )


def _kill_group(child: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)
    wait_for_exit(child.pid, 5)
    child.poll()


def run(
    *command: Argument,
    check: bool = True,
    timeout: float = 60,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
    **options: Any,
) -> Result:
    """Runs a command to its end. `env` adds to our environment; `options` are Popen's."""
    # Files, not pipes: a daemon that the command leaves behind may keep them open.
    with contextlib.ExitStack() as stack:
        given, out, err = (
            stack.enter_context(tempfile.TemporaryFile("w+", errors="surrogateescape"))
            for _ in range(3)
        )
        given.write(stdin)
        given.seek(0)
        child = _start(command, env, stdin=given, stdout=out, stderr=err, **options)
        ended = False
        try:
            ended = wait_for_exit(child.pid, timeout)
        finally:
            if not ended:
                _kill_group(child)
        out.seek(0)
        err.seek(0)
        result = Result(child.args, child.wait() if ended else -1, out.read(), err.read())
    if not ended or (check and result.returncode != 0):
        outcome = f"exited with {result.returncode}" if ended else f"took over {timeout} s"
        line = shlex.join(map(str, command))
        raise LabError(f"{line} {outcome}\n{result.stdout}{result.stderr}".rstrip())
    return result


class Process:
    """A program in the background, with its output appended to `log`."""

    def __init__(
        self, *command: Argument, log: Path, env: Mapping[str, str] | None = None, **options: Any
    ) -> None:
        self.log = log
        with log.open("ab") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            self.child = _start(command, env, **{**streams, **options})
        self.pid = self.child.pid

    def running(self) -> bool:
        return self.child.poll() is None

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def wait_until(self, ready: Callable[[], object], what: str, timeout: float = 30) -> None:
        """Like `wait_for`, but gives up as soon as the process ends."""
        wait_for(lambda: not self.running() or ready(), what, timeout)
        if not self.running():
            raise LabError(
                f"exit {self.child.returncode} while waiting for {what}\n{self.output()}"
            )

    def wait(self, timeout: float = 30) -> int:
        if self.running() and not wait_for_exit(self.pid, timeout):
            raise LabError(f"{self.child.args!r} still runs after {timeout} s")
        return self.child.wait()

    def stop(self, timeout: float = 10) -> int | None:
        """SIGTERM, then SIGKILL if need be. Returns the exit status."""
        if self.running():
            self.child.terminate()
            wait_for_exit(self.pid, timeout)
        self.kill()
        return self.child.returncode

    def kill(self) -> None:
        if self.running():
            _kill_group(self.child)
