"""A process under `bassctl run` that makes calls for a test, which itself has no library."""

import contextlib
import sys
import threading
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, Pipe
from typing import Any

from tests.lab import LabError, Rig
from tests.lab.background import PATIENCE
from tests.lab.checkout import CHECKOUT
from tests.lab.ring import under_ring

Caller = Callable[..., Any]
"""Takes a function and its arguments, and returns or raises what that does."""


def call_here(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def preloaded_threads(
    rig: Rig, count: int, eager: bool = False, inherits: Sequence[int] = ()
) -> list[Caller]:
    """The threads of one new process. Functions, arguments and results travel by pickle."""
    pipes = [Pipe() for _ in range(count)]
    numbers = [theirs.fileno() for _, theirs in pipes]
    command = (*under_ring(rig, eager), sys.executable, "-m", __name__, *numbers)
    rig.spawn(*command, pass_fds=[*numbers, *inherits], cwd=CHECKOUT)
    for ours, theirs in pipes:
        theirs.close()
        rig.defer(ours.close)
    return [_caller_through(ours) for ours, _ in pipes]


def preloaded(rig: Rig, eager: bool = False, inherits: Sequence[int] = ()) -> Caller:
    """A new process with a single thread. It `inherits` descriptors under their numbers."""
    return preloaded_threads(rig, 1, eager, inherits)[0]


def _caller_through(connection: Connection) -> Caller:
    def call(function: Callable[..., Any], *arguments: Any) -> Any:
        connection.send((function, arguments))
        # Not a LabError, which tests expect of a workload whose mount has died.
        assert connection.poll(4 * PATIENCE), f"{function.__name__} hangs"
        result, error = connection.recv()
        if error:
            raise error
        return result

    return call


def _serve(number: int) -> None:
    with Connection(number) as connection, contextlib.suppress(EOFError):
        while True:
            function, arguments = connection.recv()
            try:
                connection.send((function(*arguments), None))
            except (OSError, LabError) as error:
                connection.send((None, error))


if __name__ == "__main__":
    first, *others = map(int, sys.argv[1:])
    for other in others:
        threading.Thread(target=_serve, args=(other,), daemon=True).start()
    _serve(first)
