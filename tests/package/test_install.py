"""`make install`, from a clone that is then deleted."""

import os
import shutil

import pytest

from tests.lab import Rig, run
from tests.lab.checkout import CHECKOUT
from tests.lab.packages import assert_main_job_runs, files_under


@pytest.mark.timeout(900)
def test_install_from_a_clone(rig: Rig) -> None:
    clone, stage, prefix = rig.path / "clone", rig.path / "a stage", rig.path / "prefix"
    run("git", "clone", "--quiet", f"file://{CHECKOUT}", clone)

    def make(*arguments: str) -> None:
        jobs = f"-j{os.cpu_count()}"
        run("make", "-C", clone, jobs, *arguments, timeout=800, env={"MAKEFLAGS": ""})

    make("install", f"DESTDIR={stage}", f"PREFIX={prefix}")
    assert not prefix.exists()
    shutil.copytree(stage / prefix.relative_to("/"), prefix)
    assert len(files_under(stage)) == len(files_under(prefix))
    make("uninstall", f"DESTDIR={stage}", f"PREFIX={prefix}")
    assert files_under(stage) == set()
    shutil.rmtree(clone)

    # This fails for a unit that names a program or a manual page that is not there.
    units = prefix / "lib/systemd/system"
    verify = (
        "systemd-analyze",
        "verify",
        "bass.service",
        "bass@a.service",
        "bass-devices.service",
        "bass-target@a.service",
    )
    places = {"SYSTEMD_UNIT_PATH": f"{units}:", "MANPATH": f"{prefix}/share/man"}
    assert "bass" not in run(*verify, env=places, cwd=rig.path).stderr
    for helper in ("mount.bass", "mount.fuseblk.bass", "mount.fuse.bass"):
        assert f"{prefix}/sbin/bassctl" in (prefix / "sbin" / helper).read_text()
    assert_main_job_runs(rig, prefix / "sbin")
