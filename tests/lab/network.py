"""The network between initiator and target; tools/network.c does the work."""

import contextlib
import subprocess
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tests.lab.host import Port
from tests.lab.processes import LabError, Process, tool


@dataclass(frozen=True)
class Traffic:
    """The protocol's bytes, headers included, as the initiator sees them."""

    sent: int
    received: int

    @property
    def total(self) -> int:
        return self.sent + self.received

    def __sub__(self, earlier: "Traffic") -> "Traffic":
        return Traffic(self.sent - earlier.sent, self.received - earlier.received)


class Network:
    """Each change has taken effect when its method returns."""

    def __init__(
        self, directory: Path, port: Port, target: Port, namespace: Path | None = None
    ) -> None:
        self.port = port
        self._lock = threading.Lock()
        self.process = Process(
            *(tool("network"), port.address, port.number, target.number),
            *([namespace] if namespace else []),
            log=directory / "network.log",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        self.traffic()

    def traffic(self) -> Traffic:
        """All that has been forwarded so far."""
        return self._command("count")

    def shape(self, rtt_us: int, bytes_per_second: int = 0) -> None:
        """Sets the added round trip, and the bandwidth of each direction (0: no limit)."""
        self._command("shape", rtt_us, bytes_per_second)

    def stall(self, requests: bool = True, replies: bool = True) -> None:
        """Goes silent. Connections stay open, and nothing is lost."""
        self._command("stall", requests, replies)

    @contextlib.contextmanager
    def stalled(self) -> Iterator[None]:
        self.stall()
        try:
            yield
        finally:
            self.resume()

    def cut(self) -> None:
        """Resets every connection and drops what was under way. New ones may be made."""
        self._command("cut")

    def refuse(self) -> None:
        """Refuses new connections. Follow it with `cut` for an outage."""
        self._command("refuse", True)

    def resume(self) -> None:
        """Ends `stall` and `refuse`."""
        self.stall(requests=False, replies=False)
        self._command("refuse", False)

    def close(self) -> None:
        self.process.kill()
        self.process.child.communicate()

    def _command(self, name: str, first: int = 0, second: int = 0) -> Traffic:
        child = self.process.child
        assert child.stdin and child.stdout
        with self._lock:
            child.stdin.write(f"{name} {first:d} {second:d}\n".encode())
            answer = child.stdout.readline()
        if not answer:
            raise LabError(f"the network has ended\n{self.process.output()}")
        return Traffic(*map(int, answer.split()))
