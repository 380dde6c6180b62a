"""The manual pages and the completion know everything that `bassctl help` knows."""

import re
import shlex
from pathlib import Path

import pytest

from tests.lab import Rig, run
from tests.lab.checkout import CHECKOUT

OPTIONS = set(
    re.findall(
        r'^ +(?:\{|SWITCH\()"([a-z-]+)"', (CHECKOUT / "agent/config/keys.c").read_text(), re.M
    )
)


def manual(root: Path, name: str) -> str:
    env = {"MANPATH": str(root / "usr/share/man"), "MANWIDTH": "1000", "LC_ALL": "C"}
    result = run("man", "--warnings", name, env=env)
    assert result.stderr == ""
    return result.stdout


def complete(root: Path, line: str) -> set[str]:
    """What bash offers at the end of the line."""
    words = re.findall(r"[=:]|[^=: ]+", line) + [""] * line.endswith(" ")
    script = f"""
        . /usr/share/bash-completion/bash_completion
        . {root}/usr/share/bash-completion/completions/bassctl
        compopt() {{ :; }}
        COMP_LINE={shlex.quote(line)} COMP_POINT={len(line)} COMP_CWORD={len(words) - 1}
        COMP_WORDS=({shlex.join(words)})
        _bassctl
        printf '%s\\n' "${{COMPREPLY[@]}}"
    """
    return set(run("bash", "-c", script).stdout.splitlines())


def test_commands_and_flags(unpacked: Path) -> None:
    bassctl = unpacked / "usr/sbin/bassctl"
    commands = set(re.findall(r"^  ([a-z]+)  ", run(bassctl, "--help").stdout, re.M)) | {"help"}
    assert complete(unpacked, "bassctl ") == commands | {"--help", "--version"}
    page = manual(unpacked, "bassctl")
    for command in commands - {"help"}:
        entries = "".join(re.findall(rf"^ {{7}}{command} .*", page, re.M))
        assert entries, command
        text = run(bassctl, "help", command).stdout
        flags = set(re.findall(r"--[a-z-]+|-o\b", text.split("\n")[0]))
        flags |= set(re.findall(r"^  (?:-\w, )?(--[a-z-]+)", text, re.M))
        assert complete(unpacked, f"bassctl {command} -") == flags | {"--help"}
        assert all(flag in entries for flag in flags), command


def test_options(unpacked: Path) -> None:
    assert "max-age" in OPTIONS
    offered = {word.rstrip("=") for word in complete(unpacked, "bassctl mount a b -o ")}
    assert offered == OPTIONS - {"source", "mountpoint"}
    page = manual(unpacked, "bass.conf")
    assert [name for name in OPTIONS if not re.search(rf" {name}(=|\n)", page)] == []


@pytest.mark.parametrize(
    ("options", "offers"),
    [("ro,mem", {"ro,memory="}), ("bpf=off,mem", {"off,memory="}), ("absorb=n", {"never"})],
)
def test_completion_inside_a_list(unpacked: Path, options: str, offers: set[str]) -> None:
    assert complete(unpacked, f"bassctl mount a b -o {options}") == offers


def test_completion_keeps_a_mount_point_as_text(rig: Rig, unpacked: Path) -> None:
    mountpoint = rig.path / "a $(echo b) *"
    mountpoint.mkdir()
    with rig.mount(rig.disk(), at=mountpoint):
        assert complete(unpacked, f"bassctl stats {rig.path}/a") == {str(mountpoint)}
