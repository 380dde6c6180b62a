"""Fixtures for every test that uses real mounts."""

import functools
import os
from collections.abc import Iterator

import pytest

from lab import Rig, Volume, host

isolate_mounts_once = functools.cache(host.isolate_mounts)


def open_rig() -> Iterator[Rig]:
    if reason := host.why_unusable():
        pytest.skip(f"the lab cannot run: {reason}")
    isolate_mounts_once()
    with Rig() as rig:
        yield rig
        print(rig.logs())


rig = pytest.fixture(open_rig, name="rig")
module_rig = pytest.fixture(open_rig, name="module_rig", scope="module")


@pytest.fixture
def volume(rig: Rig) -> Volume:
    """Empty ext4 on a target with a mailbox."""
    return rig.volume()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    """In CI, a test that did not run has not passed."""
    report = (yield).get_result()
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"skipped, which CI does not allow: {report.longrepr[2]}"
