"""When `bassctl probe` advises `bassctl run`, and when it keeps quiet about it."""

import contextlib
import ctypes
import mmap
import os
import platform
import random
import re
import time

import pytest

from tests.lab import run
from tests.lab.probe import probing, probing_to_file

pytestmark = pytest.mark.slow

PAGE = 4096
PAGES = 600
WRITES_BEFORE_RING = 16
WINDOW_SECONDS = 0.01
AT_EMPTY_PATH = 0x1000
STATX_BASIC_STATS = 0x7FF

OVERWRITER = f"""
#include <fcntl.h>
#include <unistd.h>
int main(int argc, char **argv)
{{
    int fd = open(argv[1], O_WRONLY);
    for (long page = 0; page < {PAGES}; page++)
        if (pwrite(fd, "new", 3, page * {PAGE} + 100) != 3)
            return 1;
}}
"""

# The barrier keeps one worker from finishing before the next has started.
COMMITTERS = f"""
import multiprocessing, os, sys, threading
def commit(first):
    fd = os.open(sys.argv[1], os.O_WRONLY)
    for page in range(first, {PAGES}, 8):
        barrier.wait()
        os.pwrite(fd, b"new", page * {PAGE} + 100)
        os.fsync(fd)
        if "reopening" in sys.argv:
            os.close(fd)
            fd = os.open(sys.argv[1], os.O_WRONLY)
barrier = multiprocessing.Barrier(8)
Worker = threading.Thread if sys.argv[2] == "threads" else multiprocessing.Process
for first in range(8):
    Worker(target=commit, args=[first]).start()
"""


@pytest.fixture(scope="module")
def images(module_rig):
    made = {}
    for fs in ("ext4", "xfs"):
        made[fs] = module_rig.image(fs)
        with made[fs].mounted() as root:
            (root / "db").mkdir()
            for name in ("table", "other"):
                (root / "db" / name).write_bytes(random.randbytes(PAGES * PAGE))
    return made


@pytest.fixture(params=["ext4 plain", "xfs plain", "ext4 on", "xfs db"])
def table(request, rig, images):
    """A cold file, beside another."""
    fs, overlay = request.param.split()
    image = images[fs].copy(rig.directory("copy") / "lun.img")
    if overlay == "plain":
        return rig.disk(image) / "db/table"
    return rig.mount(rig.volume(image), f"overlay={overlay}").path / "db/table"


on_one_mount = pytest.mark.parametrize("table", ["ext4 plain"], indirect=True)


@contextlib.contextmanager
def opened(path, flags=os.O_RDWR):
    fd = os.open(path, flags)
    try:
        yield fd
    finally:
        os.close(fd)


def overwrite(fd, pages=None):
    for page in pages or range(PAGES):
        os.pwrite(fd, b"new", page * PAGE + 100)


def fio(path, *options):
    """One small write to each page, in random order."""
    pattern = ("--rw=randwrite", "--bs=100", f"--blockalign={PAGE}", f"--number_ios={PAGES}")
    run("fio", *pattern, "--invalidate=0", "--name=job", f"--filename={path}", *options)


def reasons(report):
    return {it["name"]: it["reasons"] for it in report["verdict"]["run_programs"]}


def assert_overlay_without_run(report):
    verdict = report["verdict"]
    assert verdict["options"].startswith("overlay=db")
    assert (verdict["run_programs"], verdict["run_advice"]) == ([], "")


def check_ring_writes(report, at_most):
    """Of the only program. A slow machine loses one for each window that time has closed."""
    [program] = report["verdict"]["run_programs"]
    windows = (report["duration_seconds"] - report["blocked_seconds"]) / WINDOW_SECONDS
    assert at_most - windows <= program["ring_writes"] <= at_most
    return program["ring_writes"]


def test_small_overwrites_of_a_cold_file_gain_from_the_ring(rig, table):
    with probing(rig, table) as report, probing_to_file(rig, table) as text:
        fio(table)
    assert report["verdict"]["options"] == "overlay=db,absorb=db/*"
    assert report["verdict"]["run_programs"] == [
        {
            "name": "fio",
            "reasons": ["ring"],
            "ring_writes": check_ring_writes(report, at_most=PAGES - WRITES_BEFORE_RING),
            "ring_reads": 0,
            "overlapping_syncs": 0,
        }
    ]
    assert "bassctl run" in report["verdict"]["run_advice"]
    assert "bassctl run" in text.read_text()
    assert re.search(r"fio: \d+ small overwrites", text.read_text())
    assert "musl" in text.read_text()


@pytest.mark.parametrize("workers", ["threads", "processes"])
def test_syncs_of_one_file_at_once_gain_from_sharing(rig, table, workers):
    with probing(rig, table) as report, probing_to_file(rig, table) as text:
        run("/usr/bin/python3", "-c", COMMITTERS, table, workers)
    assert reasons(report) == {"python3": ["syncs"]}
    assert PAGES / 2 < report["verdict"]["run_programs"][0]["overlapping_syncs"] <= PAGES
    assert "could share a flush" in " ".join(text.read_text().split())


@on_one_mount
def test_a_descriptor_that_is_synced_once_gains_nothing(rig, table):
    with probing(rig, table) as report:
        run("/usr/bin/python3", "-c", COMMITTERS, table, "threads", "reopening")
    assert_overlay_without_run(report)


@on_one_mount
def test_a_few_appends_and_later_reads_leave_the_gain(rig, table):
    with probing(rig, table) as report, opened(table) as fd:
        for first in range(0, PAGES, 10):
            overwrite(fd, range(first, first + 10))
            os.pwrite(fd, b"more", os.fstat(fd).st_size)
        for _ in range(2 * PAGES):
            os.pread(fd, 10, 0)
    [program] = report["verdict"]["run_programs"]
    assert program["reasons"] == ["ring"]
    assert 0 < program["ring_reads"] < 100


@on_one_mount
def test_a_small_append_keeps_the_ring_and_opens_a_window(rig, table):
    with probing(rig, table) as report, opened(table) as fd:
        for page in range(PAGES):
            overwrite(fd, [page])
            os.pwrite(fd, b"more", os.fstat(fd).st_size)
    check_ring_writes(report, at_most=PAGES - WRITES_BEFORE_RING // 2)


@on_one_mount
def test_a_ring_that_has_paid_comes_back_as_soon_as_the_first(rig, table):
    rounds = 6
    with probing(rig, table) as report, opened(table) as fd:
        for _ in range(rounds):
            overwrite(fd)
            os.pwrite(fd, bytes(PAGE), 0)
    check_ring_writes(report, at_most=rounds * (PAGES - WRITES_BEFORE_RING))


def test_waiting_for_the_disk_does_not_use_up_a_window(rig, images):
    image = images["ext4"].copy(rig.directory("copy") / "lun.img")
    volume = rig.volume(image, rtt_us=int(1.2e6 * WINDOW_SECONDS))
    table = rig.mount(volume, "overlay=off").path / "db/table"
    with opened(table) as fd, probing(rig, table) as report:
        overwrite(fd)
    assert report["blocked_seconds"] > PAGES * WINDOW_SECONDS
    check_ring_writes(report, at_most=PAGES - WRITES_BEFORE_RING)


def test_syncs_of_different_files_gain_nothing(rig, table):
    with probing(rig, table) as report, probing_to_file(rig, table) as text:
        second = ("--name=second", f"--filename={table.with_name('other')}")
        fio(table, "--fsync=1", *second, "--fsync=1")
    assert report["syncs"] > PAGES
    assert_overlay_without_run(report)
    assert "bassctl run" not in text.read_text()


def read_more_than_written(path):
    with opened(path) as fd:
        for page in range(PAGES):
            overwrite(fd, [page])
            os.pread(fd, 10, 0)
            os.pread(fd, 10, 10)


def opened_for_each_few_writes(path):
    for first in range(0, PAGES, 10):
        with opened(path) as fd:
            overwrite(fd, range(first, first + 10))


def open_for_a_reader_too(path):
    with opened(path) as fd, opened(path, os.O_RDONLY):
        overwrite(fd)


def open_for_another_writer_too(path):
    with opened(path) as fd, opened(path):
        overwrite(fd)


def mapped(path):
    with opened(path) as fd, mmap.mmap(fd, PAGE):
        overwrite(fd)


def synchronous(path):
    with opened(path, os.O_RDWR | os.O_DSYNC) as fd:
        for page in range(PAGES):
            overwrite(fd, [page] * 3)


def a_page_long(path):
    with opened(path) as fd:
        for page in range(PAGES - 1):
            os.pwrite(fd, bytes(PAGE), page * PAGE + 100)


def appended_to(path):
    opened_for_each_few_writes(path)
    with opened(path) as fd:
        for number in range(PAGES):
            os.pwrite(fd, b"more", PAGES * PAGE + 4 * number)


def overwrite_and(path, action, every=1):
    with opened(path) as fd:
        for first in range(0, PAGES, every):
            overwrite(fd, range(first, first + every))
            action(fd)


def between_long_writes(path):
    """Each run is long enough for a first ring, but too short for it to pay."""
    overwrite_and(path, lambda fd: os.pwrite(fd, bytes(PAGE), 0), every=50)


def between_long_reads(path):
    overwrite_and(path, lambda fd: os.pread(fd, PAGE + 1, 0), every=50)


def further_apart_than_a_window(path):
    overwrite_and(path, lambda _: time.sleep(WINDOW_SECONDS))


@on_one_mount
@pytest.mark.parametrize(
    "work",
    [
        read_more_than_written,
        opened_for_each_few_writes,
        open_for_a_reader_too,
        open_for_another_writer_too,
        mapped,
        synchronous,
        a_page_long,
        appended_to,
        between_long_writes,
        between_long_reads,
        further_apart_than_a_window,
    ],
)
def test_writes_that_the_ring_does_not_take_gain_nothing(rig, table, work):
    with probing(rig, table) as report:
        work(table)
    assert_overlay_without_run(report)


@on_one_mount
@pytest.mark.parametrize("call", ["fstat", "newfstatat", "statx"])
def test_a_look_at_the_attributes_after_each_write_leaves_no_gain(rig, table, call):
    # By number, since libc's choice among them depends on its version.
    numbers = {
        "x86_64": {"fstat": 5, "newfstatat": 262, "statx": 332},
        "aarch64": {"fstat": 80, "newfstatat": 79, "statx": 291},
    }[platform.machine()]
    libc, status = ctypes.CDLL(None), ctypes.create_string_buffer(256)
    arguments = {
        "fstat": (status,),
        "newfstatat": (b"", status, AT_EMPTY_PATH),
        "statx": (b"", AT_EMPTY_PATH, STATX_BASIC_STATS, status),
    }[call]

    def look(fd):
        assert libc.syscall(numbers[call], fd, *arguments) == 0

    with probing(rig, table) as report:
        overwrite_and(table, look)
    assert_overlay_without_run(report)


@on_one_mount
def test_only_a_program_that_calls_the_shared_c_library_gains(rig, table):
    directory = rig.directory("programs")
    (directory / "main.c").write_text(OVERWRITER)
    run("cc", "-o", "dynamic", "main.c", cwd=directory)
    run("cc", "-o", "static", "-static", "main.c", cwd=directory)
    with probing(rig, table) as report:
        run(directory / "dynamic", table)
        run(directory / "static", table.with_name("other"))
    assert reasons(report) == {"dynamic": ["ring"]}


@on_one_mount
def test_a_cached_file_does_not_absorb_and_has_no_ring(rig, table):
    table.read_bytes()
    with probing(rig, table) as report:
        fio(table)
        opened_for_each_few_writes(table.with_name("other"))
    assert_overlay_without_run(report)


@on_one_mount
def test_nothing_gains_where_no_overlay_is_advised(rig, table):
    with probing(rig, table) as report, opened(table) as fd:
        overwrite(fd, [0] * 5000)
    assert (report["verdict"]["options"], reasons(report)) == ("overlay=off", {})
