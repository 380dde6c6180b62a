"""fsstress leaves the same files under `bassctl run` as without it."""

import hashlib
from pathlib import Path

from tests.lab import GIB, run
from tests.lab.ring import under_ring
from tests.lab.stack import Setup, Stack

# Not sync(2), which would wait for every other file system of the machine.
OPTIONS = ("-p2", "-n500", "-s1", "-fsync=0", "-fwrite=20", "-fwritev=20")


def digests(root: Path) -> dict[Path, bytes]:
    files = (path for path in root.rglob("*") if not path.is_symlink() and path.is_file())
    return {path.relative_to(root): hashlib.md5(path.read_bytes()).digest() for path in files}


def test_the_library_changes_nothing_that_is_stored(rig):
    """It opens a file anew for each write, so it gets rings and gives them up unused."""
    with Stack(rig, Setup("ext4", "mailbox", "always"), image=rig.image(size=GIB)) as stack:
        run("fsstress", "-d", stack.root / "without", *OPTIONS)
        run(*under_ring(rig, eager=True), "fsstress", "-d", stack.root / "with", *OPTIONS)
        stats = stack.bass.stats()
        assert stats["ring_grants"] > 50
        assert stats["damaged_rings"] == stats["drain_errors"] == 0
    with stack.image.mounted() as root:
        expected = digests(root / "without")
        assert len(expected) > 20
        assert digests(root / "with") == expected
