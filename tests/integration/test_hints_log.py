"""The eBPF log by itself, on a plain loop device: hints are exact, or there are none."""

import fcntl
import mmap
import os
import random
import struct
import subprocess
from pathlib import Path

import pytest

from tests.lab import MIB, run, tool
from tests.lab.image import loop_device, mounted

PAGE = 4096
FILE_SIZE = 4 * MIB
FS_IOC_FIEMAP = 0xC020660B


def bits(start, length):
    """The hint for one write: a bit for every 8 bytes."""
    return (1 << (start + length + 7) // 8) - (1 << start // 8)


class LoggedFile:
    """A file of random bytes, just synced, on a device whose hints we take."""

    def __init__(self, path, image, log):
        self.path, self._image, self._log = path, image, log
        self.fd = os.open(path, os.O_RDWR | os.O_CREAT)
        os.write(self.fd, random.randbytes(FILE_SIZE))
        os.fsync(self.fd)

    def write(self, offset, length):
        os.pwrite(self.fd, random.randbytes(length), offset)

    def store(self, offset):
        with mmap.mmap(self.fd, 0) as mapping:
            mapping[offset] ^= 0xFF

    def evict(self):
        os.posix_fadvise(self.fd, 0, 0, os.POSIX_FADV_DONTNEED)

    def device_offset(self, page):
        request = bytearray(struct.pack("QQIIII56x", page * PAGE, PAGE, 0, 0, 1, 0))
        fcntl.ioctl(self.fd, FS_IOC_FIEMAP, request)
        extents, logical, physical = struct.unpack_from("20xI8xQQ", request)
        return physical + page * PAGE - logical if extents else None

    def stored(self, device_offset):
        with self._image.path.open("rb", buffering=0) as image:
            return os.pread(image.fileno(), PAGE, device_offset)

    def take(self, device_offset):
        self._log.stdin.write(f"{device_offset}\n".encode())
        answer = self._log.stdout.readline()
        return None if answer == b"none\n" else int(answer, 16)

    def hints(self, *pages):
        os.fsync(self.fd)
        return [self.take(self.device_offset(page)) for page in pages]


def logged_file(rig, fs, *options):
    image = rig.image(fs)
    with loop_device(image.path) as device:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        log = rig.spawn(tool("take_hints"), device, **pipes)
        assert log.child.stdout.readline() == b"ready\n", log.output()
        with mounted(device, rig.directory(), *options) as root:
            file = LoggedFile(root / "file", image, log.child)
            yield file
            os.close(file.fd)
        log.child.communicate()


@pytest.fixture(scope="module", params=["ext4", "ext4 nodelalloc", "xfs"])
def first_file(request, module_rig):
    yield from logged_file(module_rig, *request.param.split())


@pytest.fixture
def file(first_file):
    first_file.evict()
    os.ftruncate(first_file.fd, 0)
    first_file.write(0, FILE_SIZE)
    os.fsync(first_file.fd)
    return first_file


@pytest.mark.parametrize("cold", [False, True], ids=["cached", "cold"])
def test_a_hint_names_the_written_bytes_once(file, cold):
    if cold:
        file.evict()
    file.write(300 * PAGE + 1001, 100)
    file.write(300 * PAGE + 4095, 1)
    file.write(900 * PAGE, 8)
    assert file.hints(300, 900, 300) == [bits(1001, 100) | bits(4095, 1), bits(0, 8), None]
    file.write(300 * PAGE + 16, 600)
    assert file.hints(300) == [bits(16, 600)]


def test_a_long_write_hints_only_its_ends(file):
    file.write(PAGE + 4000, 96 + 2 * PAGE + 50)
    assert file.hints(1, 2, 3, 4) == [bits(4000, 96), None, None, bits(0, 50)]


@pytest.mark.parametrize("lengths", [(10, PAGE), (PAGE, 10), (10, PAGE, 10)], ids=str)
def test_a_page_that_was_also_written_whole_has_no_hint(file, lengths):
    for length in lengths:
        file.write(5 * PAGE, length)
    assert file.hints(5) == [None]


def test_a_hint_that_nobody_took_does_not_outlive_the_next_write(file):
    file.write(5 * PAGE, 10)
    os.fsync(file.fd)
    file.write(5 * PAGE, PAGE)
    os.fsync(file.fd)
    file.write(5 * PAGE, 10)
    assert file.take(file.device_offset(5)) is None


def test_a_truncated_page_has_no_hint(file):
    file.write(5 * PAGE, 10)
    os.ftruncate(file.fd, 5 * PAGE + 100)
    assert file.hints(5) == [None]


def test_a_hint_includes_what_was_written_after_the_bio(file):
    file.write(5 * PAGE, 10)
    os.fsync(file.fd)
    file.write(5 * PAGE + 800, 10)
    assert file.take(file.device_offset(5)) == bits(0, 10) | bits(800, 10)


def test_new_blocks_have_no_hint(file):
    last = FILE_SIZE // PAGE
    file.write(FILE_SIZE, 100)
    file.write(FILE_SIZE + 9 * PAGE, 100)
    assert file.hints(last, last + 9) == [None, None]
    file.write(FILE_SIZE + 4 * PAGE, 100)
    file.write(FILE_SIZE + 9 * PAGE + 100, 100)
    assert file.hints(last + 4, last + 9) == [None, bits(100, 100)]


def test_a_page_with_a_store_through_a_mapping_has_no_hint(file):
    file.store(5 * PAGE + 2000)
    file.write(5 * PAGE, 10)
    assert file.hints(5) == [None]

    with mmap.mmap(file.fd, 0) as mapping:
        mapping[5 * PAGE + 2000] ^= 0xFF
        os.fsync(file.fd)
        file.write(5 * PAGE, 10)
        mapping[5 * PAGE + 2000] ^= 0xFF
        assert file.hints(5) == [None]


def test_a_mapping_that_came_and_went_after_a_write_leaves_no_hint(file):
    if b"btf_trace_mm_filemap_fault" not in Path("/sys/kernel/btf/vmlinux").read_bytes():
        pytest.skip("this kernel does not trace page faults, so here ext4 gets a wrong hint")
    file.write(5 * PAGE, 10)
    file.store(5 * PAGE + 2000)
    assert file.hints(5) == [None]


def test_the_first_write_after_a_reflink_has_no_hint(rig):
    for file in logged_file(rig, "xfs"):
        run("cp", "--reflink=always", file.path, file.path.with_name("clone"))
        file.write(5 * PAGE, 10)
        assert file.hints(5) == [None]
        file.write(5 * PAGE, 10)
        assert file.hints(5) == [bits(0, 10)]


@pytest.mark.slow
def test_no_hint_misses_a_changed_byte_under_random_operations(file):
    pages, chance = 12, random.Random(1)
    os.ftruncate(file.fd, pages * PAGE)

    def fallocate(mode):
        return lambda offset, length: run(
            "fallocate", mode, f"-o{offset}", f"-l{length}", file.path
        )

    def truncate(offset, _):
        os.ftruncate(file.fd, offset)
        os.ftruncate(file.fd, pages * PAGE)

    def overwrite(offset, _):
        file.write(offset // PAGE * PAGE, PAGE)

    operations = [file.write] * 24 + [overwrite] * 3 + [fallocate("-p"), fallocate("-z"), truncate]
    stored, hinted = {}, 0

    def check_what_was_written_back():
        nonlocal hinted
        for at in filter(None, map(file.device_offset, range(pages))):
            old, new = stored.get(at), file.stored(at)
            stored[at] = new
            if (hint := file.take(at)) and old:
                hinted += 1
                assert not [i for i in range(PAGE) if old[i] != new[i] and not hint >> i // 8 & 1]

    for _ in range(150):
        for _ in range(6):
            length = chance.choice([1, 100, 700, 5000])
            chance.choice(operations)(chance.randrange(pages * PAGE - length), length)
            check_what_was_written_back()  # punching a hole writes pages back too
        os.fsync(file.fd)
        check_what_was_written_back()
    assert hinted > 200
