"""No installed file, systemd unit, package or make target of a release is gone."""

import re

import pytest

from tests.lab import run
from tests.lab.checkout import CHECKOUT, make
from tests.lab.versions import NEW


def installed(version, target, stage):
    """Each file with its mode, and for a unit what `systemctl enable` does with it."""
    build = version.build.relative_to(version.tree.resolve())
    make(version.tree, target, f"BUILD={build}", f"DESTDIR={stage}", timeout=110)
    found = set()
    for path in filter(lambda path: path.is_file(), stage.rglob("*")):
        found.add(f"{path.relative_to(stage)} {path.stat().st_mode:o}")
        if path.suffix == ".service":
            for key, units in re.findall(r"^(WantedBy|Alias)=(.*)", path.read_text(), re.M):
                found |= {f"{path.name} {key}={unit}" for unit in units.split()}
    return found


def make_targets(version):
    """The phony targets that do something."""
    database = make(version.tree, "--print-data-base", "--dry-run", "help").stdout
    phony = re.search(r"^\.PHONY: (.*)", database, re.M)[1].split()
    busy = r"^{}:(?: \S|.*\n(?:.+\n)*?#  recipe to execute)"
    return {name for name in phony if re.search(busy.format(re.escape(name)), database, re.M)}


def test_installed_files_and_units(old, tmp_path):
    everything = set()
    for target in ("install", "install-guest", "install-storage"):
        promised = installed(old, target, tmp_path / "old" / target)
        assert sorted(promised - installed(NEW, target, tmp_path / "new" / target)) == [], target
        everything |= promised
    assert "bass.service WantedBy=multi-user.target" in everything


def test_make_targets(old):
    promised = make_targets(old)
    assert {"all", "deps", "install", "test-vm"} <= promised
    assert promised - make_targets(NEW) == set()


@pytest.mark.parametrize(
    ("pattern", "files"),
    [
        (r"^(\w+) \?=", "Makefile */*.mk tests/*/*.mk"),
        (r"^Package: (.*)", "debian/control"),
        (r"^\S.*", "debian/*.install"),
        (r"^\S.*", "debian/*.dirs"),
    ],
    ids=["variables of make", "packages", "packaged files", "directories"],
)
def test_declarations(old, pattern, files):
    assert set(old.find(pattern, files)) - set(NEW.find(pattern, files)) == set()


def test_a_shallow_clone_is_told_what_to_do(old, tmp_path):
    run("git", "clone", "--quiet", "--depth=1", f"file://{CHECKOUT}", tmp_path)
    result = make(tmp_path, old.tree.relative_to(CHECKOUT) / "built", check=False)
    assert result.returncode != 0 and "git fetch --unshallow" in result.stderr
