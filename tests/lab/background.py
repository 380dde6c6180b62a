"""Calls that are expected to wait."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

PATIENCE = 60
# Time for a wrong step to show. On a slow machine a test can only miss it, never imagine it.
GRACE = 0.4


def background(function: Callable[..., Any], *arguments: Any) -> Future[Any]:
    """Unlike an executor's, this thread is not waited for if the test fails."""
    future: Future[Any] = Future()

    def call() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return future


def still_waits(future: Future[Any]) -> bool:
    return not wait([future], GRACE).done
