"""The Debian packages. tests/vm installs, upgrades and removes them under systemd."""

from pathlib import Path

import pytest

from tests.lab import Rig, run
from tests.lab.checkout import CHECKOUT
from tests.lab.packages import assert_main_job_runs, packages
from tests.lab.ring import LIBRARY


@pytest.mark.timeout(600)
def test_lintian_has_no_errors_or_warnings() -> None:
    assert run("lintian", "--fail-on=error,warning", *packages(), timeout=600).stdout == ""


def test_packages_carry_the_version_of_their_programs(unpacked: Path) -> None:
    version = run(unpacked / "usr/sbin/bassctl", "--version").stdout.split()[-1]
    for package in packages():
        assert run("dpkg-deb", "--field", package, "Version").stdout.strip() == version


def test_main_job_runs_without_the_checkout(rig: Rig, unpacked: Path) -> None:
    sbin = unpacked / "usr/sbin"
    for program in (*sbin.iterdir(), unpacked / "usr/lib/bass" / LIBRARY):
        assert bytes(CHECKOUT) not in program.read_bytes()
    assert_main_job_runs(rig, sbin)


def test_shell_scripts_pass_shellcheck() -> None:
    search = ("grep", "-rlE", "--exclude=*.py*", "^#!/(usr/bin/env |bin/)(ba)?sh")
    places = (".ci", "debian", "packaging", "tests")
    scripts = run(*search, *places, cwd=CHECKOUT).stdout.split()
    assert "packaging/mount.bass" in scripts
    run("shellcheck", *scripts, cwd=CHECKOUT)
    run("shellcheck", "--shell=bash", "packaging/completion/bassctl", cwd=CHECKOUT)
