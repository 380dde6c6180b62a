"""Stores to a mapping of an absorbing file, which wait in the kernel's cache above the overlay."""

import contextlib
import os
import resource
from concurrent.futures import wait

import pytest

from tests.lab import MIB, run, system, wait_for
from tests.lab.background import PATIENCE, background, still_waits
from tests.lab.files import opened, store
from tests.lab.host import abort_mounts_under
from tests.lab.processes import wait_for_exit
from tests.lab.stack import Setup, Stack
from tests.lab.system import PAGE, Mapping, User, outcome

ABSORBING = Setup("ext4", "stock", "always")
OVERLAY_THREADS = 1024


@pytest.fixture
def stack(rig):
    stack = Stack(rig, ABSORBING)
    stack.mount()
    return stack


@contextlib.contextmanager
def sparse_mapping(path, length):
    with opened(path, os.O_CREAT | os.O_RDWR) as descriptor:
        os.ftruncate(descriptor, length)
        with Mapping(descriptor, length) as mapping:
            yield descriptor, mapping


def store_more_than_fits(stack, then):
    """The kernel sends these pages in one request, of which only the start finds room."""
    path = stack.directory() / "file"
    usage = os.statvfs(stack.root)
    with opened(stack.root / "ballast", os.O_CREAT | os.O_RDWR) as ballast:
        system.fallocate(ballast, 0, 0, (usage.f_bavail - 8) * usage.f_frsize)

    def as_user():
        with sparse_mapping(path, 32 * PAGE) as (_, mapping):
            mapping.store(0, b"x" * mapping.length)
            return then(mapping)

    return User(5001)(as_user)


def test_msync_fails_if_only_some_of_the_pages_fit(stack):
    assert store_more_than_fits(stack, Mapping.sync) == "ENOSPC"


def test_the_operator_hears_of_lost_stores_that_nobody_synced(rig, stack):
    assert store_more_than_fits(stack, lambda _: None) is None
    wait_for(lambda: not stack.modes(), "the close")
    assert "No space left" in rig.bassctl("flush", stack.root, check=False).stderr
    assert stack.bass.stats()["drain_errors"] > 0


def cover(path):
    run("mount", "-t", "tmpfs", "cover", path)


def detach(path):
    run("umount", "--lazy", path)


@pytest.mark.parametrize("hide", [cover, detach])
def test_stores_are_not_overlooked_when_the_mount_point_leads_elsewhere(stack, hide):
    with sparse_mapping(stack.root / "file", MIB) as (descriptor, mapping):
        hide(stack.root)
        mapping.store(5 * PAGE, b"stored")
        assert os.lseek(descriptor, 0, os.SEEK_DATA) == 5 * PAGE
        mapping.store(9 * PAGE, b"stored later")
        stack.flush()
        with stack.after_crash() as root:
            assert (root / "file").read_bytes()[9 * PAGE :].startswith(b"stored later")
    if hide is cover:
        run("umount", stack.root)


def test_a_freeze_has_the_stores_before_it(rig, stack):
    with sparse_mapping(stack.root / "file", PAGE) as (_, mapping):
        mapping.store(0, b"stored")
        rig.bassctl("freeze", stack.root)
        try:
            with stack.after_crash() as root:
                assert (root / "file").read_bytes().startswith(b"stored")
        finally:
            rig.bassctl("thaw", stack.root)


@pytest.mark.parametrize("without", ["", "fuseblk"], ids=["fuseblk", "fuse"])
def test_a_freeze_has_the_stores_to_many_files(rig, without):
    """Each page is a request of its own, and together they are far more than the kernel sends."""
    lower = rig.disk()
    names, offsets = [str(number) for number in range(200)], range(0, 64 * PAGE, 2 * PAGE)
    mount = rig.mount(lower, "absorb=always", without=without)
    assert mount.feature("syncfs") == ("off" if without else "on")
    with mount, contextlib.ExitStack() as files:
        for name in names:
            _, mapping = files.enter_context(sparse_mapping(mount.path / name, offsets.stop))
            for offset in offsets:
                mapping.store(offset, b"x")
        rig.bassctl("freeze", mount.path)
        try:
            found = sum((lower / name).read_bytes().count(b"x") for name in names)
        finally:
            rig.bassctl("thaw", mount.path)
    assert found == len(names) * len(offsets)


def test_a_daemon_that_is_killed_while_it_collects_ends(rig, stack):
    """The collector waits for a store, which only the daemon could write."""
    with sparse_mapping(stack.root / "file", PAGE) as (descriptor, mapping):
        rig.bassctl("freeze", stack.root)
        mapping.store(0, b"stored")
        seek = background(outcome, os.lseek, descriptor, 0, os.SEEK_DATA)
        assert still_waits(seek)
        try:
            stack.bass.kill()
        finally:
            abort_mounts_under(stack.root)
        assert seek.result(PATIENCE) == "ECONNABORTED"


def test_a_flush_may_be_the_last_user_of_a_detached_mount(rig):
    """Its close is then the unmount, which must not wait for the end of that same flush.

    The program and the flush wait for the same page. Either may let go of the mount last.
    """
    lower = rig.disk()
    rig.defer(lambda: run("fsfreeze", "--unfreeze", lower, check=False))
    for _ in range(5):
        mount = rig.mount(lower, "absorb=always")
        with contextlib.ExitStack() as program:
            _, mapping = program.enter_context(sparse_mapping(mount.path / "file", PAGE))
            stored = os.urandom(PAGE)
            mapping.store(0, stored)
            detach(mount.path)
            run("fsfreeze", "--freeze", lower)
            flush = background(mount.flush)
            assert still_waits(flush)
            close = background(program.pop_all().close)
            run("fsfreeze", "--unfreeze", lower)
        try:
            assert all(wait_for_exit(pid, 20) for pid in mount.pids)
        finally:
            mount.kill()
        flush.result(PATIENCE)
        close.result(PATIENCE)
        assert (lower / "file").read_bytes() == stored


@pytest.mark.slow
def test_more_seekers_than_threads_do_not_hang_the_mount(rig, stack):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with contextlib.ExitStack() as files:
        paths = [stack.root / str(number) for number in range(OVERLAY_THREADS + 100)]
        descriptors = [files.enter_context(opened(path, os.O_CREAT | os.O_RDWR)) for path in paths]
        for descriptor in descriptors:
            os.ftruncate(descriptor, PAGE)
        _, mapping = files.enter_context(sparse_mapping(stack.root / "mapped", PAGE))
        # Each seek waits for this store, which cannot be written until the thaw.
        rig.bassctl("freeze", stack.root)
        mapping.store(0, b"stored")
        seeks = [background(os.lseek, each, 0, os.SEEK_HOLE) for each in descriptors]
        wait(seeks, timeout=1)
        rig.bassctl("thaw", stack.root)
        if wait(seeks, timeout=60).not_done:
            stack.bass.kill()
        assert {seek.result() for seek in seeks} <= {0, PAGE}


def test_a_forced_unmount_ends_while_programs_seek(stack):
    def seek_until_it_fails(descriptor):
        while outcome(os.lseek, descriptor, 0, os.SEEK_DATA) == 0:
            pass

    with contextlib.ExitStack() as files:
        paths = [store(stack.root / str(number), b"data") for number in range(8)]
        seekers = [
            background(seek_until_it_fails, files.enter_context(opened(path))) for path in paths
        ]
        try:
            stack.bass.umount(force=True, timeout=30)
            assert all(wait_for_exit(pid, 30) for pid in stack.bass.pids)
        finally:
            stack.bass.kill()
        assert not wait(seekers, timeout=30).not_done
