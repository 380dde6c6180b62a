"""`bassctl probe`, given workloads whose counts are known."""

import contextlib
import json
import mmap
import os
import pty
import random
import time
from pathlib import Path

import pytest

from tests.lab import BUILD, KIB, MIB, run
from tests.lab.probe import probing, probing_to_file

PAGE = 4096


@pytest.fixture(params=["ext4", "xfs"])
def root(request, rig):
    return rig.disk(rig.image(request.param))


@contextlib.contextmanager
def opened(path, flags=0):
    """Synced at the end, so that the probe sees the writeback."""
    fd = os.open(path, os.O_RDWR | os.O_CREAT | flags)
    try:
        yield fd
        os.fsync(fd)
    finally:
        os.close(fd)


def make_cold(path, size):
    path.parent.mkdir(parents=True, exist_ok=True)
    with opened(path) as fd:
        os.write(fd, random.randbytes(size))
    # Unlike fadvise, a direct write drops the pages even if a CPU still has them in a batch.
    whole_pages = size + -size % PAGE
    with opened(path, os.O_DIRECT) as fd, mmap.mmap(-1, whole_pages) as buffer:
        os.write(fd, buffer)
        os.ftruncate(fd, size)
    with opened(path) as fd:
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
    return path


def counts(entry):
    return entry["writes"], entry["partial_writes"], entry["blocked_writes"]


def histogram(buckets, bound, count):
    return {bucket[bound]: bucket[count] for bucket in buckets if bucket[count]}


def total(buckets, count):
    return sum(bucket[count] for bucket in buckets)


def test_cold_partial_writes_are_counted_exactly(rig, root):
    path = make_cold(root / "metrics" / "load.wsp", 4 * MIB)
    elsewhere = make_cold(rig.disk() / "other", MIB)
    with probing(rig, path.parent) as report, opened(path) as fd, opened(elsewhere) as other:
        for page in range(0, 600, 2):
            os.pwrite(fd, bytes(96), page * PAGE + 400)
            os.pwrite(fd, bytes(96), page * PAGE + 800)  # cached by now
            os.pwrite(other, b"x", page * 1000)
        for page in range(700, 750):
            os.pwrite(fd, bytes(PAGE), page * PAGE)

    assert counts(report) == (650, 600, 300)
    assert report["written_bytes"] == 600 * 96 + 50 * PAGE
    assert 0 < report["blocked_seconds"] < report["duration_seconds"]
    assert histogram(report["write_sizes"], "max_bytes", "writes") == {128: 600, PAGE: 50}
    assert histogram(report["dirty_shares"], "max_eighths", "pages") == {1: 300, None: 50}
    assert report["mean_dirty_share"] == pytest.approx(report["written_bytes"] / 350 / PAGE, 1e-4)
    assert report["device"]["data_read_bytes"] == 300 * PAGE
    assert report["device"]["data_written_bytes"] == 350 * PAGE
    assert report["syncs"] == 1
    assert (report["mountpoint"], report["interrupted"]) == (str(root), True)
    assert [(file["path"], counts(file)) for file in report["files"]] == [
        (str(path), counts(report))
    ]
    assert report["dropped_events"] == report["dropped_pages"] == report["unlisted_writes"] == 0

    verdict = report["verdict"]
    assert (verdict["helps"], verdict["options"]) == ("yes", "overlay=metrics,absorb=*.wsp")
    # Each cold page saves its read and its write, less two sectors that are read and written.
    assert verdict["savings"]["directory"]["bytes"] == 300 * (2 * PAGE - 4 * 512)
    assert verdict["savings"]["mailbox"]["bytes"] > 300 * (2 * PAGE - 250)


def test_a_write_counts_once_however_many_pages_it_spans(rig, root):
    path = make_cold(root / "file", 8 * MIB)
    with probing(rig, root) as report:
        with opened(path) as fd:
            os.pwrite(fd, bytes(3 * MIB), 100)  # reads a page at each end
            os.pwritev(fd, [bytes(PAGE)] * 8, 4 * MIB)
            for page in range(10):
                os.pwrite(fd, bytes(PAGE), 5 * MIB + page * PAGE)
        with opened(path, os.O_DIRECT) as fd, mmap.mmap(-1, 512) as sector:
            os.pwrite(fd, sector, 6 * MIB)

    assert counts(report) == (13, 1, 1)
    assert report["direct_writes"] == 1
    sizes = histogram(report["write_sizes"], "max_bytes", "writes")
    assert sizes == {512: 1, PAGE: 10, 32 * KIB: 1, None: 1}
    assert report["device"]["data_written_bytes"] == 3 * MIB + 19 * PAGE + 512


@pytest.mark.parametrize(
    ("mkfs", "options"), [((), "nodelalloc"), ((), "data=journal"), (("-b1024",), "defaults")]
)
def test_other_kinds_of_ext4(rig, mkfs, options):
    path = make_cold(rig.disk(rig.image(mkfs=mkfs), options) / "file", MIB)
    with probing(rig, path) as report, opened(path) as fd:
        for page in range(0, 100, 2):
            os.pwrite(fd, bytes(100), page * PAGE + 8)
        os.pwrite(fd, bytes(4 * PAGE), 200 * PAGE)
    assert counts(report) == (51, 50, 50)


def test_appends_to_cold_files_block_and_the_worst_are_listed(rig, root):
    boxes = [make_cold(root / "mail" / f"user{number}", 5000) for number in range(30)]
    with probing(rig, root) as report:
        for box in boxes:
            with opened(box, os.O_APPEND) as fd:
                os.write(fd, bytes(300))
        run("dd", "if=/dev/zero", f"of={boxes[17]}", "bs=10", "count=7", "conv=notrunc")

    assert counts(report) == (37, 37, 31)
    assert (report["files"][0]["path"], counts(report["files"][0])) == (str(boxes[17]), (8, 8, 2))
    assert len(report["files"]) == 10
    ours = Path("/proc/self/comm").read_text().strip()
    programs = [(program["name"], counts(program)) for program in report["programs"]]
    assert programs == [(ours, (30, 30, 30)), ("dd", (7, 7, 1))]
    assert report["syncs"] == 30
    assert report["device"]["data_written_bytes"] in (30 * PAGE, 31 * PAGE)  # dd did not sync
    assert report["device"]["metadata_written_bytes"] >= 30 * 512
    assert report["verdict"]["options"] == "overlay=mail"


def test_lifetimes_end_by_overwriting_truncating_and_deleting(rig, root):
    with probing(rig, root) as report:
        with opened(root / "log") as log:
            for _ in range(100):
                os.write(log, bytes(100))  # shares pages, but overwrites nothing
        with opened(root / "kept") as kept, opened(root / "doomed") as doomed:
            os.write(kept, bytes(10 * PAGE))
            os.write(doomed, bytes(MIB + 800))
            time.sleep(0.11)
            os.pwrite(kept, bytes(2 * PAGE + 80), 0)
            os.ftruncate(kept, 7 * PAGE)
        (root / "doomed").unlink()

    lifetimes = report["lifetimes"]
    assert total(lifetimes, "overwritten_bytes") == 2 * PAGE + 80
    assert total(lifetimes, "deleted_bytes") == 3 * PAGE + MIB + 800
    assert total(lifetimes[:2], "overwritten_bytes") == total(lifetimes[:2], "deleted_bytes") == 0


def test_it_will_not_help_a_streaming_copy(rig, root):
    with probing(rig, root) as report:
        run("dd", "if=/dev/zero", f"of={root / 'copy'}", "bs=1M", "count=16", "conv=fsync")
    assert counts(report) == (16, 0, 0)
    assert report["mean_dirty_share"] == 1
    assert (report["verdict"]["helps"], report["verdict"]["options"]) == ("no", "overlay=off")
    assert "BASS will not help here" in report["verdict"]["summary"]


def test_cached_small_writes_gain_in_bytes_even_before_writeback(rig):
    root = rig.disk()
    with opened(root / "file") as fd:
        for page in range(200):
            os.pwrite(fd, bytes(8), 2 * page * PAGE)
        os.fsync(fd)
        with probing(rig, root) as report:
            for page in range(200):
                os.pwrite(fd, bytes(8), 2 * page * PAGE)
    verdict = report["verdict"]
    assert (verdict["helps"], verdict["options"]) == ("yes", "overlay=off")
    assert verdict["savings"]["mailbox"]["bytes"] > 200 * 4000


def test_it_is_unsure_about_stores_through_a_mapping(rig):
    path = make_cold(rig.disk() / "file", 4 * MIB)
    with opened(path) as fd, mmap.mmap(fd, 0) as mapping:
        mapping.read()
        with probing(rig, path) as report:
            mapping[::PAGE] = bytes(1024)
            mapping.flush()
    assert report["writes"] == 0
    assert report["verdict"]["helps"] == "maybe"
    assert any("mmap" in line for line in report["verdict"]["cannot_see"])


def test_stores_count_even_if_the_mapping_has_gone_before_writeback(rig, root):
    path = make_cold(root / "file", 4 * MIB)
    with opened(path) as fd:
        os.read(fd, 4 * MIB)
        with probing(rig, path) as report, mmap.mmap(fd, 0) as mapping:
            mapping[::PAGE] = bytes(1024)
    assert (report["writes"], report["verdict"]["helps"]) == (0, "maybe")
    assert report["mapped_writes"] > 0
    assert report["verdict"]["traffic_bytes"] >= 4 * MIB


def test_a_write_to_a_mapped_file_is_no_store(rig, root):
    path = make_cold(root / "file", MIB)
    with opened(path) as fd, mmap.mmap(fd, 0), probing(rig, path) as report:
        os.pwrite(fd, b"x", 5)
    assert (report["writes"], report["mapped_writes"]) == (1, 0)


def test_a_page_that_is_read_back_spares_no_wait(rig, root):
    path = make_cold(root / "file", 4 * MIB)
    with opened(path) as fd, probing(rig, root) as report:
        for page in range(0, 600, 2):
            os.pwrite(fd, bytes(12), page * PAGE + 400)
            os.pread(fd, 100, page * PAGE + 350)
            os.pread(fd, 100, page * PAGE + 350)
    assert (report["blocked_writes"], report["writes_read_back"]) == (300, 300)
    assert report["verdict"]["savings"]["mailbox"]["blocked_seconds"] == 0
    assert report["verdict"]["options"] == "overlay=off"


def test_cold_reads_are_counted_and_timed_for_calls_and_page_faults(rig):
    image = rig.image()
    with image.mounted() as root:
        for name in ("called", "direct", "faulted", "streamed"):
            (root / name).write_bytes(bytes(8 * MIB))
    # Behind a delay, so that no read can end before its thread has gone to sleep.
    with rig.mount(rig.volume(image, rtt_us=5000), "overlay=off") as mount:
        offsets = range(7 * MIB, 0, -MIB)
        with (
            probing(rig, mount.path) as report,
            opened(mount.path / "called") as called,
            opened(mount.path / "direct", os.O_DIRECT) as direct,
            opened(mount.path / "faulted") as faulted,
            mmap.mmap(faulted, 0) as mapping,
            mmap.mmap(-1, PAGE) as buffer,
        ):
            mapping.madvise(mmap.MADV_RANDOM)
            for offset in offsets:
                os.pread(called, 10, offset)
                os.preadv(direct, [buffer], offset)
                assert mapping[offset] == 0
            (mount.path / "streamed").read_bytes()

    files = {Path(file["path"]).name: file for file in report["waits"]["files"]}
    reads = {name: file["cold_reads"] for name, file in files.items()}
    assert reads == {"called": 7, "direct": 7, "faulted": 7, "streamed": 1}
    assert all(0 < it["cold_read_seconds"] < report["duration_seconds"] for it in files.values())
    assert report["files"] == []
    assert report["verdict"]["round_trip_seconds"] >= 0.004  # the link's delay, rounded down


@pytest.mark.slow
def test_full_tables_are_reported_and_totals_stay_exact(rig):
    root = rig.disk(rig.image(size=1024 * MIB))
    with probing(rig, root) as report:
        for directory in (root / str(number) for number in range(165)):
            directory.mkdir()
            for length in range(1, 101):  # names of one length might share a hash, and an entry
                (directory / ("x" * length)).write_bytes(b"x")
        with opened(root / "0" / "x") as fd:
            for page in range(8):  # these share one set of the table of pages
                os.pwrite(fd, b"x", (1 + page * 32_768) * PAGE)
    assert report["writes"] == 16_508
    assert report["unlisted_writes"] == 16_500 - 16_384
    assert report["creates"] == 16_500 + 165
    assert report["dropped_pages"] >= 4


def test_odd_names_stay_text(rig):
    root = rig.disk()
    odd = make_cold(root / os.fsdecode(b"a\n\x1b[2J\"%s\xff.b,ro:'$(c)"), MIB)
    deep = make_cold(root / ("d" * 255) / ("f" * 255), PAGE)
    with probing(rig, root) as report, probing_to_file(rig, root) as text:
        with opened(odd) as fd:
            for page in range(0, 40, 2):
                os.pwrite(fd, b"x", page * PAGE)
        deep.write_bytes(b"x")

    shown = "a\\x0a\\x1b[2J\"%s\\xff.b,ro:'$(c)"
    paths = [file["path"] for file in report["files"]]
    assert paths == [f"{root}/{shown}", f"{root}/.../{deep.name}"]
    assert report["verdict"]["options"] == "absorb=*.b*ro****c*"
    output = text.read_text(encoding="utf-8")
    assert shown in output
    assert all(line.isprintable() for line in output.split("\n"))
    for expected in ("Write sizes", "####", "BASS will help", "-o 'absorb=*.b", "mmap"):
        assert expected in output


def test_it_ends_by_itself_with_progress_on_a_terminal(rig):
    ours, theirs = pty.openpty()
    probe = rig.spawn(
        BUILD / "bassctl", "probe", rig.disk(), "--duration", "0.3", "--json", stderr=theirs
    )
    assert probe.wait() == 0
    assert b"s left: 0 writes" in os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    report = json.loads(probe.output())
    assert report["duration_seconds"] >= 0.3
    assert (report["interrupted"], report["verdict"]["helps"]) == (False, "no")


@pytest.mark.parametrize(
    ("arguments", "status", "complaint"),
    [
        (["missing"], 1, "No such file"),
        (["."], 1, "not on ext4 or XFS"),
        ([".", "--duration", "soon"], 2, "soon"),
        ([".", "--duration", "0"], 2, "--duration"),
        ([".", "--duration"], 2, "--duration"),
        ([".", "--cache-size", "big"], 2, "such as 20G, not 'big'"),
        ([".", "--cache-size", "100"], 2, "from 1M to 64T"),
        ([".", "--cache-size", "65T"], 2, "from 1M to 64T"),
        ([".", "--cache-size=-1G"], 2, "not '-1G'"),
        ([], 2, "PATH"),
    ],
)
def test_bad_arguments_are_named(rig, arguments, status, complaint):
    result = run(BUILD / "bassctl", "probe", *arguments, check=False, cwd=rig.path)
    assert (result.returncode, result.stdout) == (status, "")
    assert complaint in result.stderr.splitlines()[0]


def test_a_missing_privilege_gets_one_line(rig):
    powerless = ("setpriv", "--bounding-set=-bpf,-perfmon,-sys_admin")
    result = run(*powerless, BUILD / "bassctl", "probe", rig.disk(), check=False)
    assert result.returncode == 1
    assert ["takes root" in line for line in result.stderr.splitlines()] == [True]
