#!/usr/bin/python3
"""A QEMU guest that runs shell scripts. As a program, it runs one with build/'s programs:

tests/lab/guest.py 6.1 'bassctl --version; uname -r' [FILE...]
"""

import argparse
import base64
import re
import shlex
import socket
import subprocess
import sys
import tarfile
import tempfile
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

BUILD = Path(__file__).resolve().parents[2] / "build"
IMAGES = BUILD / "vm"
KERNELS = ("6.1", "6.12")
HOST_ADDRESS = "10.0.2.2"  # the host's loopback, as the guest sees it
SHARED = "/opt/shared"
BOOT_SECONDS = 400
PROGRESS_NOTE = re.compile(r"(?m)^bassctl: still waiting .*\n")


class Result(NamedTuple):
    status: int
    output: str


class Guest:
    """Its root disk lasts from one boot to the next. /dev/vdb is a spare, empty disk."""

    def __init__(
        self,
        kernel: str,
        directory: Path,
        files: Iterable[Path] = (),
        root: Path = IMAGES / "root.img",
        memory_mib: int = 1536,
    ) -> None:
        self.kernel = kernel
        self.memory_mib = memory_mib
        self.directory = directory
        self.console = directory / "console.log"
        self._qemu: subprocess.Popen[bytes] | None = None
        self.disk = directory / "root.qcow2"  # once it is off, another guest's `root`
        root_format = "qcow2" if root.suffix == ".qcow2" else "raw"
        subprocess.run(
            ["qemu-img", "create", "-q", "-fqcow2", "-F", root_format, "-b", root, self.disk.name],
            cwd=directory,
            check=True,
        )
        with open(directory / "spare", "wb") as spare:
            spare.truncate(1 << 30)
        with tarfile.open(directory / "files", "w") as archive:
            for file in files:
                archive.add(file, file.name)

    def boot(self, *, systemd: bool = True) -> None:
        """Returns once scripts can run; the files are then in SHARED."""
        command_line = "root=/dev/nvme0n1 rw console=ttyS0 net.ifnames=0 mitigations=off panic=-1"
        # Emulated timers are too uneven for the kernel's checks on them.
        command_line += " no_timer_check tsc=reliable cryptomgr.notests loglevel=5"
        # A program that is always at the same address is translated only once.
        command_line += " norandmaps"
        if systemd:
            command_line += " systemd.journald.forward_to_console=1 systemd.show_status=0"
            command_line += f" systemd.default_timeout_start_sec={BOOT_SECONDS}"
        else:
            command_line += " init=/usr/local/sbin/guest-init"
        self._channel, theirs = socket.socketpair()
        with theirs:
            self._qemu = subprocess.Popen(
                [
                    *("nice", "qemu-system-x86_64", "-accel", "tcg", "-M", "q35"),
                    *("-m", str(self.memory_mib), "-nodefaults", "-display", "none", "-no-reboot"),
                    *("-kernel", str(IMAGES / f"vmlinuz-{self.kernel}"), "-append", command_line),
                    *("-drive", f"file={self.disk.name},format=qcow2,if=none,id=root,cache=unsafe"),
                    *("-device", "nvme,drive=root,serial=root"),
                    *("-drive", "file=files,format=raw,if=virtio,readonly=on"),
                    *("-drive", "file=spare,format=raw,if=virtio,cache=unsafe"),
                    *("-nic", "user,model=virtio-net-pci"),
                    *("-chardev", f"file,id=console,path={self.console.name},append=on"),
                    *("-chardev", f"socket,id=shell,fd={theirs.fileno()}"),
                    *("-serial", "chardev:console", "-serial", "chardev:shell"),
                ],
                cwd=self.directory,
                pass_fds=[theirs.fileno()],
            )
        self._answers = self._channel.makefile("rb")
        while b"ready" not in self._read_line(BOOT_SECONDS):
            pass
        self.run(f"test -d {SHARED} || {{ mkdir {SHARED}; tar -C {SHARED} -xf /dev/vda; }}")

    def attempt(self, script: str, timeout: float = 240) -> Result:
        """Runs a script with bash -e. Notes that only tell how slow the guest is are left out."""
        self._send(script)
        status, _, output = self._read_line(timeout).partition(b" ")
        text = base64.b64decode(output).decode(errors="replace")
        return Result(int(status), PROGRESS_NOTE.sub("", text))

    def run(self, script: str, timeout: float = 240) -> str:
        status, output = self.attempt(script, timeout)
        if status != 0:
            raise AssertionError(f"exit status {status} from:\n{script}\n--- output\n{output}")
        return output

    def write(self, path: str, text: str) -> None:
        self.run(f"echo {shlex.quote(textwrap.dedent(text))} >{path}")

    def restart_with_systemd(self) -> None:
        self.freeze_and_kill()
        self.boot()

    def freeze_and_kill(self) -> None:
        """Leaves a clean root disk, sooner than a shutdown would."""
        self.run("fsfreeze --freeze /")
        self.kill()

    def shut_down(self) -> None:
        assert self._qemu
        self._send("systemctl poweroff")
        self._qemu.wait(timeout=240)
        self.kill()

    def kill(self) -> None:
        """Pulls the plug."""
        if self._qemu:
            self._qemu.kill()
            self._qemu.wait()
            self._qemu = None
            self._answers.close()
            self._channel.close()

    def _send(self, script: str) -> None:
        self._channel.sendall(base64.b64encode(script.encode()) + b"\n")

    def _read_line(self, timeout: float) -> bytes:
        self._channel.settimeout(timeout)
        try:
            line = self._answers.readline()
        except TimeoutError:
            line = b""
        if not line:
            console = self.console.read_text(errors="replace")
            raise RuntimeError(f"the guest does not answer; its console ends:\n{console[-4000:]}")
        return line


def main() -> int:
    parser = argparse.ArgumentParser(description="Run a script in a fresh guest.")
    parser.add_argument("kernel", choices=KERNELS)
    parser.add_argument("script")
    parser.add_argument("files", nargs="*", type=Path, help=f"copied to {SHARED}, which is on PATH")
    parser.add_argument("--systemd", action="store_true", help="boot systemd; slower")
    arguments = parser.parse_args()

    programs = [BUILD / name for name in ("bassd", "bassctl", "bass-target")]
    files = [path for path in programs if path.exists()] + arguments.files
    with tempfile.TemporaryDirectory() as directory:
        guest = Guest(arguments.kernel, Path(directory), files)
        try:
            guest.boot(systemd=arguments.systemd)
            status, output = guest.attempt(f"PATH={SHARED}:$PATH; cd {SHARED}\n{arguments.script}")
        finally:
            guest.kill()
    print(output, end="")
    return status


if __name__ == "__main__":
    sys.exit(main())
