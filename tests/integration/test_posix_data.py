"""Every way of reading and writing sees one file, and every sync makes it durable."""

import fcntl
import mmap
import os
import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.lab import MIB, run, system, wait_for
from tests.lab.files import opened, store
from tests.lab.stack import BOTH_MODES, OLD_KERNEL, PLAIN, stack_fixture
from tests.lab.system import PAGE, Child, Mapping, outcome
from tests.lab.twins import data_without_holes

stack = stack_fixture([*PLAIN, *BOTH_MODES, OLD_KERNEL])

OLD = random.Random(0).randbytes(8 * PAGE)
NEW = OLD[:100] + b"new" + OLD[103:]


@pytest.fixture
def file(stack):
    return store(stack.directory() / "file", OLD)


def test_appends_from_several_processes_stay_whole(stack, file):
    def append(letter):
        for _ in range(20):
            with opened(file, os.O_WRONLY | os.O_APPEND) as descriptor:
                for _ in range(10):
                    os.write(descriptor, letter * 700)

    letters = (b"a", b"b", b"c")
    with stack.absorbing():
        for child in [Child(partial(append, letter)) for letter in letters]:
            assert child.result() is None
    added = file.read_bytes().removeprefix(OLD)
    records = [added[start : start + 700] for start in range(0, len(added), 700)]
    assert sorted(records) == [letter * 700 for letter in letters for _ in range(200)]


@pytest.mark.slow
def test_emptying_a_log_leaves_no_gap_before_the_next_line(stack, file):
    """As with `: > log` beside a running server."""
    stop = file.with_name("stop")

    def append():
        with opened(file, os.O_WRONLY | os.O_APPEND) as descriptor:
            while not stop.exists():
                os.write(descriptor, b"line\n")

    with opened(file) as reader:
        logger = Child(append)
        try:
            for _ in range(80):
                os.close(os.open(file, os.O_WRONLY | os.O_TRUNC))
                assert wait_for(lambda: os.pread(reader, 5, 0), "a line") == b"line\n"
        finally:
            stop.touch()
            assert logger.result() is None


def test_appending_is_a_property_of_each_descriptor(file):
    with opened(file, os.O_RDWR | os.O_APPEND) as first, opened(file) as second:
        os.pwrite(second, b"new", 100)
        os.pwrite(first, b"1", 0)
        os.pwritev(second, [b"2"], 0, os.RWF_APPEND)
        fcntl.fcntl(second, fcntl.F_SETFL, os.O_APPEND)
        os.pwrite(second, b"3", 0)
    assert file.read_bytes() == NEW + b"123"


@pytest.mark.parametrize("direct_first", [False, True])
def test_direct_and_buffered_descriptors_agree(file, direct_first):
    flags = [os.O_RDWR, os.O_RDWR | os.O_DIRECT][:: -1 if direct_first else 1]
    with opened(file, flags[0]) as first, opened(file, flags[1]) as second:
        buffered, direct = (second, first) if direct_first else (first, second)
        assert os.pread(buffered, len(OLD), 0) == OLD
        os.pwrite(buffered, b"new", 100)
        assert system.read_aligned(direct, PAGE, 0) == NEW[:PAGE]
        os.pwrite(buffered, b"covered", 600)
        system.write_aligned(direct, b"d" * 512, 512)
        os.fsync(buffered)
        assert os.pread(buffered, 2048, 0) == NEW[:512] + b"d" * 512 + OLD[1024:2048]


def test_dd_finishes_a_direct_copy_with_a_partial_block(file):
    """It turns O_DIRECT off for the last one."""
    file.write_bytes(OLD[:-100])
    run("dd", f"if={file}", f"of={file}.copy", f"bs={PAGE}", "iflag=direct", "oflag=direct")
    assert file.with_suffix(".copy").read_bytes() == OLD[:-100]


def write_then(sync):
    def call(stack, descriptor):
        os.pwrite(descriptor, b"new", 100)
        sync(stack, descriptor)

    return call


def write_and_msync(_, descriptor):
    with Mapping(descriptor, PAGE) as mapping:
        os.pwrite(descriptor, b"new", 100)
        mapping.sync()


def fsync_another_descriptor(_, descriptor):
    with opened(f"/proc/self/fd/{descriptor}", os.O_RDONLY) as other:
        os.fsync(other)


def syncfs(stack, descriptor):
    """Before Linux 6.18 the kernel keeps syncfs to itself, and `status` says so."""
    system.syncfs(descriptor)
    if stack.bass and stack.bass.status()["features"]["syncfs"]["state"] != "on":
        assert system.KERNEL < (6, 18)
        stack.flush()


SYNCS = {
    "fsync": (0, write_then(lambda _, descriptor: os.fsync(descriptor))),
    "fdatasync": (0, write_then(lambda _, descriptor: os.fdatasync(descriptor))),
    "other-descriptor": (0, write_then(fsync_another_descriptor)),
    "syncfs": (0, write_then(syncfs)),
    "O_SYNC": (os.O_SYNC, lambda _, descriptor: os.pwrite(descriptor, b"new", 100)),
    "O_DSYNC": (os.O_DSYNC, lambda _, descriptor: os.pwrite(descriptor, b"new", 100)),
    "RWF_DSYNC": (0, lambda _, descriptor: os.pwritev(descriptor, [b"new"], 100, os.RWF_DSYNC)),
    "O_DIRECT|O_DSYNC": (
        os.O_DIRECT | os.O_DSYNC,
        lambda _, descriptor: system.write_aligned(descriptor, NEW[:PAGE], 0),
    ),
    "write-msync": (0, write_and_msync),
}


@pytest.mark.parametrize("kind", SYNCS)
def test_synced_bytes_are_in_the_image(stack, file, kind):
    flags, write = SYNCS[kind]
    with opened(file, os.O_RDWR | flags) as descriptor:
        write(stack, descriptor)
        with stack.after_crash() as root:
            assert (root / file.relative_to(stack.root)).read_bytes() == NEW


@pytest.mark.parametrize("kind", ["msync", "fsync", "syncfs", "flush"])
def test_synced_stores_are_in_the_image(stack, file, kind):
    with opened(file) as descriptor, Mapping(descriptor, PAGE) as mapping:
        mapping.store(100, b"new")
        {
            "msync": mapping.sync,
            "fsync": partial(os.fsync, descriptor),
            "syncfs": partial(syncfs, stack, descriptor),
            "flush": stack.flush,
        }[kind]()
        with stack.after_crash() as root:
            assert (root / file.relative_to(stack.root)).read_bytes() == NEW


def test_syncing_a_directory_makes_a_rename_durable(stack, file):
    file.rename(file.with_name("renamed"))
    with opened(file.parent, os.O_RDONLY) as directory:
        os.fsync(directory)
    with stack.after_crash() as root:
        assert os.listdir(root / file.parent.name) == ["renamed"]


def test_a_mapping_outlives_its_descriptor(stack, file):
    with opened(file) as descriptor:
        mapping = Mapping(descriptor, len(OLD))
    with mapping, opened(file) as descriptor:
        mapping.store(101, b"ew")
        os.pwrite(descriptor, b"n", 100)
        assert mapping.load(0, len(OLD)) == os.pread(descriptor, len(OLD), 0) == NEW
        os.fsync(descriptor)
    with stack.after_crash() as root:
        assert (root / file.relative_to(stack.root)).read_bytes() == NEW


def test_a_private_mapping_keeps_its_stores_to_itself(file):
    with opened(file) as descriptor, Mapping(descriptor, PAGE, flags=mmap.MAP_PRIVATE) as mapping:
        os.pwrite(descriptor, b"new", 100)
        mapping.store(0, b"private")
        os.fsync(descriptor)
        assert mapping.load(0, PAGE) == b"private" + NEW[7:PAGE]
    assert file.read_bytes() == NEW


def test_a_write_may_take_its_bytes_from_a_mapping_of_the_same_file(file):
    with (
        opened(file) as descriptor,
        mmap.mmap(descriptor, 0) as mapping,
        memoryview(mapping) as view,
    ):
        os.pwrite(descriptor, view[4 * PAGE : 4 * PAGE + 50], 10)
        os.preadv(descriptor, [view[6 * PAGE : 6 * PAGE + 50]], 10)
    content = file.read_bytes()
    assert content[10:60] == content[6 * PAGE :][:50] == OLD[4 * PAGE :][:50]


def test_splice_and_sendfile_see_and_replace_held_bytes(file):
    source, sink = os.pipe()
    with open(source, "rb", 0), open(sink, "wb", 0), opened(file) as descriptor:
        assert os.pread(descriptor, PAGE, 0) == OLD[:PAGE]
        os.pwrite(descriptor, b"now", 100)
        os.write(sink, b"e")
        os.splice(source, descriptor, 1, offset_dst=101)
        os.sendfile(sink, descriptor, 0, PAGE)
        assert os.read(source, PAGE) == NEW[:PAGE]


def test_bytes_written_into_a_hole_are_data(stack):
    """Sparse copies skip what SEEK_DATA does not find, and some skip files with no blocks."""
    path = stack.directory() / "sparse"
    with opened(path, os.O_CREAT | os.O_RDWR) as descriptor:
        os.ftruncate(descriptor, 4 * MIB)
        with stack.absorbing():
            os.pwrite(descriptor, b"new", MIB + 100)
        assert os.fstat(descriptor).st_blocks > 0
        assert MIB // 2 <= os.lseek(descriptor, 0, os.SEEK_DATA) <= MIB + 100
        assert MIB + 103 <= os.lseek(descriptor, MIB + 100, os.SEEK_HOLE) <= 2 * MIB
        assert outcome(os.lseek, descriptor, 2 * MIB, os.SEEK_DATA) == "ENXIO"
    assert data_without_holes(path) == path.read_bytes()


def test_bytes_stored_into_a_hole_are_data(stack):
    path = stack.directory() / "sparse"
    with opened(path, os.O_CREAT | os.O_RDWR) as descriptor, Mapping(descriptor, MIB) as mapping:
        os.ftruncate(descriptor, MIB)
        mapping.store(MIB // 2, b"new")
        assert data_without_holes(path).find(b"new") == MIB // 2


def test_a_copy_has_the_held_bytes_and_none_that_come_later(stack, file):
    """On XFS, cp shares the blocks."""
    copy = file.with_name("copy")
    with opened(file) as descriptor:
        os.pwrite(descriptor, b"new", 100)
        run("cp", file, copy)
        with stack.absorbing():
            os.pwrite(descriptor, b"later", 2 * PAGE + 5)
        os.fsync(descriptor)
    run("sync", copy)
    with stack.after_crash() as root:
        assert (root / copy.relative_to(stack.root)).read_bytes() == NEW


def test_a_write_past_the_largest_file_fails_at_once(stack, file):
    with opened(file) as descriptor:
        result = outcome(os.pwrite, descriptor, b"x", 1 << 50)
        assert result == {"ext4": "EFBIG", "xfs": 1}[stack.setup.fs]
        os.fsync(descriptor)
    file.unlink()


@pytest.mark.parametrize("kept", [137, 100, 0])
def test_truncating_after_an_append_frees_preallocated_space(stack, kept):
    """Log-structured stores finish each file in this way."""
    path = store(stack.directory() / "file", OLD[:10_000])
    with opened(path) as descriptor, stack.absorbing():
        system.fallocate(descriptor, system.KEEP_SIZE, 0, 64 * MIB)
        os.pwrite(descriptor, OLD[10_000:10_137], 10_000)
        os.ftruncate(descriptor, 10_000 + kept)
        os.fsync(descriptor)
        assert os.fstat(descriptor).st_blocks * 512 == 3 * PAGE
    with stack.after_crash() as root:
        assert (root / path.relative_to(stack.root)).read_bytes() == OLD[: 10_000 + kept]


def test_threads_that_share_pages_lose_nothing(stack):
    """Each thread owns every eighth record, and checks it while the others write and sync."""
    threads, record, records = 8, 300, 1600
    model = bytearray(record * records)
    path = store(stack.directory() / "file", bytes(model))

    def work(thread):
        generator = random.Random(thread)
        with opened(path) as descriptor:
            for step in range(300):
                start = generator.randrange(thread, records, threads) * record
                assert os.pread(descriptor, record, start) == model[start : start + record]
                model[start : start + record] = data = generator.randbytes(record)
                os.pwrite(descriptor, data, start)
                if step % 60 == thread:
                    os.fdatasync(descriptor)
                    os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)

    with stack.absorbing(), ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, range(threads)))
    with stack.without_bass() as root:
        assert (root / path.parent.name / path.name).read_bytes() == model
