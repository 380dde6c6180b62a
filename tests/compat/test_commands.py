"""No command or flag of a release is gone. Its tree suggests them, and its build confirms them."""

import re

import pytest

from tests.lab import run
from tests.lab.versions import NEW

NO_SUCH_FLAG = "--no-such-flag"
# No command takes so many, so that none gets as far as doing anything.
SURPLUS = ["surplus"] * 9


def is_command(rig, version, word):
    return version.bassctl(rig)(word, "--help", check=False).returncode == 0


def takes(rig, version, command, flag):
    """Whether it complains of anything but the flag."""

    def complaint(word):
        return run(version.build / command[0], *command[1:], word, *SURPLUS, **options).stderr

    options = {"env": rig.env, "check": False}
    unknown = "-Z" if len(flag) == 2 else NO_SUCH_FLAG
    return complaint(flag) != complaint(unknown).replace(unknown.lstrip("-"), flag.lstrip("-"))


def listed_commands(rig, version):
    return re.findall(r"^  ([a-z-]+)  ", version.bassctl(rig)("--help").stdout, re.M)


def test_commands(rig, old):
    words = {*listed_commands(rig, old), *old.find(r'"([A-Za-z-]+)"', "cli/main.c")}
    commands = {word for word in words if is_command(rig, old, word)}
    assert {"mount", "unmount", "--version"} <= commands and not is_command(rig, NEW, "no-such")
    assert {word for word in commands if not is_command(rig, NEW, word)} == set()


def test_flags_of_bassctl(rig, old):
    entries = old.find(r"""\{"([a-z-]+)", (?:'(\w)'|0), 0, G_OPTION""", "cli/*.c")
    flags = {f"--{name}" for name, _ in entries} | {f"-{short}" for _, short in entries if short}
    uses = [(("bassctl", name), flag) for name in listed_commands(rig, old) for flag in flags]
    taken = [use for use in uses if takes(rig, old, *use)]
    assert {flag for _, flag in taken} == flags and (("bassctl", "flush"), "--json") not in taken
    assert [use for use in taken if not takes(rig, NEW, *use)] == []


@pytest.mark.parametrize("program", ["bassd", "bass-target"])
def test_flags_of_the_daemons(rig, old, program):
    lines = re.findall(r"^  (?:(-\w), )?(--[a-z-]+)", run(old.build / program, "-h").stdout, re.M)
    flags = {flag for line in lines for flag in line if flag}
    assert "--version" in flags and not takes(rig, NEW, (program,), "--nor-this")
    assert {flag for flag in flags if not takes(rig, NEW, (program,), flag)} == set()
