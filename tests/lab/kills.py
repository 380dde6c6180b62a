"""SIGKILL for either process of a mount, or both."""

import os
import signal

from tests.lab import Mount, wait_for
from tests.lab.processes import wait_for_exit

VICTIMS = {"overlay": slice(0, 1), "volume": slice(1, 2), "both": slice(0, 2)}


def kill(mount: Mount, victims: str) -> None:
    """Whichever process is spared must end by itself."""
    for pid in mount.pids[VICTIMS[victims]]:
        os.kill(pid, signal.SIGKILL)
    wait_for(lambda: all(wait_for_exit(pid, 0) for pid in mount.pids), "both processes to end")
