"""overlay=DIR: a file whose held writes cannot be drained."""

import os

from tests.lab import MIB, run
from tests.lab.files import opened
from tests.lab.scope import DIRECTORIES, RECALL_PATIENCE, scoped


def test_keep_gives_up_on_files_behind_an_fsfreeze(rig):
    _, mount = scoped(rig, "ext4", "absorb=always")
    first, second = (mount.path / directory / "cold" for directory in DIRECTORIES)
    with opened(first) as one, opened(second) as other:
        for descriptor in (one, other):
            os.pwrite(descriptor, b"appended", MIB)
        run("fsfreeze", "--freeze", mount.path)
        try:
            result = rig.bassctl("cache", "keep", mount.path, check=False, timeout=RECALL_PATIENCE)
        finally:
            run("fsfreeze", "--unfreeze", mount.path)
    assert result.returncode == 1 and result.stderr.count("fsfreeze") == 2
    assert result.stdout.endswith("kept 1 file, 1.0 MiB\n")
    assert first.read_bytes()[MIB:] == second.read_bytes()[MIB:] == b"appended"
