"""A storage host whose power can be cut; tools/volatile_store.c is its disk."""

import random

from tests.lab import crash
from tests.lab.image import Image
from tests.lab.processes import wait_for
from tests.lab.rig import Rig, Volume
from tests.lab.store_process import StoreProcess

READS, WRITES, FLUSHES = "r", "w", "f"
ALWAYS = 2**31 - 1


class VolatileStore:
    """Serves `image` as the file `path`. The image gets only what a flush has covered."""

    def __init__(self, rig: Rig, image: Image) -> None:
        self.image = image
        self._directory = rig.directory("store")
        self.path = self._directory / "disk"
        self._log = self._directory / "writes"
        self.path.touch()
        self.start()
        rig.defer(self.kill)

    def start(self) -> None:
        """Also begins a new log."""
        self._process = StoreProcess("volatile_store", self.image.path, self.path, self._log)
        self._command("count")

    def kill(self) -> None:
        self._process.kill()

    def now(self) -> int:
        """The present moment on the log's clock."""
        return self._log.stat().st_size

    def events(self) -> list[crash.Event]:
        return crash.read_log(self._log)

    def wait_until_written(self, marker: bytes, timeout: float = 30) -> None:
        """Until a write that holds `marker` has arrived, flushed or not."""
        wait_for(lambda: any(marker in e.data for e in self.events()), repr(marker), timeout)

    def hold(self, kinds: str, marker: bytes = b"*", count: int = 1, after: int = 0) -> None:
        """Keeps requests waiting, undone, until `release`. Of writes, only those with `marker`."""
        self._command(f"trap {kinds} {marker.decode()} 0 {after} {count}")

    def fail(self, kinds: str, error: int, marker: bytes = b"*", count: int = ALWAYS) -> None:
        """Fails requests with the errno `error`. A failed flush loses the cache."""
        self._command(f"trap {kinds} {marker.decode()} {error} 0 {count}")

    def caught(self) -> int:
        """The number of requests that the last `hold` or `fail` has met."""
        return self._command("count")

    def wait_until_caught(self) -> None:
        wait_for(self.caught, "the request that is to be held or failed")

    def release(self) -> None:
        """Ends `hold` and `fail`. What was held is done, the newest first."""
        self._command("release")

    def _command(self, line: str) -> int:
        return self._process.ask(line)[0]


class StorageHost:
    """tgtd and perhaps bass-target, over a volatile store."""

    def __init__(self, rig: Rig, image: Image, mailbox: bool = True, **params: int) -> None:
        self.image = image
        self.store = VolatileStore(rig, image)
        self.volume: Volume = rig.volume(
            image, mailbox=mailbox, rtt_us=0, backing=self.store.path, target=None, **params
        )
        # tgtd cannot die while the store holds one of its requests.
        rig.defer(self.store.kill)

    def power_off(self, rng: random.Random | None = None) -> None:
        """Leaves a random part of the cache in the image; without `rng`, none of it."""
        self.volume.network.refuse()
        self.volume.network.cut()
        self.store.kill()
        self.volume.target.kill()
        if self.volume.mailbox:
            self.volume.mailbox.kill()
        if rng:
            crash.store_some(self.image, crash.split(self.store.events())[1], rng)

    def power_on(self, reachable: bool = True) -> None:
        """If not `reachable`, the network stays down until `volume.network.resume()`."""
        self.store.start()
        if self.volume.mailbox:
            self.volume.mailbox.start()
        self.volume.target.start()
        if reachable:
            self.volume.network.resume()
