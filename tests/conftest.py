"""Fixtures for every test that uses real mounts."""

import collections
import functools
import os
import signal
from collections.abc import Iterator
from pathlib import Path

import pytest

# So that a failed assertion in a helper shows its values, as one in a test does.
pytest.register_assert_rewrite("tests.lab")

from tests.lab import Rig, Volume, host  # noqa: E402

isolate_mounts_once = functools.cache(host.isolate_mounts)


def pytest_configure():
    # A script's background job has SIGINT ignored, and so would the programs that tests interrupt.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Files whose tests ask for more time go first, or one worker would end them alone."""
    limits: dict[Path, float] = collections.defaultdict(float)
    for item in items:
        if mark := item.get_closest_marker("timeout"):
            limits[item.path] = max(limits[item.path], mark.args[0])
    items.sort(key=lambda item: -limits[item.path])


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


def fail_if_not_run(report: pytest.CollectReport | pytest.TestReport) -> None:
    """In CI, a test that was skipped or is expected to fail has not passed."""
    if not (os.environ.get("CI") and report.skipped):
        return
    report.outcome = "failed"
    if hasattr(report, "wasxfail"):
        report.longrepr = f"expected to fail, which CI does not allow: {report.wasxfail}"
        del report.wasxfail  # with it, pytest would not count the failure
    else:
        report.longrepr = f"skipped, which CI does not allow: {report.longrepr[2]}"


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    fail_if_not_run((yield).get_result())


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_make_collect_report():
    fail_if_not_run((yield).get_result())
