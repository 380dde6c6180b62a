"""The known differences that FUSE imposes. Each is in docs/semantics.md."""

import contextlib
import fcntl
import os
import struct
import subprocess
from pathlib import Path

import pytest

from tests.lab import run, system
from tests.lab.files import opened, store
from tests.lab.stack import stack_fixture
from tests.lab.system import PAGE, outcome

stack = stack_fixture()

FICLONE = 0x40049409
FS_IOC_FIEMAP = 0xC020660B
CONTENT = b"a" * PAGE + b"b" * PAGE
STATX_ATTR_NODUMP = 0x40


def has_passthrough(stack) -> bool:
    return bool(stack.bass) and stack.bass.status()["features"]["passthrough"]["state"] == "on"


def test_calls_that_fuse_does_not_forward_are_refused_as_unsupported(stack):
    """Programs such as cp know this error, and fall back on reading and writing."""
    directory = stack.directory()
    path, other = store(directory / "file", CONTENT), store(directory / "other", b"")
    every_extent = struct.pack("QQ4I", 0, 1 << 40, 0, 0, 0, 0)
    with opened(path) as file, opened(other) as clone:
        results = [
            outcome(system.fallocate, file, system.INSERT_RANGE, 0, PAGE),
            outcome(system.fallocate, file, system.COLLAPSE_RANGE, 0, PAGE),
            outcome(fcntl.ioctl, file, FS_IOC_FIEMAP, every_extent),
        ]
        if stack.setup.fs == "xfs":
            results.append(outcome(fcntl.ioctl, clone, FICLONE, file))
    assert {result == "ENOTSUP" for result in results} == {not stack.setup.is_plain}
    assert path.read_bytes() == CONTENT


def test_a_descriptor_opened_to_append_in_passthrough_cannot_stop(stack):
    path = store(stack.directory() / "file", CONTENT)
    passes_through = stack.setup.absorb == "never" and has_passthrough(stack)
    with opened(path, os.O_WRONLY | os.O_APPEND) as descriptor:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, 0)
        os.pwrite(descriptor, b"new", 0)
    assert path.read_bytes() == (CONTENT + b"new" if passes_through else b"new" + CONTENT[3:])


@pytest.fixture
def user_namespace():
    """One whose user 1000 is our root."""
    command = ("unshare", "--map-user=1000", "--map-group=1000", "sh", "-c", "echo; read line")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        with opened(Path(f"/proc/{holder.pid}/ns/user"), os.O_RDONLY) as descriptor:
            yield descriptor


def test_the_overlay_cannot_be_idmapped_without_the_option(stack, user_namespace):
    os.chown(directory := stack.directory(), 1000, 1000)
    owner = outcome(system.owner_through_idmap, directory, user_namespace)
    assert owner == (0 if stack.setup.is_plain else "EINVAL")


def test_without_the_overlay_there_are_idmaps_handles_and_attributes(rig, volume, user_namespace):
    with rig.mount(volume, "overlay=off") as mount:
        os.chown(mount.path, 1000, 1000)
        assert system.owner_through_idmap(mount.path, user_namespace) == 0
        os.close(system.watch_with_handles(mount.path, system.FAN_MARK_FILESYSTEM))
        run("chattr", "+d", mount.path)
        assert system.statx_attributes(mount.path)[0] & STATX_ATTR_NODUMP


@pytest.mark.parametrize("scope", ["INODE", "MOUNT", "FILESYSTEM"])
def test_fanotify_reports_handles_only_for_marks_on_inodes(stack, scope):
    path = store(stack.directory() / "file", CONTENT)
    assert bool(os.statvfs(path).f_fsid) == stack.setup.is_plain
    group = outcome(system.watch_with_handles, path, getattr(system, f"FAN_MARK_{scope}"))
    if not stack.setup.is_plain and (scope != "INODE" or system.KERNEL < (6, 8)):
        assert group == "ENODEV"
        return
    with open(group, "rb", buffering=0) as events, opened(path) as descriptor:
        os.write(descriptor, b"new")
        assert events.read(PAGE)


def test_statx_does_not_claim_to_know_the_attributes_that_lsattr_shows(stack):
    path = store(stack.directory() / "file", CONTENT)
    run("chattr", "+d", path)
    assert "d" in run("lsattr", path).stdout.split()[0]
    for bits in system.statx_attributes(path):
        assert bool(bits & STATX_ATTR_NODUMP) == stack.setup.is_plain


def ever(attempt) -> bool:
    """The machine may write a page back, or drop it, at any time. It will not do so each time."""
    return any(attempt(number) for number in range(5))


def test_sync_file_range_does_not_reach_the_lower_file(stack):
    def stays_in_memory(number):
        with opened(path) as descriptor:
            os.write(descriptor, new := bytes([number]) * PAGE)
            system.write_range_back(descriptor)
            with stack.after_crash() as root:
                return not (root / path.relative_to(stack.root)).read_bytes().startswith(new)

    path = store(stack.directory() / "file", CONTENT)
    stack.flush()
    assert ever(stays_in_memory) != stack.setup.is_plain


def test_dontneed_does_not_reach_the_lower_file(stack):
    def stays_cached(_):
        with opened(path) as descriptor, stack.lower() as root:
            os.write(descriptor, CONTENT)
            os.fsync(descriptor)
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
            return int(run("fincore", "-no", "PAGES", root / path.relative_to(stack.root)).stdout)

    path = store(stack.directory() / "file", CONTENT)
    assert ever(stays_cached) != stack.setup.is_plain


def test_overlayfs_stacks_only_once_where_there_is_passthrough(module_rig, stack):
    def stack_on(lower, *options):
        top = module_rig.directory("overlayfs")
        settings = ",".join((f"lowerdir={lower}:{stack.directory()}", *options))
        if run("mount", "-t", "overlay", "-o", settings, "overlay", top, check=False).returncode:
            return None
        mounts.callback(run, "umount", top)
        return top

    path = store(stack.directory() / "file", CONTENT)
    with contextlib.ExitStack() as mounts:
        first = stack_on(
            path.parent, f"upperdir={stack.directory()}", f"workdir={stack.directory()}"
        )
        with opened(first / "file") as descriptor:
            os.write(descriptor, b"new")
        assert (first / "file").read_bytes() == b"new" + CONTENT[3:]
        assert (stack_on(first) is None) == has_passthrough(stack)
