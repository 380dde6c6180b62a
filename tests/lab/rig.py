"""A rig makes the parts of an experiment, and takes them all down whatever state they are in."""

import contextlib
import itertools
import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.lab.bass import Bassctl, Mount, kill_all
from tests.lab.host import Port, abort_mounts_under, mounts_under
from tests.lab.image import MIB, Image, loop_device
from tests.lab.initiator import PlainDisk, attach
from tests.lab.network import Network
from tests.lab.processes import BUILD, Argument, LabError, Process, run, tool, wait_for_exit
from tests.lab.target import Chap, Mailbox, Target

DATA_LUN = 1
MAILBOX_LUN = 2
SANITIZERS = ("ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS")


@dataclass(frozen=True)
class Volume:
    """An image as LUN 1 of a target of its own, behind a network. Any mailbox is LUN 2."""

    image: Image
    target: Target
    network: Network
    mailbox: Mailbox | None

    @property
    def url(self) -> str:
        return self.target.url(DATA_LUN, through=self.network.port)


class Rig:
    """Everything lives in `path`, a tmpfs that all users may enter."""

    def __init__(self, huge_pages: bool = False) -> None:
        """Huge pages make large images quick to copy, and small holes in them vanish."""
        self.path = Path(tempfile.mkdtemp(prefix="bass-lab-")).resolve()
        options = "mode=755,size=90%"
        if huge_pages and Path("/sys/kernel/mm/transparent_hugepage").exists():
            options += ",huge=within_size"
        run("mount", "-t", "tmpfs", "-o", options, "lab", self.path)
        self._numbers = itertools.count(1)
        self._cleanup = contextlib.ExitStack()
        self._mounts: list[Mount] = []
        self._networks: list[Network] = []
        self._reports = self.directory("sanitizer")
        self._reports.chmod(0o1777)
        self.env = {
            "BASS_RUN_DIR": str(self.path / "run"),
            "BASS_STATE_DIR": str(self.path / "state"),
            "BASS_CONFIG_DIR": str(self.path / "etc"),
            "BASS_DEVICE_DIR": str(self.path / "dev"),
            "BASS_FSTAB": str(self.path / "fstab"),
            "BASS_LOG_FILE": str(self.path / "bassd.log"),
            **{
                name: f"{os.environ.get(name, '')}:log_path={self._reports}/report"
                for name in SANITIZERS
            },
        }
        self.bassctl = Bassctl(self.env)

    def __enter__(self) -> "Rig":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def defer(self, cleanup: Callable[[], object]) -> None:
        """Runs `cleanup` at the end: after the BASS mounts have gone, the newest first."""
        self._cleanup.callback(cleanup)

    def directory(self, name: str = "directory") -> Path:
        path = self.path / f"{name}-{next(self._numbers)}"
        path.mkdir()
        path.chmod(0o755)
        return path

    def spawn(self, *command: Argument, **options: Any) -> Process:
        """A background process with the rig's environment. `options` are Popen's."""
        log = self.directory("process") / f"{Path(str(command[0])).name}.log"
        process = Process(*command, log=log, env=self.env, **options)
        self.defer(process.kill)
        return process

    def port(self, address: str = "127.0.0.1") -> Port:
        port = Port(address)
        self.defer(port.release)
        return port

    def image(
        self,
        fs: str | None = "ext4",
        size: int = 320 * MIB,
        block_size: int = 512,
        mkfs: Sequence[str] = (),
    ) -> Image:
        """A sparse image; blank if `fs` is None. XFS needs at least 300 MiB."""
        image = Image(self.directory("image") / "lun.img", fs or "ext4", block_size)
        with image.path.open("wb") as file:
            file.truncate(size)
        if fs:
            image.mkfs(*mkfs)
        return image

    def target(
        self, address: str = "127.0.0.1", chap: Chap | None = None, large_bursts: bool = True
    ) -> Target:
        """A running tgtd with no LUNs yet. For IPv6, `address` is "::1"."""
        target = Target(self.directory("target"), self.port(address), chap, large_bursts)
        self.defer(target.kill)
        return target

    def mailbox(self, volume: Path, build: Path = BUILD, **options: Any) -> Mailbox:
        mailbox = Mailbox(self.directory("mailbox"), volume, self.env, build, **options)
        self.defer(mailbox.stop)
        return mailbox

    def network(self, target: Port, namespace: Path | None = None) -> Network:
        """To a target in another network namespace, it leads from the target's own port."""
        port = target if namespace else self.port(target.address)
        network = Network(self.directory("network"), port, target, namespace)
        self._networks.append(network)
        self.defer(network.close)
        return network

    def volume(
        self,
        image: Image | None = None,
        *,
        mailbox: bool = True,
        rtt_us: int = 0,
        backing: Path | None = None,
        target: Target | None = None,
        **params: Argument,
    ) -> Volume:
        """Exports `image` (by default, fresh ext4) with tgt's LUN parameters `params`.

        `backing` is a path to serve in the image's place, such as a loop device over it.
        """
        image = image or self.image()
        backing = backing or image.path
        served = self.mailbox(backing) if mailbox else None
        target = target or self.target()
        target.add_lun(DATA_LUN, backing, image.block_size, **params)
        if served:
            target.add_mailbox(MAILBOX_LUN, served)
        network = self.network(target.port)
        network.shape(rtt_us)
        return Volume(image, target, network, served)

    def disk(self, image: Image | None = None, *options: str) -> Path:
        """The root of `image` on a disk that the kernel attached: a directory source.

        It stays mounted until the end. To unmount it sooner, use `image.mounted()` instead.
        """
        image, root = image or self.image(), self.directory("disk")
        with loop_device(image.path, f"--sector-size={image.block_size}") as device:
            run("mount", "-o", ",".join(options) or "defaults", device, root)
        return root

    def plain_disk(self, volume: Volume) -> contextlib.AbstractContextManager[PlainDisk]:
        """The volume as a block device, through an initiator that is not BASS."""
        return attach(self.directory("initiator"), volume.url, volume.image.block_size)

    def mount(
        self,
        source: Volume | Path | str,
        *options: str,
        at: Path | None = None,
        without: str = "",
        build: Path = BUILD,
    ) -> Mount:
        """`without` names kernel features to hide from BASS, as tools/without.c takes them."""
        bassctl = Bassctl(self.env, (tool("without"), without) if without else (), build)
        location = source.url if isinstance(source, Volume) else source
        mount = Mount(bassctl, location, at or self.directory("mount"), *options)
        self._mounts.append(mount)
        return mount

    def logs(self) -> str:
        """The end of each log that the rig's programs wrote."""
        paths = list(self.path.glob("*.log"))
        for kind in ("mailbox", "process", "network", "initiator"):
            paths += sorted(self.path.glob(f"{kind}-*/*.log"))
        tails = {path: path.read_text(errors="replace")[-4000:] for path in paths}
        return "".join(f"--- {path}\n{tail}" for path, tail in tails.items() if tail)

    def close(self) -> None:
        """Raises if a sanitizer reported anything, in any process."""
        with contextlib.ExitStack() as steps:
            steps.callback(self.path.rmdir)
            steps.callback(abort_mounts_under, self.path)
            steps.callback(self._check_sanitizers)
            steps.callback(self._cleanup.close)
            steps.callback(self._kill_daemons)
            self._unmount_politely()

    def _unmount_politely(self) -> None:
        """Lets healthy daemons exit by themselves, which is when leaks are reported."""
        for network in self._networks:
            with contextlib.suppress(LabError, OSError):
                network.resume()
                network.shape(0)
        for mount in reversed(self._mounts):
            if mount.mounted and mounts_under(mount.path):
                with contextlib.suppress(LabError):
                    mount.umount(timeout=15)

    def _kill_daemons(self) -> None:
        pids = self.bassctl.daemons()
        kill_all(pids)
        for mount in self._mounts:
            abort_mounts_under(mount.path)
        abort_mounts_under(self.path / "run")
        for pid in pids:
            wait_for_exit(pid, 10)

    def _check_sanitizers(self) -> None:
        reports = [path.read_text(errors="replace") for path in self._reports.iterdir()]
        if reports:
            raise LabError("a sanitizer reported:\n" + "\n".join(reports))
