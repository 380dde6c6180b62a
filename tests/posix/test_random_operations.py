"""No sequence of operations tells the mount from the file system below it.

BASS_SEED chooses other sequences, BASS_EXAMPLES runs more of them, and BASS_SHRINK=1 reduces a
failing one to its shortest form, which takes minutes.
"""

import collections
import os

import hypothesis
import pytest
from hypothesis import HealthCheck, Phase
from hypothesis.stateful import run_state_machine_as_test

from tests.lab.marks import long
from tests.lab.preloaded import call_here, preloaded
from tests.lab.random_operations import Files
from tests.lab.stack import Setup, Stack
from tests.lab.system import KERNEL

SEED = int(os.environ.get("BASS_SEED", "0"))
# Hypothesis keeps its first fifteen or so examples tiny.
EXAMPLES = int(os.environ.get("BASS_EXAMPLES", "38"))
SHRINK = bool(os.environ.get("BASS_SHRINK"))

SETUPS = [
    Setup("ext4", "mailbox"),
    Setup("xfs", "mailbox"),
    Setup("ext4", "stock", old_kernel=True),
    Setup("xfs", "stock", sector_size=4096),
    Setup("ext4", "directory", mkfs=("-b1024",)),
    Setup("xfs", "directory"),
]
# The others have each source once, and XFS once.
REPEATS = [Setup("xfs", "mailbox"), Setup("xfs", "directory")]


def run_machine(
    rig, setup: Setup, seed: int, examples: int, on_mount=call_here
) -> collections.Counter:
    stack, plain, seen = Stack(rig, setup), rig.disk(setup.new_image(rig)), collections.Counter()
    settings = hypothesis.settings(
        max_examples=examples,
        stateful_step_count=80,
        phases=[Phase.generate, Phase.shrink] if SHRINK else [Phase.generate],
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    machine = hypothesis.seed(seed)(lambda: Files(stack, plain, seen, on_mount))
    run_state_machine_as_test(machine, settings=settings)
    print(dict(seen))
    return seen


@pytest.mark.timeout(0 if SHRINK else 20 * EXAMPLES)
@pytest.mark.parametrize("setup", [long(it) if it in REPEATS else it for it in SETUPS], ids=str)
def test_the_mount_agrees_with_its_twin(rig, setup):
    seen = run_machine(rig, setup, 100 * SEED + SETUPS.index(setup), EXAMPLES)
    assert seen["absorbed_writes"] > 100
    assert seen["cache_route_bytes"]
    patches = setup.source != "directory" and not setup.old_kernel and KERNEL >= (6, 5)
    assert seen["patch_route_bytes" if patches else "sector_route_bytes"]
    assert seen["absorbing to passthrough"]
    assert seen["passthrough to absorbing"]


@pytest.mark.timeout(0 if SHRINK else 20 * EXAMPLES)
@pytest.mark.parametrize("setup", [long(SETUPS[0]), long(SETUPS[-1])], ids=str)
def test_the_mount_agrees_with_its_twin_under_bassctl_run(rig, setup):
    seed = 100 * SEED + len(SETUPS) + SETUPS.index(setup)
    seen = run_machine(rig, setup, seed, EXAMPLES, preloaded(rig, eager=True))
    assert seen["ring_writes"] > 50
