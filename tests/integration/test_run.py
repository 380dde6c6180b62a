"""`bassctl run` as a command, and what the operator is told of rings."""

import os
import re
import shutil
import signal

import pytest

from tests.lab import BUILD, MIB, run
from tests.lab.absorbing import open_files
from tests.lab.cold_file import COLD, cold_image
from tests.lab.ring import LIBRARY
from tests.lab.ring_files import RingFile
from tests.lab.ring_program import Program
from tests.lab.system import PAGE

RUN = (BUILD / "bassctl", "run")


@pytest.mark.parametrize("separator", [(), ("--",)])
def test_the_program_gets_its_arguments_and_gives_its_status(separator):
    script = 'printf "%s|" "$@"; cat; exit 7'
    words = ("--help", "-h", "two words", "", "--")
    result = run(*RUN, *separator, "sh", "-c", script, "sh", *words, stdin="input", check=False)
    assert (result.returncode, result.stderr) == (7, "")
    assert result.stdout == "--help|-h|two words||--|input"


def test_the_program_takes_the_place_of_bassctl_with_the_same_signals():
    show = ("grep", "-E", "^(PPid|Threads|SigBlk|SigIgn):", "/proc/self/status")
    assert run(*RUN, *show).stdout == run(*show).stdout
    assert run(*RUN, "sh", "-c", "kill $$", check=False).returncode == -signal.SIGTERM


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ((), 2, "name the PROGRAM"),
        (("--",), 2, "name the PROGRAM"),
        (("--fast", "true"), 2, "unknown option --fast"),
        (("no-such-program",), 127, "cannot run no-such-program: No such file"),
        (("/etc/passwd",), 126, "cannot run /etc/passwd: Permission denied"),
    ],
)
def test_mistakes_are_named(arguments, status, message):
    result = run(*RUN, *arguments, check=False)
    assert (result.returncode, result.stdout) == (status, "")
    assert message in result.stderr


def test_a_library_that_cannot_be_loaded_is_named(tmp_path):
    place = tmp_path / "with space"
    place.mkdir()
    shutil.copy(BUILD / "bassctl", place)
    missing = run(place / "bassctl", "run", "true", check=False)
    assert missing.returncode == 125 and f"cannot find {LIBRARY} in {place}" in missing.stderr
    shutil.copy(BUILD / LIBRARY, place)
    misplaced = run(place / "bassctl", "run", "true", check=False)
    assert misplaced.returncode == 125 and "without spaces" in misplaced.stderr


def test_other_preloads_stay_and_the_library_is_added_once():
    result = run(*RUN, *RUN, "printenv", "LD_PRELOAD", env={"LD_PRELOAD": " libm.so.6 libdl.so.2"})
    assert result.stdout == f"libm.so.6:libdl.so.2:{BUILD / LIBRARY}\n"


def test_a_static_program_simply_runs():
    assert "interpreter" not in run("readelf", "--program-headers", "/sbin/ldconfig").stdout
    result = run(*RUN, "/sbin/ldconfig", "--version")
    assert (result.stdout, result.stderr) == (run("/sbin/ldconfig", "--version").stdout, "")


def test_a_program_with_the_shared_runtime_of_addresssanitizer_runs(tmp_path):
    """That refuses to start after any other library, unless it is told."""
    program = tmp_path / "sanitized"
    run("clang", "-xc", "-o", program, "-", "-lasan", stdin="int main(void) { return 7; }")
    result = run(*RUN, program, check=False)
    assert (result.returncode, result.stderr) == (7, "")


def test_the_library_links_only_libc_and_cannot_print():
    sections = run("readelf", "--dynamic", "--dyn-syms", "--wide", BUILD / LIBRARY).stdout
    assert re.findall(r"NEEDED.*\[(libc\.so\.6|(?!ld-linux).*)\]", sections) == ["libc.so.6"]
    assert not re.findall(r"UND \w*(printf|puts|perror|alloc)\w*", sections)


def test_files_that_are_not_on_bass_are_left_alone(rig):
    def use(path):
        file, (out, into) = os.open(path, os.O_RDWR | os.O_CREAT), os.pipe()
        for number in range(100):
            os.pwrite(file, bytes([number]), number)
            os.write(into, os.pread(file, 1, number))
            os.fsync(file)
        return os.read(out, 200)

    program = Program(rig)
    assert program(use, str(rig.path / "plain")) == bytes(range(100))
    assert (program.ring_addresses(), program.process.output()) == ([], "")
    program.end()


def overwrite(fd, count):
    for number in range(count):
        os.pwrite(fd, b"small", number * 251 % (MIB - 5))


def test_stats_count_writes_by_ring_and_say_why_a_file_has_none(rig):
    with rig.mount(rig.volume(cold_image(rig))) as mount:
        assert mount.feature("ring") == "on"
        program = Program(rig, eager=False)
        cold = RingFile(program, mount.path / "cold", COLD)
        RingFile(program, mount.path / "new", b"", os.O_RDWR | os.O_CREAT)

        def table():
            return rig.bassctl("stats", mount.path, "--files").stdout

        program(overwrite, cold.fd, 10)
        assert "0 writes by ring; none now, as no program has asked for one\n" in table()
        assert open_files(rig, mount)["new"]["ring_reason"] == "it is not absorbing"

        program(overwrite, cold.fd, 2000)
        program(os.fsync, cold.fd)
        stats, file = mount.stats(), open_files(rig, mount)["cold"]
        assert 1800 < stats["ring_writes"] == file["ring_writes"] < 2000 < stats["absorbed_writes"]
        assert file["ring"] and (stats["ring_grants"], stats["ring_bytes"]) == (1, 65536)
        assert f" {file['ring_writes']} writes by ring\n" in table()

        program(lambda fd: [os.pread(fd, 100, at) for at in range(0, MIB, PAGE)], cold.fd)
        assert "none now, as it is read more often than overwritten\n" in table()
        program.end()


@pytest.mark.parametrize("option", ["absorb=never", "overlay=off"])
def test_without_absorbing_there_is_no_ring_and_programs_run(rig, option):
    image = cold_image(rig)
    with rig.mount(rig.volume(image), option) as mount:
        assert mount.status()["features"]["ring"] == {"state": "off", "reason": option}
        program = Program(rig)
        cold = RingFile(program, mount.path / "cold", COLD)
        assert not any(cold.write(b"small", offset) for offset in range(0, 40, 4))
        program.end()
    assert image.read_file("cold") == cold.content
