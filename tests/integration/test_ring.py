"""The ring changes speed, not meaning (safety rule 15).

No window is closed by time here, so a write stays in the ring until the step under test.
"""

import contextlib
import ctypes
import fcntl
import itertools
import mmap
import os
import resource
import signal
import socket
import stat
import struct
import sys
import threading
import time

import pytest

from tests.lab import MIB, run, tool, wait_for
from tests.lab.absorbing import KEEP, open_files
from tests.lab.breakpoint import windows_left_open
from tests.lab.contents import noise
from tests.lab.files import opened, store
from tests.lab.ring import under_ring
from tests.lab.ring_files import AT, NEW, OLD, RingFile
from tests.lab.ring_program import Program, libc, raw
from tests.lab.system import PAGE, PUNCH_HOLE, outcome

NOBODY = 65534
IN_MODIFY = 2
IO_URING_SETUP, IO_URING_ENTER = 425, 426
IO_URING_READ, IO_URING_WRITE = 22, 23
numbers = itertools.count()


@pytest.fixture(scope="module")
def lower(module_rig):
    return module_rig.disk()


@pytest.fixture(scope="module")
def mount(module_rig, lower):
    """Over its source, where the kernel keeps pages and attributes for as long as it likes."""
    below = module_rig.directory("below")
    run("mount", "--bind", "--make-private", lower, below)
    module_rig.defer(lambda: run("umount", "--lazy", below))
    mount = module_rig.mount(lower, KEEP, "absorb=always", at=lower)
    mount.below = below
    with windows_left_open(mount):
        yield mount


@pytest.fixture
def path(mount):
    """Written below the mount, so that no close of it is on its way."""
    name = f"file{next(numbers)}"
    store(mount.below / name, OLD)
    return mount.path / name


@pytest.fixture
def start(module_rig, mount):
    with contextlib.ExitStack() as programs:

        def start(**options):
            program = Program(module_rig, **options)
            programs.callback(program.end)
            return program

        yield start


@pytest.fixture
def program(start):
    return start()


@pytest.fixture
def file(program, path):
    return RingFile(program, path, OLD)


def stored(mount, path):
    run("sync", path)
    return (mount.below / path.name).read_bytes()


def ring_of(module_rig, mount, path):
    return open_files(module_rig, mount)[path.name]


def io_uring(operation, fd, data, offset):
    """One read or write. Returns the buffer."""
    parameters, buffer = (
        ctypes.create_string_buffer(120),
        ctypes.create_string_buffer(data, len(data)),
    )
    ring = raw.syscall(IO_URING_SETUP, 1, parameters)
    (tail_at,) = struct.unpack_from("I", parameters, 44)
    with mmap.mmap(ring, 4096) as queue, mmap.mmap(ring, 64, offset=0x10000000) as entries:
        address = ctypes.addressof(buffer)
        struct.pack_into("BxxxiQQI", entries, 0, operation, fd, offset, address, len(data))
        struct.pack_into("I", queue, tail_at, 1)
        raw.syscall(IO_URING_ENTER, ring, 1, 1, 1, None, None)
    os.close(ring)
    return buffer.raw


def read_raw(fd, length, offset):
    buffer = ctypes.create_string_buffer(length)
    got = raw.pread(fd, buffer, length, ctypes.c_long(offset))
    return buffer.raw[:got]


def read_mapped(fd, length, offset):
    raw.mmap.restype = ctypes.c_void_p
    address = raw.mmap(None, len(OLD), mmap.PROT_READ, mmap.MAP_SHARED, fd, 0)
    found = ctypes.string_at(address + offset, length)
    raw.munmap(ctypes.c_void_p(address), len(OLD))
    return found


def read_by_stdio(fd, length, offset):
    libc.fdopen.restype = ctypes.c_void_p
    stream, buffer = ctypes.c_void_p(libc.fdopen(fd, b"r")), ctypes.create_string_buffer(length)
    libc.fseek(stream, ctypes.c_long(offset), os.SEEK_SET)
    libc.fread(buffer, 1, length, stream)
    return buffer.raw


def read_spliced(fd, length, offset):
    out, into = os.pipe()
    os.splice(fd, into, length, offset_src=offset)
    return os.read(out, length)


def read_by_child(fd, length, offset):
    out, into = os.pipe()
    if os.fork() == 0:
        os.write(into, os.pread(fd, length, offset))
        os._exit(0)
    os.wait()
    return os.read(out, length)


def read_at_position(fd, length, offset):
    os.lseek(fd, offset, os.SEEK_SET)
    first, rest = os.read(fd, 3), bytearray(length - 3)
    os.readv(fd, [rest])
    return first + rest if os.lseek(fd, 0, os.SEEK_CUR) == offset + length else None


def read_copied(file, length, offset):
    copy = RingFile(file.program, file.path.with_suffix(".copy"), b"", os.O_RDWR | os.O_CREAT)
    assert file.program(os.copy_file_range, file.fd, copy.fd, length, offset, 0) == length
    return copy.path.read_bytes()


def in_program(function):
    return lambda file, length, offset: file.program(function, file.fd, length, offset)


READERS = {
    "pread": in_program(os.pread),
    "read": in_program(read_at_position),
    "long": in_program(lambda fd, length, at: os.pread(fd, 3 * PAGE, at)[:length]),
    "dup": in_program(lambda fd, length, at: os.pread(os.dup(fd), length, at)),
    "raw": in_program(read_raw),
    "mapping": in_program(read_mapped),
    "stdio": in_program(read_by_stdio),
    "splice": in_program(read_spliced),
    "child": in_program(read_by_child),
    "io_uring": lambda file, n, at: file.program(io_uring, IO_URING_READ, file.fd, bytes(n), at),
    "copy": read_copied,
}


@pytest.mark.parametrize("reader", READERS)
def test_rule_15_every_kind_of_read_sees_the_last_write(file, reader):
    """The second time, the kernel would still have the page of the first."""
    for data in (b"first write", b"later write"):
        file.write(bytes(len(data)), AT)
        assert file.write(data, AT) or data != b"first write"
        assert READERS[reader](file, 100, AT - 10) == file.content[AT - 10 : AT + 90]


def test_rule_15_another_open_ends_the_ring_until_it_is_closed(module_rig, mount, file):
    file.commit(NEW, AT)
    with opened(file.path, os.O_RDONLY) as other:
        assert not any(file.write(b"ordinary", 0) for _ in range(3))
        assert ring_of(module_rig, mount, file.path)["ring_reason"] == "it is open more than once"
        assert os.read(other, MIB) == file.content
    wait_for(lambda: file.write(b"by ring again", AT), "a new grant")
    assert file.path.read_bytes() == file.content


@pytest.mark.parametrize("without", ["", "cachestat"])
def test_rule_15_a_page_that_stays_cached_prevents_a_ring(module_rig, mount, start, path, without):
    program = start(wrapper=(tool("without"), without) if without else ())
    file = RingFile(program, path, OLD)
    file.commit(NEW, AT)
    program(lambda fd: setattr(sys, "kept", mmap.mmap(fd, 0)), file.fd)
    for data in (b"one", b"two", b"six"):
        assert program(lambda: sys.kept[AT : AT + 3]) == file.content[AT : AT + 3]
        assert not file.write(data, AT)
    assert "mapped" in ring_of(module_rig, mount, path)["ring_reason"]
    program(lambda: sys.kept.close())
    file.commit(NEW, 0)
    assert stored(mount, path) == file.content


def store_mapped(fd, data, offset):
    with mmap.mmap(fd, 0) as mapping:
        mapping[offset : offset + len(data)] = data


def write_by_child(fd, data, offset):
    if os.fork() == 0:
        for _ in range(3):
            os.pwrite(fd, data, offset)
        os._exit(0)
    os.wait()


WRITERS = {
    "raw": lambda fd, data, at: raw.pwrite(fd, data, len(data), ctypes.c_long(at)),
    "dup": lambda fd, data, at: os.pwrite(os.dup(fd), data, at),
    "synchronous": lambda fd, data, at: os.pwritev(fd, [data], at, os.RWF_DSYNC),
    "mapping": store_mapped,
    "child": write_by_child,
}


@pytest.mark.parametrize("writer", [*WRITERS, "io_uring"])
@pytest.mark.parametrize("length", [5, 3 * PAGE])
def test_rule_15_writes_by_any_way_keep_their_order(mount, file, writer, length):
    data, offset = noise(length, 1), AT + 2 - length // 2
    file.commit(NEW, AT)
    if writer == "io_uring":
        file.program(io_uring, IO_URING_WRITE, file.fd, data, offset)
    else:
        file.program(WRITERS[writer], file.fd, data, offset)
    file.expect(data, offset)
    for _ in range(2):
        file.write(b"last", AT + 3)
    assert file.program(read_raw, file.fd, MIB, 0) == file.content
    assert stored(mount, file.path) == file.content


def test_rule_15_a_truncation_comes_after_the_ring_and_bounds_it(mount, file):
    file.commit(NEW, AT)
    os.truncate(file.path, AT + 2)
    del file.content[AT + 2 :]
    file.commit(NEW, 0)
    assert not file.write(b"beyond the end", AT + 100)
    assert file.path.stat().st_size == len(file.content)
    assert stored(mount, file.path) == file.content


def test_rule_15_a_punch_and_a_copy_come_after_the_ring(mount, file):
    file.commit(NEW, AT)
    assert file.program(lambda fd: raw.fallocate(fd, PUNCH_HOLE, AT, 2), file.fd) == 0
    file.expect(bytes(2), AT)
    source = RingFile(file.program, store(file.path.with_suffix(".source"), b"copy"), b"copy")
    file.commit(NEW, 0)
    assert file.program(os.copy_file_range, source.fd, file.fd, 4, 0, 0) == 4
    file.expect(b"copy", 0)
    assert stored(mount, file.path) == file.content


def test_rule_15_a_hole_that_was_written_in_the_ring_is_data(file):
    os.truncate(file.path, MIB)
    file.commit(NEW, 0)
    assert file.write(NEW, MIB - PAGE)
    assert file.program(os.lseek, file.fd, len(OLD) + PAGE, os.SEEK_DATA) == MIB - PAGE


def test_rule_15_times_show_each_write_and_can_be_set(file):
    file.commit(NEW, AT)
    for _ in range(3):
        before = file.path.stat().st_mtime_ns
        file.write(NEW, AT)
        assert file.path.stat().st_mtime_ns > before
    file.commit(NEW, AT)
    os.utime(file.path, (1, 1))
    assert file.program(os.fsync, file.fd) is None
    assert file.path.stat().st_mtime == 1


def test_rule_15_inotify_hears_of_any_write_since_the_last_look(file):
    system = ctypes.CDLL(None)
    with open(system.inotify_init1(os.O_NONBLOCK), "rb", buffering=0) as events:
        system.inotify_add_watch(events.fileno(), bytes(file.path), IN_MODIFY)
        for _ in range(3):
            file.commit(NEW, AT)
            assert events.read(PAGE)
            file.path.stat()


def close_by_stdio(fd):
    libc.fdopen.restype = ctypes.c_void_p
    libc.fclose(ctypes.c_void_p(libc.fdopen(fd, b"r")))


CLOSERS = {
    "close": os.close,
    "raw": lambda fd: raw.close(fd),
    "fclose": close_by_stdio,
    "close_range": lambda fd: raw.close_range(fd, fd, 0),
}


@pytest.mark.parametrize("closer", CLOSERS)
@pytest.mark.parametrize("opener", ["itself", "threaded", "parent"])
def test_rule_15_a_reused_number_writes_to_its_new_file(mount, start, path, opener, closer):
    """A copy keeps the first file open, so the kernel sends no RELEASE."""
    if opener == "parent":
        with opened(path) as inherited:
            file = RingFile(start(pass_fds=[inherited]), path.parent, OLD, os.O_RDONLY)
        file.fd = inherited
    else:
        file = RingFile(start(), path, OLD)
    if opener == "threaded":
        file.program(lambda: threading.Thread(target=time.sleep, args=[600]).start())
    second = RingFile(file.program, store(path.with_suffix(".second"), OLD), OLD)
    file.program(os.dup, file.fd)
    file.commit(NEW, AT)

    file.program(CLOSERS[closer], file.fd)
    assert file.program(fcntl.fcntl, second.fd, fcntl.F_DUPFD, file.fd) == file.fd
    second.fd = file.fd
    second.write(b"for the second file", 0)
    assert stored(mount, path) == file.content
    assert stored(mount, second.path) == second.content


def test_rule_15_a_number_that_is_reused_for_reading_cannot_write(mount, file):
    file.commit(NEW, AT)
    file.program(lambda fd: raw.close(fd), file.fd)
    assert file.program(os.open, str(file.path), os.O_RDONLY) == file.fd
    assert file.program(os.pwrite, file.fd, b"refused", 0) == "EBADF"
    assert stored(mount, file.path) == file.content


def test_rule_15_a_descriptor_that_only_writes_cannot_read(program, path):
    file = RingFile(program, path, OLD, os.O_WRONLY)
    file.commit(NEW, AT)
    assert program(os.pread, file.fd, 3, AT) == "EBADF"
    assert program(os.read, file.fd, 3) == "EBADF"
    assert program(os.lseek, file.fd, 0, os.SEEK_CUR) == 0


def write_records(fd, writers, each):
    for writer in range(writers):
        if os.fork() == 0:
            for number in range(each):
                os.writev(fd, [b"%d:" % writer, b"%05d\n" % number])
            os._exit(0)
    return [os.wait()[1] for _ in range(writers)]


@pytest.mark.parametrize("writers", [1, 4])
def test_rule_15_writers_that_share_a_position_each_get_a_place(mount, file, writers):
    """They run on past the end of the file."""
    each, start = 2000 // writers, len(OLD) - 12_004
    before = mount.stats()["ring_writes"]
    file.program(os.lseek, file.fd, start, os.SEEK_SET)
    assert file.program(write_records, file.fd, writers, each) == [0] * writers
    assert file.program(os.lseek, file.fd, 0, os.SEEK_CUR) == start + 8 * 2000

    content = stored(mount, file.path)
    assert content[:start] == OLD[:start]
    expected = [b"%d:%05d" % (writer, n) for writer in range(writers) for n in range(each)]
    assert sorted(content[start:].split()) == expected
    assert mount.stats()["ring_writes"] - before > (1400 if writers == 1 else 0)


def append_in_child(fd):
    if os.fork() == 0:
        fcntl.fcntl(fd, fcntl.F_SETFL, os.O_APPEND)
        os._exit(0)
    os.wait()


@pytest.mark.parametrize(
    "turn_on",
    [
        lambda fd: fcntl.fcntl(fd, fcntl.F_SETFL, os.O_APPEND),
        lambda fd: fcntl.fcntl(os.dup(fd), fcntl.F_SETFL, os.O_APPEND),
        append_in_child,
    ],
    ids=["itself", "dup", "child"],
)
def test_rule_15_o_append_counts_from_when_it_is_turned_on(mount, program, path, turn_on):
    """With a thread, the open reports no closes, and so the child's exit is no help."""
    program(lambda: threading.Thread(target=time.sleep, args=[600]).start())
    file = RingFile(program, path, OLD)
    file.commit(NEW, AT)
    program(turn_on, file.fd)
    for _ in range(3):
        assert program(os.write, file.fd, b"end") == 3
    assert stored(mount, path) == file.content + 3 * b"end"


@pytest.mark.parametrize("flag", [os.O_DSYNC, os.O_APPEND])
def test_rule_15_some_flags_get_no_ring(module_rig, mount, program, path, flag):
    fd = program(os.open, str(path), os.O_RDWR | flag)
    assert [program(os.write, fd, NEW) for _ in range(3)] == [len(NEW)] * 3
    ring = ring_of(module_rig, mount, path)
    assert (ring["ring"], ring["ring_writes"]) == (False, 0)
    assert "O_APPEND, O_SYNC, O_DSYNC" in ring["ring_reason"]


@pytest.mark.parametrize("setter", ["setrlimit", "prlimit"])
def test_rule_15_the_limit_on_file_size_holds_at_once(mount, file, setter):
    file.commit(NEW, 0)
    limit = (resource.RLIMIT_FSIZE, (AT, resource.RLIM_INFINITY))
    file.program(getattr(resource, setter), *((0,) if setter == "prlimit" else ()), *limit)
    assert file.program(os.pwrite, file.fd, NEW, AT) == "EFBIG"
    file.commit(NEW, 0)
    file.program(os.lseek, file.fd, AT - 2, os.SEEK_SET)
    assert file.program(os.write, file.fd, NEW) == 2
    assert file.program(os.lseek, file.fd, 0, os.SEEK_CUR) == AT
    file.expect(NEW[:2], AT - 2)
    assert stored(mount, file.path) == file.content


def test_rule_15_a_limit_below_the_size_of_a_ring_raises_no_signal(file):
    file.program(lambda: signal.signal(signal.SIGXFSZ, signal.SIG_DFL) and None)
    file.program(resource.setrlimit, resource.RLIMIT_FSIZE, (PAGE, PAGE))
    assert not any(file.write(NEW, 0) for _ in range(3))


def test_rule_15_set_id_bits_are_cleared_by_the_next_write(module_rig, mount, start, path):
    file = RingFile(start(user=NOBODY, group=NOBODY, extra_groups=[]), path, OLD)
    file.commit(NEW, AT)
    path.chmod(0o4777)
    file.write(NEW, AT)
    assert not path.stat().st_mode & stat.S_ISUID


def test_rule_15_a_file_with_a_set_id_bit_gets_no_ring(module_rig, mount, file):
    """Root's writes leave the bit, and root may then become another user."""
    file.path.chmod(0o4777)
    assert not any(file.write(NEW, AT) for _ in range(3))
    assert ring_of(module_rig, mount, file.path)["ring_reason"] == "it has a set-ID bit"


def test_rule_15_locks_and_descriptor_numbers_stay(file):
    descriptors = file.program(os.listdir, "/proc/self/fd")
    file.program(fcntl.lockf, file.fd, fcntl.LOCK_EX)
    file.commit(NEW, AT)
    assert file.program(os.listdir, "/proc/self/fd") == descriptors
    with opened(file.path) as other:
        assert outcome(fcntl.lockf, other, fcntl.LOCK_EX | fcntl.LOCK_NB) == "EAGAIN"


def test_rule_15_bad_arguments_get_the_kernels_errors(file):
    file.commit(NEW, AT)

    def call(name, *arguments):
        ctypes.set_errno(0)
        return getattr(libc, name)(*arguments), os.strerror(ctypes.get_errno())

    assert file.program(call, "pwrite", file.fd, NEW, 3, 0) == (3, "Success")
    assert file.program(call, "pwrite", file.fd, None, 3, 0) == (-1, "Bad address")
    assert file.program(call, "pread", file.fd, None, 3, 0) == (-1, "Bad address")
    assert file.program(call, "writev", file.fd, None, 1) == (-1, "Bad address")
    assert file.program(os.pwrite, file.fd, NEW, -1) == "EINVAL"
    assert file.program(os.pwrite, file.fd, NEW, 2**63 - 2) == "EINVAL"
    assert file.program(os.pwrite, file.fd, b"", 0) == 0


@pytest.mark.parametrize("fate", ["killed", "stopped", "replaced"])
def test_rule_15_a_program_takes_no_write_with_it(mount, file, fate):
    file.commit(NEW, AT)
    if fate == "replaced":
        file.program(os.set_inheritable, file.fd, True)
        file.program.start(lambda: os.execlp("sleep", "sleep", "600"))
        wait_for(lambda: not file.program.ring_addresses(), "the exec")
    else:
        os.kill(file.program.pid, signal.SIGKILL if fate == "killed" else signal.SIGSTOP)
    assert stored(mount, file.path) == file.content


def test_rule_15_a_write_that_is_overtaken_by_a_revocation_is_made_again(mount, file):
    """Copying from a mapping of the same file reads it, in the middle of the write."""
    file.commit(NEW, AT)

    def write_from_own_mapping(fd):
        raw.mmap.restype = ctypes.c_void_p
        address = raw.mmap(None, PAGE, mmap.PROT_READ, mmap.MAP_SHARED, fd, 0)
        return libc.pwrite(fd, ctypes.c_void_p(address), 100, ctypes.c_long(2 * PAGE))

    assert file.program(write_from_own_mapping, file.fd) == 100
    file.expect(OLD[:100], 2 * PAGE)
    assert stored(mount, file.path) == file.content


@pytest.mark.parametrize(
    "sync", ["fsync", "second fsync", "raw fsync", "syncfs", "flush", "rename"]
)
def test_rule_15_syncs_cover_the_ring(mount, file, sync):
    if sync == "second fsync":
        file.program(os.fsync, file.fd)
    if sync == "syncfs" and mount.feature("syncfs") != "on":
        pytest.skip("this kernel does not forward syncfs")
    file.commit(NEW, AT)
    if sync == "flush":
        mount.flush()
    elif sync == "syncfs":
        run("sync", "--file-system", mount.path)
    elif sync == "rename":
        file.path = file.path.rename(store(file.path.with_suffix(".replaced"), b"old"))
    elif sync == "raw fsync":
        assert file.program(lambda fd: raw.fsync(fd), file.fd) == 0
    else:
        assert file.program(os.fsync, file.fd) is None
    assert (mount.below / file.path.name).read_bytes() == file.content


def test_rule_15_a_sync_by_call_covers_stores_to_a_mapping(mount, file):
    file.program(lambda fd: setattr(sys, "kept", mmap.mmap(fd, 0)), file.fd)
    for data in (b"one", b"two", b"six"):
        file.program(lambda data: sys.kept.__setitem__(slice(0, 3), data), data)
        assert file.program(os.fdatasync, file.fd) is None
        assert (mount.below / file.path.name).read_bytes()[:3] == data


def records(count):
    return struct.pack(f"{count}Q", *range(count))


@pytest.mark.parametrize(
    ("case", "count", "by_ring"),
    [
        ("signals", 400, 400),
        ("threads", 32768, 16000),
        ("cancellation", 2, 1),
        ("vfork", 3, 2),
        ("no-calls", 100, 101),
        ("sandbox", 100, 0),
    ],
)
def test_rule_15_in_c(module_rig, mount, path, case, count, by_ring):
    before = mount.stats()["ring_writes"]
    run(*under_ring(module_rig, eager=True), tool("ring_cases"), case, path)
    assert stored(mount, path) == records(count) + OLD[8 * count :]
    assert mount.stats()["ring_writes"] - before >= by_ring


@pytest.mark.parametrize("by", ["signal", "thread"])
def test_rule_15_a_write_beside_a_dup2_goes_wholly_to_one_file(module_rig, mount, path, by):
    """The program checks the records in both."""
    before = mount.stats()["ring_writes"]
    run(*under_ring(module_rig, eager=True), tool("ring_cases"), f"{by}-rotation", path)
    assert len(stored(mount, path)) == len(OLD)
    assert (mount.stats()["ring_writes"] > before) == (by == "signal")


def test_a_container_needs_only_the_descriptor(mount, start, path):
    """The program is no root, cannot see the mount, and gets the file over a socket."""
    ours, theirs = socket.socketpair()
    container = (
        *("unshare", "--mount", "--pid", "--net", "--ipc", "--kill-child", "--mount-proc"),
        *("sh", "-c", 'umount --lazy "$0" && exec "$@"', mount.path),
        *("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"),
    )
    with ours, theirs, opened(path) as descriptor:
        program, channel = (
            start(eager=False, wrapper=container, pass_fds=[theirs.fileno()]),
            theirs.fileno(),
        )
        socket.send_fds(ours, [b"."], [descriptor])
    fd = program(lambda: socket.recv_fds(socket.socket(fileno=channel), 1, 1)[1][0])
    before = mount.stats()["ring_writes"]
    program(lambda: [os.pwrite(fd, struct.pack("Q", n), 8 * n) for n in range(1000)])
    assert stored(mount, path) == records(1000) + OLD[8000:]
    assert mount.stats()["ring_writes"] - before > 950
