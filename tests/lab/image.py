"""The file behind a LUN, and ways to look into it without BASS."""

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tests.lab.host import abort_mounts_under
from tests.lab.processes import LabError, run, wait_for

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB

# Initialising everything now keeps background writes out of the byte counts.
MKFS = {
    "ext4": ("mkfs.ext4", "-qF", "-b4096", "-I256", "-Elazy_itable_init=0,lazy_journal_init=0"),
    "xfs": ("mkfs.xfs", "-qf"),
}
FSCK = {"ext4": ("e2fsck", "-fn"), "xfs": ("xfs_repair", "-nf")}

# Mount options for tests that count reads. ext4 reads its bitmaps at some moment of the first 5 s.
NO_BACKGROUND_READS = {"ext4": ("no_prefetch_block_bitmaps",), "xfs": ()}


@contextlib.contextmanager
def mounted(source: Path, mountpoint: Path, *options: str) -> Iterator[Path]:
    run("mount", "-o", ",".join(options) or "defaults", source, mountpoint)
    try:
        yield mountpoint
    except BaseException:
        abort_mounts_under(mountpoint)
        raise
    run("umount", mountpoint)


@contextlib.contextmanager
def loop_device(path: Path, *options: str) -> Iterator[Path]:
    device = Path(run("losetup", "--find", "--show", *options, path).stdout.strip())
    # While it is open, the detach only marks it: it goes with its last user, even if we die.
    with device.open("rb"):
        run("losetup", "--detach", device)
        yield device


@dataclass
class Image:
    path: Path
    fs: str = "ext4"
    block_size: int = 512

    def mkfs(self, *options: str) -> None:
        sectors = (f"-ssize={self.block_size}",) if self.fs == "xfs" else ()
        run(*MKFS[self.fs], *sectors, *options, self.path)

    def fsck(self) -> None:
        """Raises unless the file system is clean. After a crash, mount it first to replay."""
        report = run(*FSCK[self.fs], self.path).stdout
        # e2fsck exits with 0 after some complaints, such as a wrong count of free blocks.
        # Its offer to make an extent tree shorter is no complaint.
        if "? no" in report.replace("Optimize? no", ""):
            raise LabError(f"{self.path} is not clean\n{report}")

    @contextlib.contextmanager
    def mounted(self, *options: str) -> Iterator[Path]:
        """The root of the file system on a plain loop device."""
        mountpoint = Path(tempfile.mkdtemp(prefix="plain-", dir=self.path.parent))
        mountpoint.chmod(0o755)
        if self.fs == "xfs":
            options += ("nouuid",)
        with loop_device(self.path) as device, mounted(device, mountpoint, *options):
            yield mountpoint
        mountpoint.rmdir()

    def write_files(self, files: dict[str, bytes]) -> None:
        """Stores files, which the next mount then finds cold."""
        with self.mounted() as root:
            for name, content in files.items():
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                (root / name).write_bytes(content)

    def read_file(self, name: str) -> bytes:
        with self.mounted() as root:
            return (root / name).read_bytes()

    def copy(self, path: Path) -> "Image":
        """What a crash at this moment would leave, if no write is under way."""
        run("cp", "--sparse=always", self.path, path)
        return Image(path, self.fs, self.block_size)

    def copy_between_writes(self, path: Path) -> "Image":
        def undisturbed_copy() -> Image | None:
            modified = self.path.stat().st_mtime_ns
            copy = self.copy(path)
            return copy if self.path.stat().st_mtime_ns == modified else None

        return wait_for(undisturbed_copy, "a pause in the writes to the image")


def needs_recovery(image: Image) -> bool:
    if image.fs == "xfs":
        with loop_device(image.path) as device:
            return "<CLEAN>" not in run("xfs_logprint", "-t", device).stdout
    return "needs_recovery" in run("dumpe2fs", "-h", image.path).stdout
