"""fsx checks every read against its own copy of the file."""

import pytest

from tests.lab import run
from tests.lab.stack import BOTH_MODES, OLD_KERNEL, PLAIN, Setup, Stack

WEIGHTS = """
[weights]
read = 10
write = 30
mapread = 5
mapwrite = 5
close_open = 1
invalidate = 0.5
truncate = 1
fsync = 0.5
fdatasync = 0.5
posix_fallocate = 1
punch_hole = 1
sendfile = 1
posix_fadvise = 2
copy_file_range = 1
"""
# Large operations keep the whole file cached. Small ones leave held ranges on cold pages, and
# without msync they meet dirty mapped pages too.
PROFILES = {
    "large": "flen = 262144\n[opsize]\nmax = 65536",
    "small": "flen = 1048576\nnomsyncafterwrite = true\n[opsize]\nmax = 3000",
}
OPERATIONS = {"large": 2000, "small": 8000}
SETUPS = [*PLAIN, *BOTH_MODES, Setup("xfs", "mailbox", "always"), OLD_KERNEL]


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("setup", SETUPS, ids=str)
def test_fsx_finds_nothing_and_its_file_is_stored(rig, setup, profile):
    artifacts = rig.directory()
    configuration = artifacts / "fsx.toml"
    configuration.write_text(PROFILES[profile] + WEIGHTS)
    seed = SETUPS.index(setup) + 1
    with Stack(rig, setup) as stack:
        file = stack.root / "file"
        with stack.absorbing():
            options = ("-f", configuration, "-N", OPERATIONS[profile], "-S", seed, "-P", artifacts)
            run("fsx", *options, file, timeout=110)
        content = file.read_bytes()
        assert any(content)
        with stack.without_bass() as root:
            assert (root / "file").read_bytes() == content
