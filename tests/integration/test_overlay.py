"""Which mode serves a file, and the overlay as a mount among others."""

import os
import re
import signal
from pathlib import Path

import pytest

from tests.lab import BUILD, run, wait_for
from tests.lab.absorbing import KEEP, checked_file, open_files, wait_until_settled
from tests.lab.background import background
from tests.lab.contents import noise
from tests.lab.files import opened
from tests.lab.processes import wait_for_exit
from tests.lab.system import PAGE, libc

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
