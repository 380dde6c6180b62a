"""One file system under test: ext4 or XFS, by itself or below BASS."""

import contextlib
import json
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from tests.lab import Image, Mount, Rig, Volume, run
from tests.lab.image import mounted


@dataclass(frozen=True)
class Setup:
    fs: str
    source: str  # mailbox, stock, directory, or plain for no BASS at all
    absorb: str = "auto"
    old_kernel: bool = False  # BASS finds neither passthrough nor cachestat
    sector_size: int = 512
    mkfs: tuple[str, ...] = ()

    def __str__(self) -> str:
        name = f"{self.fs}-{self.source}" + ("" if self.is_plain else f"-{self.absorb}")
        return name + "-old_kernel" * self.old_kernel

    def new_image(self, rig: Rig) -> Image:
        return rig.image(self.fs, block_size=self.sector_size, mkfs=self.mkfs)

    @property
    def is_plain(self) -> bool:
        return self.source == "plain"


PLAIN = [Setup("ext4", "plain"), Setup("xfs", "plain")]
# Each file system in each mode, and each source at least once.
BOTH_MODES = [
    Setup("ext4", "mailbox", "always"),
    Setup("ext4", "stock", "never"),
    Setup("xfs", "directory", "always"),
    Setup("xfs", "mailbox", "never"),
]
OLD_KERNEL = Setup("ext4", "stock", "never", old_kernel=True)

on_both_targets = pytest.mark.parametrize("mailbox", [True, False], ids=["mailbox", "stock"])


class Stack:
    """`root` is the top of the file system while it is mounted."""

    def __init__(
        self, rig: Rig, setup: Setup, *options: str, image: Image | None = None, fs_option: str = ""
    ) -> None:
        self.rig, self.setup = rig, setup
        self.image = image or setup.new_image(rig)
        self.bass: Mount | None = None
        self.volume = None
        if setup.source in ("mailbox", "stock"):
            self.volume = rig.volume(self.image, mailbox=setup.source == "mailbox")
        self._options = options
        self._disk_options = (fs_option,) if fs_option else ()
        if fs_option and self.volume:
            self._options += (f"fs-options={fs_option}",)
        self._mounts = contextlib.ExitStack()

    def __enter__(self) -> "Stack":
        self.mount()
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        """Whatever a test did, it must leave a sound file system."""
        if not error_type:
            self.unmount()
            self.image.fsck()

    def mount(self, absorb: str | None = None) -> None:
        source: Volume | Path
        if self.volume:
            source = self.volume
        else:
            source = self._mounts.enter_context(self.image.mounted(*self._disk_options))
            self.root = self._disk = source
        if not self.setup.is_plain:
            # With a long max-age, held bytes stay until something has a reason to drain them.
            options = (f"absorb={absorb or self.setup.absorb}", "max-age=600", *self._options)
            hidden = "passthrough,cachestat" if self.setup.old_kernel else ""
            self.bass = self._mounts.enter_context(self.rig.mount(source, *options, without=hidden))
            self.root = self.bass.path

    def unmount(self) -> None:
        self._mounts.close()
        self.bass = None

    @contextlib.contextmanager
    def lower(self) -> Iterator[Path]:
        """The root of the ext4 or XFS that is in use now, behind the back of BASS."""
        if not self.volume:
            yield self._disk
            return
        assert self.bass
        with mounted(self.bass.status()["device"], self.rig.directory("lower")) as root:
            yield root

    @contextlib.contextmanager
    def without_bass(self) -> Iterator[Path]:
        """What is stored, on a plain mount. Afterwards every file is cold."""
        self.unmount()
        try:
            with self.image.mounted() as root:
                yield root
        finally:
            self.mount()

    @contextlib.contextmanager
    def after_crash(self) -> Iterator[Path]:
        """What would be left if this machine stopped now."""
        copy = self.image.copy_between_writes(self.rig.directory("crash") / "lun.img")
        with copy.mounted() as root:
            yield root
        copy.path.unlink()

    def directory(self) -> Path:
        """A new directory in which any user may create files."""
        path = Path(tempfile.mkdtemp(dir=self.root))
        path.chmod(0o777)
        return path

    def flush(self) -> None:
        if self.bass:
            self.bass.flush()
        else:
            run("sync", "--file-system", self.root)

    def modes(self) -> dict[Path, str]:
        """For each open file, "absorbing" or "passthrough"."""
        if not self.bass:
            return {}
        stats = json.loads(self.rig.bassctl("stats", self.root, "--json", "--files").stdout)
        return {Path(file["path"]): file["mode"] for file in stats["files"]}

    @contextlib.contextmanager
    def absorbing(self) -> Iterator[None]:
        """With absorb=always, fails unless the block has some write held."""
        bass = self.bass if self.setup.absorb == "always" else None
        before = bass.stats()["absorbed_writes"] if bass else 0
        yield
        assert not bass or bass.stats()["absorbed_writes"] > before, "nothing was held"


def stack_fixture(setups: Sequence[Setup] = (*PLAIN, *BOTH_MODES)) -> Any:
    """The fixture `stack`, shared by a module's tests.

    The plain setups prove that what a test expects is what ext4 and XFS do.
    """

    def fixture(request: pytest.FixtureRequest, module_rig: Rig) -> Iterator[Stack]:
        with Stack(module_rig, request.param) as stack:
            yield stack

    return pytest.fixture(fixture, name="stack", scope="module", params=setups, ids=str)
