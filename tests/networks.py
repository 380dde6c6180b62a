"""A network of the test's own, in which the manual's addresses exist."""

import contextlib
import ctypes
from collections.abc import Iterator

from tests.lab import run

CLONE_NEWNET = 0x40000000
STORAGE_HOST = "192.0.2.10"


@contextlib.contextmanager
def as_storage_host() -> Iterator[None]:
    """Puts this thread, and what it starts, in a new network namespace."""
    libc = ctypes.CDLL(None)
    with open("/proc/thread-self/ns/net") as original:
        assert libc.unshare(CLONE_NEWNET) == 0
        try:
            run("ip", "link", "set", "lo", "up")
            run("ip", "address", "add", STORAGE_HOST, "dev", "lo")
            yield
        finally:
            assert libc.setns(original.fileno(), CLONE_NEWNET) == 0
