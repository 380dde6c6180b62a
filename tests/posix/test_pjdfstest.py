"""pjdfstest gives the same verdicts on the mount as on the file system below it."""

import re

import pytest

from tests.lab import run
from tests.lab.ring import under_ring
from tests.lab.stack import BOTH_MODES, Setup, Stack

CONFIGURATION = """
[features]
posix_fallocate = {}
rename_ctime = {}
utime_now = {}
utimensat = {}

[settings]
allow_remount = REMOUNT
naptime = 0.011  # longer than the slowest tick of the kernel's clock

[dummy_auth]
entries = [["nobody", "nogroup"], ["daemon", "daemon"]]
"""

# Cases that pass on the lower file system and not on the mount, each with its reason.
EXCEPTIONS = {
    "link::link_count_max": "skipped: glibc derives _PC_LINK_MAX from the file system's type, "
    "which is FUSE. test_posix_limits.py checks EMLINK itself.",
}


def pjdfstest(
    stack: Stack, remount: bool, *patterns: str, wrapper=()
) -> dict[str, tuple[str, str]]:
    """Each case's verdict, with the lines that explain it."""
    elsewhere = stack.rig.directory()
    configuration = elsewhere / "pjdfstest.toml"
    configuration.write_text(CONFIGURATION.replace("REMOUNT", str(remount).lower()))
    command = ("pjdfstest", "-c", configuration, "-p", stack.root, "-s", elsewhere, *patterns)
    result = run(*wrapper, *command, check=False, timeout=200, env={"NO_COLOR": "1"})
    cases = re.findall(r"^(\S+) +(ok|skipped|FAILED)\n((?:\t.*\n)*)", result.stdout, re.MULTILINE)
    assert f" {len(cases)} total" in result.stdout, result.stdout + result.stderr
    return {name: (verdict, detail) for name, verdict, detail in cases}


def verdicts(rig, setup: Setup) -> dict[str, tuple[str, str]]:
    """The read-only cases run apart: others leak descriptors, which would fail the remount."""
    with Stack(rig, setup) as stack:
        return pjdfstest(stack, False) | pjdfstest(stack, True, "erofs")


@pytest.mark.timeout(400)
@pytest.mark.parametrize("setup", BOTH_MODES, ids=str)
def test_nothing_fails_that_passes_on_the_lower_file_system(rig, setup):
    lower = verdicts(rig, Setup(setup.fs, "plain"))
    passing = [name for name, (verdict, _) in lower.items() if verdict == "ok"]
    assert len(passing) > 350

    mount = verdicts(rig, setup)
    worse = {name: mount[name] for name in passing if mount[name][0] != "ok"}
    assert worse.keys() == EXCEPTIONS.keys() & passing, worse


@pytest.mark.timeout(400)
def test_nothing_fails_under_bassctl_run(rig):
    """Its few writes each ask for a ring, but no file gets enough of them to use one."""
    with Stack(rig, BOTH_MODES[0]) as stack:
        cases = pjdfstest(stack, False, wrapper=under_ring(rig, eager=True))
        assert stack.bass.stats()["ring_grants"] > 0
    assert {name: case for name, case in cases.items() if case[0] == "FAILED"} == {}
    assert sum(verdict == "ok" for verdict, _ in cases.values()) > 350
