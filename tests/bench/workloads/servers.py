"""Private servers. They run as nobody, and listen on Unix sockets only."""

import contextlib
import os
import pwd
import signal
from collections.abc import Iterator
from pathlib import Path

from tests.bench.workload import Site
from tests.lab import LabError, Process
from tests.lab.processes import Argument

SERVER_USER = pwd.getpwnam("nobody")
AS_SERVER_USER = (
    *("setpriv", f"--reuid={SERVER_USER.pw_uid}", f"--regid={SERVER_USER.pw_gid}"),
    *("--clear-groups", "env", "--chdir=/"),
)


def give_to_server(directory: Path) -> Path:
    directory.mkdir(exist_ok=True)
    directory.chmod(0o700)
    os.chown(directory, SERVER_USER.pw_uid, SERVER_USER.pw_gid)
    return directory


@contextlib.contextmanager
def serving(
    site: Site, *command: Argument, ready: str, stop: int = signal.SIGTERM
) -> Iterator[Process]:
    """`ready` is what the server prints once it takes clients. It must end cleanly on `stop`."""
    server = site.rig.spawn(*site.wrapper, *command)
    try:
        server.wait_until(lambda: ready in server.output(), repr(ready), timeout=120)
        yield server
    finally:
        server.child.send_signal(stop)
        status = server.wait(timeout=120)
    if status != 0:
        raise LabError(f"the server exited with {status}\n{server.output()[-2000:]}")


def expect(found: object, expected: object) -> None:
    if found != expected:
        raise LabError(f"the database holds {found}, not {expected}")
