"""What `make` does on a machine that lacks something, or has it too old."""

import re
import shutil
from pathlib import Path

import pytest

from tests.lab import run
from tests.lab.checkout import CHECKOUT, copy_checkout, make

# The library, its name in pkg-config, a version that is too old, and the least that will do.
LIBRARIES = [
    ("libfuse", "fuse3", "3.10.5", "3.13"),
    ("libfuse", "fuse3", "3.9.0", "3.13"),
    ("GLib", "glib-2.0", "2.68.4", "2.72"),
    ("libiscsi", "libiscsi", "1.18.0", "1.19"),
    ("libbpf", "libbpf", "0.8.1", "1.0"),
    ("xxHash", "libxxhash", "0.7.3", "0.8"),
    ("LZ4", "liblz4", "1.8.3", "1.9"),
    ("libblkid", "blkid", "2.29.2", "2.30"),
    ("json-c", "json-c", "0.13.1", "0.14"),
]
# It needs the skeletons, and libfuse's and GLib's include paths.
AN_OBJECT = "build/fuse/overlay/kernel.o"


class Host:
    """A checkout, with copies of pkg-config's files and a place for headers that come first."""

    def __init__(self, path: Path) -> None:
        self.tree = copy_checkout(path / "tree")
        self.modules, self.headers = path / "pkgconfig", path / "include"
        self.modules.mkdir()
        self.headers.mkdir()
        places = run("pkg-config", "--variable=pc_path", "pkg-config").stdout.strip().split(":")
        for place in reversed(places):
            for module in Path(place).glob("*.pc"):
                shutil.copy(module, self.modules)
        self.env = {"PKG_CONFIG_LIBDIR": str(self.modules), "CPPFLAGS": f"-I{self.headers}"}

    def set_version(self, module: str, version: str) -> None:
        path = self.modules / f"{module}.pc"
        path.write_text(re.sub(r"(?m)^Version:.*", f"Version: {version}", path.read_text()))

    def make(self, *arguments: str):
        return make(self.tree, *arguments, env=self.env, check=False, timeout=110)

    def refusal(self, *arguments: str) -> list[str]:
        """The reasons, which must come before anything is compiled."""
        result = self.make("-j2", *arguments)
        assert result.returncode != 0 and not (self.tree / "build").exists(), result.stdout
        return re.findall(r"^  (.*)", result.stderr, re.M)


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


@pytest.mark.parametrize(("name", "module", "old", "least"), LIBRARIES)
def test_an_old_library_is_named(host, name, module, old, least):
    host.set_version(module, old)
    assert host.refusal() == [f"{name} {old} is too old: BASS needs {least} or later"]
    assert f"{name} {least}" in " ".join((CHECKOUT / "docs/getting-started.md").read_text().split())
    host.set_version(module, least)
    assert host.make("build/requirements-met").returncode == 0


@pytest.mark.parametrize(
    ("header", "text", "reason"),
    [
        (
            "features.h",
            "#include_next <features.h>\n#undef __GLIBC_MINOR__\n#define __GLIBC_MINOR__ 35\n",
            "glibc 2.35 is too old: BASS needs 2.36 or later",
        ),
        (
            "linux/version.h",
            "#define LINUX_VERSION_CODE 331721\n",
            "linux-libc-dev 5.15 is too old: BASS needs 6.1 or later",
        ),
        ("libaio.h", "#error not here\n", "libaio is missing"),
        ("rbd/librbd.h", "#error not here\n", "librbd is missing"),
    ],
    ids=["glibc", "linux", "libaio", "librbd"],
)
def test_what_pkg_config_does_not_know_is_named(host, header, text, reason):
    (host.headers / header).parent.mkdir(exist_ok=True)
    (host.headers / header).write_text(text)
    assert host.refusal() == [reason]


def test_a_library_that_may_have_any_version_is_named_if_missing(host):
    (host.modules / "libsodium.pc").unlink()
    assert host.refusal() == ["libsodium is missing"]


def test_every_reason_is_given_at_once(host):
    (host.modules / "libiscsi.pc").unlink()
    host.set_version("fuse3", "3.10.5")
    reasons = host.refusal("install", f"DESTDIR={host.tree}/stage", "BPFTOOL=false")
    assert sorted(reason.split()[0] for reason in reasons) == ["bpftool", "libfuse", "libiscsi"]


@pytest.mark.parametrize("goals", [("deps", AN_OBJECT), (AN_OBJECT, "deps")], ids=" ".join)
def test_a_parallel_build_waits_for_deps(host, goals):
    packed = host.modules.rename(host.modules.with_name("packed"))
    installer = f"#!/bin/sh\nsleep 1\nmv {packed} {host.modules}\n"
    (host.tree / "packaging/install-deps").write_text(installer)
    result = host.make("-j", *goals)
    assert result.returncode == 0, result.stderr
    assert (host.tree / AN_OBJECT).exists()
