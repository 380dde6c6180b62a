"""The manual's commands, and a network in which its addresses exist."""

import contextlib
import ctypes
import re
from collections.abc import Iterator

from tests.lab import run
from tests.lab.checkout import CHECKOUT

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


def recipe(page: str, heading: str) -> str:
    """The commands that the manual gives under a heading."""
    text = (CHECKOUT / "docs" / page).read_text()
    level = "##" if f"\n## {heading}\n" in text else "###"
    section = re.split(f"\n(?:##|{level}) ", text.split(f"\n{level} {heading}\n")[1])[0]
    blocks = re.findall(r"^```sh\n(.*?)^```", section, re.MULTILINE | re.DOTALL)
    assert blocks
    return "".join(blocks)


def readme_blocks() -> list[list[str]]:
    """The lines of each block of commands."""
    blocks = re.findall(r"^```sh\n(.*?)^```", (CHECKOUT / "README.md").read_text(), re.M | re.S)
    return [block.splitlines() for block in blocks]
