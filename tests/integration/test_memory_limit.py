"""The warnings about a memory limit of cgroup v1, from a real cgroup below the test's own."""

import os
import re
import tempfile
from pathlib import Path

import pytest

from tests.lab import MIB, Mount, wait_for
from tests.lab.bass import Bassctl


@pytest.fixture
def cgroup():
    """List it before `rig`, which must end its processes first."""
    own = re.search(r"^\d+:memory:(.*)", Path("/proc/self/cgroup").read_text(), re.MULTILINE)
    parent = own and Path(f"/sys/fs/cgroup/memory{own[1]}")
    if not parent or not os.access(parent, os.W_OK):
        pytest.skip("this machine has no writable memory controller of cgroup v1")
    if not re.search(r"hierarchical_memory_limit \d{19}", (parent / "memory.stat").read_text()):
        pytest.skip("the tests themselves are under a limit")
    outer = Path(tempfile.mkdtemp(prefix="bass-", dir=parent))
    inner = outer / "inner"
    inner.mkdir()
    yield inner
    wait_for(lambda: not (inner / "cgroup.procs").read_text(), "the cgroup to be empty")
    inner.rmdir()
    outer.rmdir()


def warnings_in(cgroup, rig, source, *options):
    enter = ("sh", "-c", 'echo $$ > "$0" && exec "$@"', cgroup / "cgroup.procs")
    bassctl = Bassctl(rig.env, (*enter, "setpriv", "--bounding-set=-sys_resource"))
    with Mount(bassctl, source, rig.directory("mount"), *options) as mount:
        warnings = mount.status()["warnings"]
    log = Path(rig.env["BASS_LOG_FILE"]).read_text()
    assert all("cgroup v1" in warning and warning in log for warning in warnings)
    return warnings


def limit_parent(cgroup):
    (cgroup.parent / "memory.limit_in_bytes").write_text(str(1024 * MIB))


def test_a_volume_that_could_wait_for_its_own_writeback_gets_a_warning(cgroup, rig, volume):
    assert not warnings_in(cgroup, rig, volume.url)
    limit_parent(cgroup)
    warnings = warnings_in(cgroup, rig, volume.url, "overlay=off")
    assert len(warnings) == 1 and "CAP_SYS_RESOURCE" in warnings[0]
    assert not warnings_in(cgroup, rig, volume.url, "ro")


def test_an_overlay_that_could_wait_for_mapped_pages_gets_a_warning(cgroup, rig):
    limit_parent(cgroup)
    lower = rig.disk()
    release = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    warnings = warnings_in(cgroup, rig, lower)
    assert ["absorb=never" in warning for warning in warnings] == [True] * (release >= (6, 16))
    assert not warnings_in(cgroup, rig, lower, "absorb=never")
