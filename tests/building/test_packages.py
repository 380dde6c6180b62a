"""The choice of a bpftool, among packages that are laid out as Ubuntu 24.04's are."""

import hashlib
import re

import pytest

from tests.lab import run
from tests.lab.fresh_machine import FreshMachine

REAL_BPFTOOL = "usr/lib/linux-tools/6.8.0-31-generic/bpftool"
# Each has one relation and one script. There is no package named bpftool.
PACKAGES = {
    "linux-tools-common": ("Provides: bpftool", "usr/sbin/bpftool", "exit 2"),
    "linux-tools-generic": ("Depends: linux-tools-common", REAL_BPFTOOL, "exit 0"),
}


def build_package(rig, repository, name):
    """Returns its entry in the index."""
    relation, script, text = PACKAGES[name]
    control = f"Package: {name}\nVersion: 6.8\nArchitecture: all\n{relation}\n"
    control += "Maintainer: nobody\nDescription: a stand-in\n"
    tree, package = rig.directory("package"), repository / f"{name}.deb"
    for path, content in (("DEBIAN/control", control), (script, f"#!/bin/sh\n{text}\n")):
        (tree / path).parent.mkdir(parents=True)
        (tree / path).write_text(content)
    (tree / script).chmod(0o755)
    run("dpkg-deb", "--build", tree, package)
    content = package.read_bytes()
    digest = hashlib.sha256(content).hexdigest()
    return f"{control}Filename: ./{package.name}\nSize: {len(content)}\nSHA256: {digest}\n"


@pytest.fixture(params=["bare", "with the wrapper"])
def ubuntu(rig, request):
    machine = FreshMachine(rig)
    repository = machine.root / "srv/packages"
    repository.mkdir()
    index = "\n".join(build_package(rig, repository, name) for name in PACKAGES)
    (repository / "Packages").write_text(index)
    (machine.root / "etc/apt/sources.list").write_text("deb [trusted=yes] file:/srv/packages ./\n")
    machine.boot()
    if request.param != "bare":
        machine.run("dpkg --install /srv/packages/linux-tools-common.deb")
    return machine


def test_make_deps_gets_a_bpftool_that_runs(ubuntu):
    packages = ubuntu.clone / "packaging/packages/build"
    packages.write_text(re.search(r".*bpftool.*\n", packages.read_text())[0])
    ubuntu.run("make deps")
    chosen = ubuntu.run("make --eval='chosen: ; @echo $(BPFTOOL)' chosen").stdout
    assert chosen == f"/{REAL_BPFTOOL}\n"


def test_build_depends_gets_a_bpftool_that_runs(ubuntu):
    relation = re.search(r"^ (.*bpftool.*),", (ubuntu.clone / "debian/control").read_text(), re.M)
    ubuntu.run(f"apt-get update && apt-get satisfy -y '{relation[1]}'")
    assert (ubuntu.root / REAL_BPFTOOL).exists()
