"""What the lab needs from the machine: privileges, ports and mounts."""

import ctypes
import errno
import os
import random
import re
import socket
from pathlib import Path

from tests.lab.processes import BUILD, LabError

CLONE_NEWNS = 0x20000
MS_REC = 0x4000
MS_SLAVE = 0x80000
MNT_FORCE = 1
MNT_DETACH = 2
CAP_SYS_ADMIN = 21
# Below the range that the kernel gives to outgoing connections.
PORTS = range(12000, 32000)

_libc = ctypes.CDLL(None, use_errno=True)


def why_unusable() -> str | None:
    """The reason that this machine cannot run the lab, if there is one."""
    if os.geteuid() != 0:
        return "it mounts file systems, so it must run as root"
    capabilities = Path("/proc/self/status").read_text().split("CapEff:")[1].split()[0]
    if not int(capabilities, 16) >> CAP_SYS_ADMIN & 1:
        return "it needs CAP_SYS_ADMIN; in a container, use --privileged"
    for device, module in (("/dev/fuse", "fuse"), ("/dev/loop-control", "loop")):
        try:
            os.close(os.open(device, os.O_RDWR))
        except OSError as error:
            return f"it cannot open {device} ({error.strerror}); try `modprobe {module}`"
    return None


def _mount_table() -> list[tuple[Path, str]]:
    """Each mount point with its whole line, the newest first."""
    lines = os.fsdecode(Path("/proc/thread-self/mountinfo").read_bytes()).split("\n")[:-1]
    return [
        (Path(re.sub(r"\\(\d{3})", lambda code: chr(int(code[1], 8)), line.split(" ")[4])), line)
        for line in reversed(lines)
    ]


def mounts_under(directory: Path) -> list[Path]:
    """Mount points at or below `directory`, the newest first. Touches none of them."""
    return [path for path, _ in _mount_table() if path.is_relative_to(directory)]


def abort_mounts_under(directory: Path) -> None:
    """Unmounts lazily, and fails the requests of any FUSE mount that hangs."""
    for path in mounts_under(directory):
        _libc.umount2(bytes(path), MNT_FORCE | MNT_DETACH)


def isolate_mounts() -> None:
    """Moves this thread to a mount namespace of its own.

    A new namespace copies every mount and keeps it alive, so parallel runs must not see each
    other's. For the same reason, our copies of the machine's BASS mounts are dropped.
    """
    flags = ctypes.c_ulong(MS_REC | MS_SLAVE)
    if _libc.unshare(CLONE_NEWNS) or _libc.mount(None, b"/", None, flags, None):
        raise LabError(f"cannot make a mount namespace: {os.strerror(ctypes.get_errno())}")
    for path, line in _mount_table():
        of_bass = "bass" in line and re.search(r" - (fuse|\S+ /dev/loop)", line)
        if of_bass and not BUILD.is_relative_to(path):
            _libc.umount2(bytes(path), MNT_DETACH)


class Port:
    """A free TCP port on a loopback address, which no other lab takes until it is released."""

    def __init__(self, address: str = "127.0.0.1") -> None:
        self.address = address
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self._lock = socket.socket(socket.AF_UNIX)
        while True:
            self.number = random.SystemRandom().choice(PORTS)
            try:
                with socket.socket(family) as trial:
                    trial.bind((address, self.number))
                self._lock.bind(f"\0bass-lab-port-{self.number}")
                return
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    self._lock.close()
                    raise

    def __str__(self) -> str:
        host = f"[{self.address}]" if ":" in self.address else self.address
        return f"{host}:{self.number}"

    def release(self) -> None:
        self._lock.close()
