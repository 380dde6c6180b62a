"""fsx checks every read against its own copy of the file."""

import pytest

from tests.lab import run
from tests.lab.marks import long
from tests.lab.ring import under_ring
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

# Mostly what a ring takes, with what revokes it in between. A size check would close each window
# after one write. There is no mapread, which never unmaps, and so would forbid a ring for good.
FOR_THE_RING = """
flen = 262144
nomsyncafterwrite = true
nosizechecks = true
[opsize]
max = 4120
[weights]
read = 200
write = 1000
mapread = 0
mapwrite = 4
close_open = 1
truncate = 1
fsync = 2
fdatasync = 2
posix_fallocate = 1
punch_hole = 1
sendfile = 4
posix_fadvise = 2
copy_file_range = 1
"""
RING_SETUPS = [Setup("ext4", "mailbox", "always"), Setup("xfs", "directory", "always")]


def run_fsx(stack: Stack, settings: str, operations: int, seed: int, wrapper=()) -> dict:
    """Also checks what is stored. Returns the mount's counters."""
    artifacts, file = stack.rig.directory(), stack.root / "file"
    configuration = artifacts / "fsx.toml"
    configuration.write_text(settings)
    with stack.absorbing():
        options = ("-f", configuration, "-N", operations, "-S", seed, "-P", artifacts)
        run(*wrapper, "fsx", *options, file, timeout=110)
    stats = stack.bass.stats() if stack.bass else {}
    content = file.read_bytes()
    assert any(content)
    with stack.without_bass() as root:
        assert (root / "file").read_bytes() == content
    return stats


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("setup", SETUPS, ids=str)
def test_fsx_finds_nothing_and_its_file_is_stored(rig, setup, profile):
    with Stack(rig, setup) as stack:
        run_fsx(stack, PROFILES[profile] + WEIGHTS, OPERATIONS[profile], SETUPS.index(setup) + 1)


@pytest.mark.parametrize("settings", ["", PROFILES["small"] + WEIGHTS], ids=["defaults", "small"])
def test_fsx_finds_nothing_under_bassctl_run(rig, settings):
    """With these settings, each ring is refused or revoked before it has carried much."""
    with Stack(rig, RING_SETUPS[0]) as stack:
        stats = run_fsx(stack, settings, 4000, 1, under_ring(rig, eager=True))
    assert stats["ring_grants"] > 0 and stats["damaged_rings"] == 0


@pytest.mark.parametrize(
    ("setup", "eager"),
    [
        (RING_SETUPS[0], True),
        (RING_SETUPS[1], False),
        long(RING_SETUPS[0], False),
        long(RING_SETUPS[1], True),
    ],
    ids=str,
)
def test_fsx_finds_nothing_when_a_ring_carries_its_writes(rig, setup, eager):
    operations, seed = 15_000, RING_SETUPS.index(setup) + 1
    with Stack(rig, setup) as stack:
        stats = run_fsx(stack, FOR_THE_RING, operations, seed, under_ring(rig, eager))
    assert stats["ring_writes"] > operations // (4 if eager else 20)
    assert stats["damaged_rings"] == 0
