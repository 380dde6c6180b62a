"""Which mode serves a file, and the overlay as a mount among others."""

import ctypes
import errno
import os
import re
import signal
import struct
from pathlib import Path

import pytest

from tests.lab import BUILD, run, wait_for
from tests.lab.absorbing import KEEP, checked_file, open_files, wait_until_settled
from tests.lab.background import background
from tests.lab.contents import noise
from tests.lab.files import opened
from tests.lab.processes import wait_for_exit
from tests.lab.system import PAGE, libc

AT_EMPTY_PATH = 0x1000
OLD = noise(64 * PAGE + 100)


def cold_disk(rig, *names):
    image = rig.image()
    image.write_files(dict.fromkeys(names, OLD))
    return rig.disk(image)


def mode_of(rig, mount, name, flags):
    with opened(mount.path / name, flags):
        file = open_files(rig, mount)[name]
    wait_until_settled(rig, mount)
    return file["mode"], file["reason"]


def test_only_cold_files_that_are_opened_for_writing_absorb(rig):
    lower = cold_disk(rig, "cold", "warm")
    with rig.mount(lower) as mount:
        for name, flags, mode, reason in [
            ("cold", os.O_WRONLY, "absorbing", "cold"),
            ("cold", os.O_WRONLY | os.O_APPEND, "absorbing", "cold"),
            ("cold", os.O_RDONLY, "passthrough", "read-only"),
            ("cold", os.O_RDWR | os.O_DIRECT, "passthrough", "O_DIRECT"),
            ("new", os.O_RDWR | os.O_CREAT, "passthrough", "new"),
            ("new", os.O_RDWR, "passthrough", "empty"),
        ]:
            found = mode_of(rig, mount, name, flags)
            assert found[0] == mode and reason in found[1], (name, flags, found)

        def is_taken_as_cached():
            """Repeated, since the machine may drop the pages at any time."""
            (mount.path / "warm").read_bytes()
            wait_until_settled(rig, mount)
            return mode_of(rig, mount, "warm", os.O_RDWR) == ("passthrough", "wholly cached")

        wait_for(is_taken_as_cached, "passthrough for a cached file")


def test_globs_name_files_by_their_name_or_path(rig):
    names = ["a/b/x.wsp", "mail/in/box", "db/table", "x.wsp.old", "old/mail/box"]
    lower, at = cold_disk(rig, *names), rig.directory()
    with rig.mount(lower, f"absorb=*.wsp:mail/*:{at}/db/*", at=at) as mount:
        modes = [mode_of(rig, mount, name, os.O_RDONLY)[0] for name in names]
        assert modes == 3 * ["absorbing"] + 2 * ["passthrough"]
        (at / "old/mail").rename(at / "mail/moved")
        assert mode_of(rig, mount, "mail/moved/box", os.O_RDONLY)[0] == "absorbing"


def test_passthrough_needs_no_daemon_and_holds_nothing(rig):
    with rig.mount(rig.disk()) as mount, opened(mount.path / "new", os.O_RDWR | os.O_CREAT) as file:
        if mount.feature("passthrough") != "on":
            pytest.skip("this kernel has no FUSE passthrough")
        os.write(file, b"first")
        os.kill(mount.pids[0], signal.SIGSTOP)
        try:
            work = background(lambda: (os.write(file, b" second"), os.pread(file, 100, 0)))
            assert work.result(timeout=30) == (7, b"first second")
        finally:
            os.kill(mount.pids[0], signal.SIGCONT)


def test_without_passthrough_the_overlay_forwards(rig):
    lower = cold_disk(rig, "file")
    with rig.mount(lower, KEEP, without="passthrough,cachestat") as mount:
        assert mount.feature("passthrough") != "on"
        (mount.path / "new").write_bytes(OLD)
        assert (mount.path / "new").read_bytes() == (lower / "new").read_bytes() == OLD
        assert mount.stats()["absorbed_writes"] == 0

        # Here a reader does not keep a writer from absorbing.
        path = mount.path / "file"
        with opened(path, os.O_RDONLY) as reader, checked_file(path, OLD) as file:
            file.scatter(range(10))
            assert open_files(rig, mount)["file"]["held_bytes"] == 1000
            assert os.read(reader, len(OLD)) == file.content


def forwarded(rig, mount):
    """The names of the forwarded files, on which the JSON, the gauge and the table must agree."""
    names = {name for name, file in open_files(rig, mount).items() if file["forwarded"]}
    table = rig.bassctl("stats", mount.path, "--files").stdout
    assert set(re.findall(r"^forwarded .* (\w+) \(", table, re.MULTILINE)) == names
    assert mount.stats()["forwarded_files"] == len(names)
    return names


def test_a_file_is_shown_as_forwarded_until_it_absorbs(rig):
    lower = cold_disk(rig, "file")
    with rig.mount(lower, without="passthrough") as mount, opened(mount.path / "file", os.O_RDONLY):
        assert forwarded(rig, mount) == {"file"}
        assert mount.stats()["passthrough_files"] == 1
        with opened(mount.path / "file", os.O_WRONLY):
            assert forwarded(rig, mount) == set()


def test_append_only_files_and_direct_writers_are_shown_as_forwarded(rig):
    lower = cold_disk(rig, "log", "table")
    run("chattr", "+a", lower / "log")
    with rig.mount(lower) as mount, opened(mount.path / "table", os.O_RDONLY):
        if mount.feature("passthrough") != "on":
            pytest.skip("this kernel has no FUSE passthrough")
        assert forwarded(rig, mount) == set()
        with (
            opened(mount.path / "log", os.O_WRONLY | os.O_APPEND),
            opened(mount.path / "table", os.O_WRONLY | os.O_DIRECT),
        ):
            assert forwarded(rig, mount) == {"log", "table"}
        wait_for(lambda: mount.stats()["forwarded_files"] == 0, "the closes")


def test_the_debug_log_follows_a_write_from_its_open_to_its_sync(rig):
    with (
        rig.mount(cold_disk(rig, "file"), "log-level=debug") as mount,
        opened(mount.path / "file", os.O_WRONLY) as file,
    ):
        os.pwrite(file, b"secret", 100)
        os.fsync(file)
        inode = os.fstat(file).st_ino
        log = Path(rig.env["BASS_LOG_FILE"]).read_text()
    steps = [
        rf"open 1 of node (?P<node>\d+), inode {inode}, .{{1,30}} is absorbing \(cold when opened",
        r"request \d+ is WRITE of node (?P=node) by thread \d+, 6 bytes at 100",
        r"request (?P<sync>\d+) is FSYNC of node (?P=node) ",
        rf"inode {inode} is synced",
        r"request (?P=sync) is answered: ok",
    ]
    assert re.search(".*".join(steps), log, re.DOTALL) and "secret" not in log


def test_a_file_handle_of_an_earlier_mount_finds_no_other_file(rig):
    """Each mount gives out the same node IDs, in the order in which files are looked up."""
    lower, handle = cold_disk(rig, "first", "second"), ctypes.create_string_buffer(8 + 128)
    struct.pack_into("I", handle, 0, 128)

    def open_by_handle(mount):
        with opened(mount.path, os.O_RDONLY) as root:
            found = libc.open_by_handle_at(root, handle, os.O_RDONLY)
        return ctypes.get_errno() if found < 0 else os.close(found)

    with rig.mount(lower) as mount, opened(mount.path / "first", os.O_RDONLY) as file:
        mount_id = ctypes.byref(ctypes.c_int())
        assert libc.name_to_handle_at(file, b"", handle, mount_id, AT_EMPTY_PATH) == 0
        assert open_by_handle(mount) is None
    with rig.mount(lower) as mount, opened(mount.path / "second", os.O_RDONLY):
        assert open_by_handle(mount) == errno.ESTALE


def test_the_kernels_cache_is_not_kept_across_passthrough_writes(rig):
    lower = cold_disk(rig, "file")
    with rig.mount(lower, "absorb=always", at=lower) as mount:
        path = mount.path / "file"
        assert path.read_bytes() == OLD
        wait_until_settled(rig, mount)
        with opened(path, os.O_RDONLY | os.O_DIRECT), checked_file(path, OLD) as file:
            file.scatter(range(10))
        wait_until_settled(rig, mount)
        assert path.read_bytes() == file.content


def test_syncfs_drains(rig):
    with (
        rig.mount(cold_disk(rig, "file"), KEEP) as mount,
        checked_file(mount.path / "file", OLD) as file,
    ):
        file.scatter(range(10))
        assert libc.syncfs(file.descriptor) == 0
        assert mount.stats()["held_bytes"] == (0 if mount.feature("syncfs") == "on" else 1000)


def test_mounts_below_the_source_are_not_entered(rig):
    lower = cold_disk(rig, "inside/covered", "other/covered")
    run("mount", "-t", "tmpfs", "other", lower / "other")
    with rig.mount(lower, at=lower / "inside") as mount:
        for name in ("inside", "other"):
            listing = background(os.listdir, mount.path / name)
            assert listing.result(timeout=30) == ["covered"]


def activity(pid):
    """For each of the overlay's threads, how long and how often it has run."""
    tasks = Path(f"/proc/{pid}/task").iterdir()
    ours = [task for task in tasks if (task / "comm").read_text().startswith("bass-")]
    assert ours
    return [
        (
            (task / "stat").read_text().split()[13:15],
            re.findall(r"ctxt_switches:\s*(\d+)", (task / "status").read_text()),
        )
        for task in ours
    ]


def test_an_idle_overlay_wakes_no_thread(rig):
    with rig.mount(cold_disk(rig, "file")) as mount, checked_file(mount.path / "file", OLD) as file:
        file.scatter(range(10))
        os.fsync(file.descriptor)

        def sleeps_for_half_a_second():
            before = activity(mount.pids[0])
            wait_for_exit(mount.pids[0], 0.5)
            return activity(mount.pids[0]) == before

        wait_for(sleeps_for_half_a_second, "the daemon to fall asleep", timeout=20)


def test_a_killed_daemon_that_is_alone_in_its_mount_namespace_ends(rig):
    """Its own exit unmounts the overlay, which must not wait for an answer from it."""
    config, at = rig.directory() / "alone.conf", rig.directory()
    config.write_text(f"[volume]\nsource={rig.disk()}\nmountpoint={at}\n")
    daemon = rig.spawn("unshare", "--mount", BUILD / "bassd", "--config", config)
    inside = Path(f"/proc/{daemon.pid}/root{at}")
    daemon.wait_until((inside / "lost+found").exists, "the mount")
    os.kill(daemon.pid, signal.SIGKILL)
    assert daemon.wait() == -signal.SIGKILL


@pytest.mark.parametrize("opened_before", [False, True], ids=["passthrough", "absorbing"])
def test_a_direct_copy_may_end_with_a_partial_block(rig, opened_before):
    """For the last block, dd turns O_DIRECT off with F_SETFL."""
    lower = cold_disk(rig, "from", "to")
    with rig.mount(lower) as mount, opened(mount.path / ("to" if opened_before else "from")):
        run("dd", f"if={lower}/from", f"of={mount.path}/to", "oflag=direct", "bs=64k")
        assert (mount.path / "to").read_bytes() == OLD
