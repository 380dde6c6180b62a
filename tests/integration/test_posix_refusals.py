"""A write that the lower file system would refuse is refused, and leaves nothing behind."""

import contextlib
import fcntl
import os
import signal
import struct
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.lab import MIB, run, system, wait_for
from tests.lab.files import opened, store
from tests.lab.stack import BOTH_MODES, OLD_KERNEL, PLAIN, Setup, Stack
from tests.lab.system import PAGE, Mapping, outcome

OLD = bytes(range(256)) * 16
SPARSE = OLD + bytes(7 * PAGE)
IOCTL_SHUT_DOWN, WITHOUT_FLUSH = 0x8004587D, 2
ABSORBING = [Setup("ext4", "mailbox", "always"), Setup("xfs", "directory", "always")]
every_setup = pytest.mark.parametrize("setup", [*PLAIN, *ABSORBING, OLD_KERNEL], ids=str)

# Older kernels leave refused bytes in a page that is mapped: see docs/semantics.md.
MENDS_MAPPINGS = system.KERNEL >= (7, 2)
# An older ext4 may itself go on taking writes that need no journal.
STOPS_ON_ERROR = system.KERNEL >= (6, 6)


@contextlib.contextmanager
def full_disk(stack: Stack) -> Iterator[None]:
    with opened(stack.root / "ballast", os.O_CREAT | os.O_RDWR) as hog:
        for size in (16 * MIB, MIB, PAGE):
            while outcome(system.fallocate, hog, 0, os.fstat(hog).st_size, size) is None:
                pass
        # What is left is too little for fallocate, but could serve a write.
        while outcome(os.pwrite, hog, bytes(PAGE), os.fstat(hog).st_size) == PAGE:
            os.fsync(hog)
        yield
        os.ftruncate(hog, 0)


@contextlib.contextmanager
def sparse_file(stack: Stack, access: int = os.O_RDWR) -> Iterator[int]:
    with opened(store(stack.root / "file", OLD), access) as descriptor:
        os.ftruncate(descriptor, len(SPARSE))
        os.fsync(descriptor)
        yield descriptor


def read_all(descriptor: int) -> bytes:
    return os.pread(descriptor, MIB, 0)


def check_stored(stack: Stack, expected: bytes) -> None:
    with stack.without_bass() as root:
        assert (root / "file").read_bytes() == expected


@every_setup
@pytest.mark.parametrize("access", [os.O_RDWR, os.O_WRONLY], ids=["mappable", "write-only"])
@pytest.mark.parametrize("cached", [True, False], ids=["cached", "uncached"])
def test_bytes_that_found_no_space_cannot_be_read(rig, setup, access, cached):
    places = [
        (2 * PAGE + 10, 5),
        (2 * PAGE, PAGE),
        (3 * PAGE - 10, 2 * PAGE),
        (8 * PAGE - 5, 10),
        (8 * PAGE, 2 * PAGE + 5),
    ]
    with Stack(rig, setup) as stack:
        with sparse_file(stack, access) as writer, opened(stack.root / "file", os.O_RDONLY) as file:
            with full_disk(stack):
                assert read_all(file) == SPARSE
                for offset, length in places * 20:
                    if not cached:
                        os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
                    assert outcome(os.pwrite, writer, b"x" * length, offset) == "ENOSPC"
                    assert read_all(file) == SPARSE
            os.pwrite(writer, b"end", 12 * PAGE)
            expected = SPARSE + bytes(4 * PAGE) + b"end"
            assert read_all(file) == expected
        check_stored(stack, expected)


@pytest.mark.slow
@every_setup
@pytest.mark.parametrize("tail", [5, PAGE, PAGE + 5])
def test_the_tail_of_a_short_write_cannot_be_read(rig, setup, tail):
    with Stack(rig, setup) as stack:
        with sparse_file(stack) as file, full_disk(stack):
            assert read_all(file) == SPARSE
            written = outcome(os.pwrite, file, b"x" * (10 + tail), PAGE - 10)
            # With large folios, the lower file system may take none of it.
            assert written in (10, "ENOSPC")
            expected = SPARSE if written == "ENOSPC" else OLD[:-10] + b"x" * 10 + SPARSE[PAGE:]
            assert read_all(file) == expected
        check_stored(stack, expected)


@pytest.mark.parametrize("access", [os.O_RDWR, os.O_WRONLY], ids=["mappable", "write-only"])
def test_a_refused_append_does_not_show_when_the_file_grows(rig, access):
    with Stack(rig, ABSORBING[0]) as stack:
        path = store(stack.root / "file", OLD[:100])
        with opened(path, access) as writer, opened(path, os.O_RDONLY) as file:
            assert read_all(file) == OLD[:100]
            run("chattr", "+i", path)
            assert outcome(os.pwrite, writer, b"wrong", 100) == "EPERM"
            run("chattr", "-i", path)
            with opened(store(stack.root / "other", OLD), os.O_RDONLY) as other:
                os.copy_file_range(other, writer, 100, 0, 2 * PAGE)
            assert read_all(file) == OLD[:100].ljust(2 * PAGE, b"\0") + OLD[:100]


def test_what_a_killed_writer_never_got_to_send_is_not_there_for_the_next(rig):
    with Stack(rig, ABSORBING[0]) as stack:
        path = store(stack.root / "file", OLD)
        script = (
            "import mmap, os; file = os.open('file', os.O_RDWR); mapping = mmap.mmap(file, 4096)\n"
            "old = os.pread(file, 4096, 0)\n"
            "for _ in range(3): os.pwrite(file, old[:1], 0)\n"
            "print(flush=True); input(); os.pwrite(file, b'ghost', 10)"
        )
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        writer = rig.spawn(sys.executable, "-c", script, cwd=stack.root, **pipes)
        writer.child.stdout.readline()
        os.kill(stack.bass.pids[0], signal.SIGSTOP)
        try:
            tasks = Path(f"/proc/{stack.bass.pids[0]}/task")
            wait_for(lambda: all(") T " in f.read_text() for f in tasks.glob("*/stat")), "the stop")
            writer.child.stdin.write(b"\n")
            waiting = Path(f"/proc/{writer.pid}/wchan")
            wait_for(lambda: "request" in waiting.read_text(), "the write to be queued")
            writer.child.kill()
            program = Path(f"/proc/{writer.pid}/exe")
            wait_for(lambda: not program.exists(), "the write to be withdrawn")
        finally:
            os.kill(stack.bass.pids[0], signal.SIGCONT)
        writer.child.communicate()
        wait_for(lambda: not stack.modes(), "the close")
        assert path.read_bytes() == OLD


@pytest.mark.parametrize("setup", [*PLAIN, *ABSORBING], ids=str)
def test_a_later_store_to_a_mapping_takes_no_refused_bytes_to_the_disk(rig, setup):
    with Stack(rig, setup) as stack:
        with sparse_file(stack) as file, Mapping(file, len(SPARSE)) as mapping:
            with full_disk(stack):
                assert read_all(file) == SPARSE
                if MENDS_MAPPINGS:
                    assert mapping.load(0, len(SPARSE)) == SPARSE
                assert outcome(os.pwrite, file, b"wrong", 2 * PAGE + 10) == "ENOSPC"
                assert mapping.load(0, len(SPARSE)) == SPARSE
            mapping.store(2 * PAGE, b"new")
            mapping.sync()
        check_stored(stack, SPARSE[: 2 * PAGE] + b"new" + SPARSE[2 * PAGE + 3 :])


@pytest.mark.parametrize("setup", ABSORBING * MENDS_MAPPINGS or PLAIN[:1], ids=str)
def test_a_refused_write_spares_the_stores_that_wait_in_its_page(rig, setup):
    with Stack(rig, setup) as stack:
        with sparse_file(stack) as file, Mapping(file, len(SPARSE)) as mapping:
            mapping.store(2 * PAGE, b"new")
            expected = bytearray(SPARSE[: 2 * PAGE] + b"new" + SPARSE[2 * PAGE + 3 :])
            with full_disk(stack):
                # It fits only if the page has been given its block by now.
                if outcome(os.pwrite, file, b"maybe", 2 * PAGE + 10) != "ENOSPC":
                    expected[2 * PAGE + 10 : 2 * PAGE + 15] = b"maybe"
                assert read_all(file) == expected
            mapping.sync()
        check_stored(stack, expected)


@pytest.mark.parametrize("setup", [PLAIN[0], ABSORBING[0]], ids=str)
@pytest.mark.parametrize("offset", [10, 98, 100], ids=["inside", "across the end", "append"])
@pytest.mark.parametrize("length", [5, 2 * PAGE])
def test_bytes_that_an_immutable_file_refused_cannot_be_read(rig, setup, offset, length):
    with Stack(rig, setup) as stack, opened(path := store(stack.root / "file", OLD[:100])) as file:
        assert read_all(file) == OLD[:100]
        run("chattr", "+i", path)
        assert outcome(os.pwrite, file, b"x" * length, offset) == "EPERM"
        assert read_all(file) == OLD[:100]
        run("chattr", "-i", path)
        os.pwrite(file, b"end", 3 * PAGE)
        assert read_all(file) == OLD[:100].ljust(3 * PAGE, b"\0") + b"end"


def report_an_error(root: Path) -> None:
    device = os.stat(root).st_dev
    name = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}").resolve().name
    Path("/sys/fs/ext4", name, "trigger_fs_error").write_text("a test")


def shut_down(root: Path) -> None:
    with opened(root, os.O_RDONLY) as descriptor:
        fcntl.ioctl(descriptor, IOCTL_SHUT_DOWN, struct.pack("I", WITHOUT_FLUSH))


STOPPABLE = [
    *PLAIN,
    *BOTH_MODES,
    Setup("ext4", "directory", "always"),
    Setup("xfs", "stock", "always"),
]
every_stop = pytest.mark.parametrize(
    ("setup", "stop"),
    [(setup, shut_down) for setup in STOPPABLE]
    + [(setup, report_an_error) for setup in STOPPABLE if setup.fs == "ext4" and STOPS_ON_ERROR],
    ids=lambda value: getattr(value, "__name__", str(value)),
)


@contextlib.contextmanager
def stoppable(rig, setup: Setup) -> Iterator[tuple[Stack, Path]]:
    """A stack with a cold file, and its lower root."""
    stack = Stack(rig, setup, fs_option="errors=remount-ro" * (setup.fs == "ext4"))
    stack.image.write_files({"file": OLD * 8})
    stack.mount()
    with stack.lower() as root:
        yield stack, root
    if stack.bass:
        rig.bassctl("umount", "--force", stack.root, check=False)
        stack.bass.mounted = False
    stack.unmount()


@every_stop
def test_writes_fail_at_once_when_the_file_system_has_stopped(rig, setup, stop):
    with stoppable(rig, setup) as (stack, lower), opened(stack.root / "file") as file:
        os.pwrite(file, b"before", 10)
        stop(lower)
        results = {outcome(os.pwrite, file, b"after", offset) for offset in (10, 5000, 8 * PAGE)}
        error = outcome(os.open, lower / "file", os.O_WRONLY)
        assert error in ("EROFS", "EIO")
        assert results == {error}
        assert outcome(os.open, stack.root / "file", os.O_WRONLY) == error


@pytest.mark.parametrize("setup", [PLAIN[0], ABSORBING[0]], ids=str)
def test_after_a_shutdown_only_the_cache_above_the_overlay_can_be_read(rig, setup):
    with (
        stoppable(rig, setup) as (stack, lower),
        opened(stack.root / "file") as file,
        Mapping(file, PAGE) as mapping,
    ):
        mapping.load(0, 1)  # keeps the page cached
        shut_down(lower)
        assert outcome(os.pread, file, PAGE, 0) == ("EIO" if setup.is_plain else OLD)


@every_stop
def test_rule_6_held_bytes_do_not_go_behind_a_stopped_file_system(rig, setup, stop):
    with stoppable(rig, setup) as (stack, lower), opened(stack.root / "file") as file:
        with stack.absorbing():
            os.pwrite(file, b"held", 5000)
        stop(lower)
        assert outcome(os.fsync, file) in ("EROFS", "EIO")
    assert stack.image.read_file("file") == OLD * 8
