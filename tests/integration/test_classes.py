"""eBPF tells the volume what each block is, with the overlay and without."""

import fcntl
import mmap
import os
from collections import Counter
from pathlib import Path

import pytest

from tests.lab import KIB, run
from tests.lab.files import opened, store
from tests.lab.image import NO_BACKGROUND_READS

HEAD = 16 * KIB
LARGEST_SMALL = 64 * KIB
LARGE = 256 * KIB  # and yet no stream
EXT4_IOC_CHECKPOINT = 0x4004662B
IDLE = ("ionice", "-c3")
DIRECTORIES = [f"tree/directory{number}" for number in range(40)]
FILES = [f"a file with a name that needs some room, {number}" for number in range(30)]

either_file_system = pytest.mark.parametrize("fs", ["ext4", "xfs"])
either_way = pytest.mark.parametrize("overlay", ["overlay=on", "overlay=off"])


def volume_with(rig, fs, **sizes):
    image = rig.image(fs)
    image.write_files({name: os.urandom(size) for name, size in sizes.items()})
    return rig.volume(image)


def volume_with_tree(rig, fs, file_size=0):
    sizes = {f"{directory}/{file}": file_size for directory in DIRECTORIES for file in FILES}
    return volume_with(rig, fs, **sizes, own=LARGEST_SMALL)


def by_class(mount, *fields):
    """Only the classes that have any."""
    classes = mount.stats()["classes"]
    return +Counter({name: sum(it[field] for field in fields) for name, it in classes.items()})


def read_bytes(mount):
    mount.flush()  # to wait for the volume, which counts a read after it has answered
    return by_class(mount, "hit_bytes", "miss_bytes")


def written_bytes(mount):
    mount.flush()
    return by_class(mount, "written_bytes")


def of_files(counts):
    return {name: count for name, count in counts.items() if name not in ("metadata", "journal")}


def drop_pages(path):
    with opened(path, os.O_RDONLY) as file:
        os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)


def idle_threads(mount):
    threads = [task.name for pid in mount.pids for task in Path(f"/proc/{pid}/task").iterdir()]
    return run("ionice", "-p", *threads, check=False).stdout.count("idle")


@either_file_system
@either_way
def test_directories_and_inodes_are_metadata(rig, fs, overlay):
    with rig.mount(volume_with_tree(rig, fs), overlay, "noatime") as mount:
        assert mount.feature("classes") == "on"
        before = read_bytes(mount)
        run("du", mount.path)
        read = read_bytes(mount) - before
        assert set(read) == {"metadata"}
        assert read["metadata"] >= len(DIRECTORIES) * 4 * KIB


@either_file_system
@either_way
def test_small_files_and_heads_are_read_as_small(rig, fs, overlay):
    barely_large = LARGEST_SMALL + 4 * KIB
    volume = volume_with(rig, fs, small=LARGEST_SMALL, large=barely_large)
    with rig.mount(volume, overlay) as mount:
        before = read_bytes(mount)
        (mount.path / "small").read_bytes()
        assert of_files(read_bytes(mount) - before) == {"small": LARGEST_SMALL}

        before = read_bytes(mount)
        (mount.path / "large").read_bytes()
        assert of_files(read_bytes(mount) - before) == {"small": HEAD, "data": barely_large - HEAD}


@either_file_system
@either_way
def test_small_files_and_heads_are_written_as_small(rig, fs, overlay):
    with rig.mount(volume_with(rig, fs), overlay) as mount:
        before = written_bytes(mount)
        store(mount.path / "small", os.urandom(LARGEST_SMALL))
        store(mount.path / "large", os.urandom(LARGE))
        written = of_files(written_bytes(mount) - before)
        assert written == {"small": LARGEST_SMALL + HEAD, "data": LARGE - HEAD}


@either_file_system
@either_way
def test_a_commit_is_journal_and_its_writeback_is_metadata_even_if_idle(rig, fs, overlay):
    with rig.mount(volume_with(rig, fs), overlay) as mount:
        before = written_bytes(mount)
        for name in DIRECTORIES:
            run(*IDLE, "mkdir", "-p", mount.path / name)
        run(*IDLE, "sync", mount.path / DIRECTORIES[-1])
        committed = by_class(mount, "written_bytes")
        assert (committed - before)["journal"] > 0

        rig.bassctl("freeze", mount.path)
        rig.bassctl("thaw", mount.path)
        written = written_bytes(mount)
        assert set(written - before) == {"journal", "metadata"}
        in_place = written - committed
        assert in_place["metadata"] > in_place["journal"]


def test_a_checkpoint_is_metadata_though_it_has_the_flags_of_the_journal(rig):
    with rig.mount(volume_with(rig, "ext4"), "overlay=off") as mount:
        for name in DIRECTORIES:
            (mount.path / name).mkdir(parents=True)
        before = by_class(mount, "written_bytes")
        with opened(mount.path, os.O_RDONLY) as root:
            fcntl.ioctl(root, EXT4_IOC_CHECKPOINT, bytes(4))
        written = by_class(mount, "written_bytes") - before
        assert written["metadata"] >= len(DIRECTORIES) * 4 * KIB


def test_data_that_the_journal_thread_writes_is_not_journal(rig):
    # Without delayed allocation, a commit first writes the data of every file that it extends.
    volume = volume_with(rig, "ext4")
    with rig.mount(volume, "overlay=off", "nodelalloc", "dioread_lock") as mount:
        before = written_bytes(mount)
        (mount.path / "large").write_bytes(os.urandom(LARGE))
        store(mount.path / "empty", b"")
        written = by_class(mount, "written_bytes") - before
        assert of_files(written) == {"small": HEAD, "data": LARGE - HEAD}


@pytest.mark.slow
@either_file_system
@either_way
@pytest.mark.parametrize("buffer", ["anonymous", "a small file", "another file system"])
def test_direct_io_is_data_whatever_its_buffer(rig, fs, overlay, buffer):
    with rig.mount(volume_with(rig, fs, file=HEAD, buffer=HEAD), overlay) as mount:
        elsewhere = store(rig.disk() / "buffer", bytes(HEAD))
        with (
            opened(mount.path / "buffer" if buffer == "a small file" else elsewhere) as mapped,
            mmap.mmap(-1 if buffer == "anonymous" else mapped, HEAD, mmap.MAP_PRIVATE) as source,
            mmap.mmap(-1 if buffer == "anonymous" else mapped, HEAD) as destination,
            opened(mount.path / "file", os.O_RDWR | os.O_DIRECT) as file,
        ):
            source.read()
            destination.read()
            before = written_bytes(mount)
            os.pwritev(file, [source], 0)
            assert of_files(written_bytes(mount) - before) == {"data": HEAD}

            before = read_bytes(mount)
            os.preadv(file, [destination], 0)
            assert of_files(read_bytes(mount) - before) == {"data": HEAD}


@pytest.mark.slow
@either_file_system
@either_way
def test_an_idle_backup_leaves_the_cache_as_it_was(rig, fs, overlay):
    volume = volume_with_tree(rig, fs, 4 * KIB)
    with rig.mount(volume, overlay, "noatime", *NO_BACKGROUND_READS[fs]) as mount:
        (mount.path / "own").read_bytes()
        before, contents = read_bytes(mount), by_class(mount, "memory_bytes")
        assert contents["small"] >= LARGEST_SMALL

        run(*IDLE, "tar", "-cf", rig.path / "backup.tar", "-C", mount.path, "tree")
        read = read_bytes(mount) - before
        assert set(read) == {"idle"}
        assert read["idle"] > len(DIRECTORIES) * len(FILES) * 4 * KIB
        assert by_class(mount, "memory_bytes") == contents
        if overlay == "overlay=on":
            assert mount.stats()["prefetched_directories"] > 0


@either_file_system
@either_way
@pytest.mark.parametrize("flags", [(), ("oflag=direct",)], ids=["buffered", "direct"])
def test_a_file_is_written_in_the_class_of_its_last_writer(rig, fs, overlay, flags):
    with rig.mount(volume_with(rig, fs), overlay) as mount:
        write = ("dd", "if=/dev/urandom", f"of={mount.path}/file", f"bs={LARGE}", "count=1", *flags)
        before = written_bytes(mount)
        run(*IDLE, *write)
        assert of_files(written_bytes(mount) - before) == {"idle": LARGE}

        before = written_bytes(mount)
        run(*write, "conv=notrunc")
        run(*IDLE, "sync", mount.path / "file")
        written = of_files(written_bytes(mount) - before)
        assert "idle" not in written and sum(written.values()) == LARGE


@pytest.mark.slow
def test_the_overlay_is_idle_only_for_idle_callers(rig):
    with rig.mount(volume_with_tree(rig, "ext4", 4 * KIB), "noatime") as mount:
        for idle, normal in zip(DIRECTORIES[::2], DIRECTORIES[1::2], strict=True):
            run(*IDLE, "du", mount.path / idle)
            before = read_bytes(mount)
            run("du", mount.path / normal)
            assert set(read_bytes(mount) - before) == {"metadata"}


@pytest.mark.parametrize("source", ["LUN", "directory"])
def test_the_overlay_is_never_idle_over_a_directory(rig, source):
    with rig.mount(rig.volume() if source == "LUN" else rig.disk()) as mount:
        run(*IDLE, "stat", mount.path / "missing", check=False)
        assert (idle_threads(mount) > 0) == (source == "LUN")


@either_file_system
def test_without_ebpf_all_is_data_and_the_cache_still_hits(rig, fs):
    volume = volume_with(rig, fs, small=LARGEST_SMALL)
    with rig.mount(volume, "overlay=off", "bpf=off") as mount:
        assert mount.feature("classes") == "off"
        content = (mount.path / "small").read_bytes()
        drop_pages(mount.path / "small")
        before = by_class(mount, "hit_bytes")
        assert (mount.path / "small").read_bytes() == content
        assert by_class(mount, "hit_bytes") - before == {"data": LARGEST_SMALL}

        run(*IDLE, "cp", mount.path / "small", mount.path / "copy")
        assert set(read_bytes(mount) + written_bytes(mount)) <= {"data", "stream"}
