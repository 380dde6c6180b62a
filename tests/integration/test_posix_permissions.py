"""The mount serves every user, with exactly the rights that the lower file system gives."""

import fcntl
import itertools
import os
import shutil
import stat
import struct
from pathlib import Path

import pytest

from tests.lab import run, system
from tests.lab.files import opened, store
from tests.lab.stack import BOTH_MODES, Setup, Stack, stack_fixture
from tests.lab.system import PAGE, User, outcome

stack = stack_fixture()

STAFF = 5000
alice = User(5001, groups=[*range(4000, 4100), STAFF])
bob = User(5002)
CONTENT = b"." * 3 * PAGE


def mode(path: Path) -> int:
    return stat.S_IMODE(path.stat().st_mode)


def scribble(path: Path) -> int:
    with opened(path, os.O_WRONLY) as descriptor:
        return os.pwrite(descriptor, b"new", 100)


def create(path: Path, permissions: int = 0o666, umask: int = 0) -> None:
    os.umask(umask)
    os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, permissions))


def command(user: User, *words) -> str:
    return run(*words, user=user.uid, group=user.uid, extra_groups=user.groups).stdout


def test_supplementary_groups_give_access(stack):
    directory = stack.directory()
    file = store(directory / "file", CONTENT, 0o660)
    for path in (directory, file):
        os.chown(path, 0, STAFF)
    directory.chmod(0o775)

    with stack.absorbing():
        assert alice(scribble, file) == 3
    assert bob(scribble, file) == "EACCES"
    assert bob(file.read_bytes) == "EACCES"
    for user, expected in ((bob, "EACCES"), (alice, None)):
        assert user(create, directory / "new") == expected
        assert user(os.mkdir, directory / "directory") == expected
        assert user(os.symlink, "file", directory / "symlink") == expected
        assert user(os.mkfifo, directory / "fifo") == expected
        assert user(os.setxattr, file, "user.note", b"x") == expected
        assert user(os.truncate, file, 5) == expected
        assert user(os.utime, file) == expected
        assert user(os.rename, file, directory / "renamed") == expected
    assert alice(os.link, directory / "renamed", directory / "link") is None
    for name in ("new", "directory", "symlink", "fifo"):
        status = (directory / name).lstat()
        assert (status.st_uid, status.st_gid) == (alice.uid, alice.uid)


def test_an_owner_may_choose_only_among_her_groups(stack):
    file = stack.directory() / "file"
    alice(create, file)
    assert alice(os.chown, file, -1, STAFF) is None
    assert alice(os.chown, file, -1, bob.uid) == "EPERM"
    assert alice(os.chown, file, bob.uid, -1) == "EPERM"
    assert bob(os.chmod, file, 0o777) == "EPERM"
    assert file.stat().st_gid == STAFF


@pytest.mark.parametrize(("user", "kept"), [(alice, stat.S_ISGID), (bob, 0)], ids=["in", "out"])
def test_only_members_of_the_group_get_a_setgid_file(stack, user, kept):
    directory = stack.directory()
    os.chown(directory, 0, STAFF)
    directory.chmod(0o2777)
    file, inner = directory / "file", directory / "inner"

    assert user(create, file, 0o2755) is None
    assert (file.stat().st_gid, mode(file)) == (STAFF, 0o755 | kept)
    assert user(os.chmod, file, 0o2750) is None
    assert mode(file) == 0o750 | kept
    file.chmod(0o2755)
    command(user, "setfacl", "-m", "u:5003:r", file)
    assert mode(file) == 0o755 | kept
    assert user(os.mkdir, inner) is None
    assert (inner.stat().st_gid, mode(inner) & stat.S_ISGID) == (STAFF, stat.S_ISGID)


def create_each_kind(directory: Path, umask: int) -> list[int]:
    create(directory / "file", 0o666, umask)
    os.mkdir(directory / "directory", 0o777)
    os.mkfifo(directory / "fifo", 0o666)
    with opened(directory, os.O_TMPFILE | os.O_RDWR) as unnamed:
        paths = (directory / "file", directory / "directory", directory / "fifo", unnamed)
        return [stat.S_IMODE(os.stat(path).st_mode) for path in paths]


def test_the_umask_applies_unless_there_is_a_default_acl(stack):
    assert bob(create_each_kind, stack.directory(), 0o027) == [0o640, 0o750, 0o640, 0o640]
    assert bob(create_each_kind, stack.directory(), 0) == [0o666, 0o777, 0o666, 0o666]

    directory = stack.directory()
    run("setfacl", "-d", "-m", f"u::rwx,u:{alice.uid}:rwx,g::rx,o::-", directory)
    assert bob(create_each_kind, directory, 0o077) == [0o660, 0o770, 0o660, 0o660]
    assert alice(scribble, directory / "file") == 3
    assert f"default:user:{alice.uid}:rwx" in run("getfacl", "-n", directory / "directory").stdout


def test_an_acl_grants_denies_and_follows_chmod(stack):
    file = store(stack.directory() / "file", CONTENT, 0o604)
    run("setfacl", "-m", f"g:{STAFF}:rw,u:{bob.uid}:-", file)
    assert mode(file) == 0o664
    assert alice(scribble, file) == 3
    assert bob(file.read_bytes) == "EACCES"

    file.chmod(0o644)
    assert alice(scribble, file) == "EACCES"
    assert "mask::r--" in run("getfacl", "-n", file).stdout
    run("setfacl", "-b", file)
    assert bob(file.read_bytes)[100:103] == b"new"


def test_a_descriptor_keeps_its_rights_when_the_mode_changes(stack):
    file = stack.directory() / "file"

    def use_a_file_without_permissions():
        with opened(file, os.O_CREAT | os.O_RDWR, 0) as descriptor:
            os.write(descriptor, CONTENT)
            os.fsync(descriptor)
            os.pwrite(descriptor, b"new", 100)
            os.ftruncate(descriptor, 103)
            os.fsync(descriptor)
            return os.pread(descriptor, PAGE, 99), outcome(os.open, file, os.O_RDONLY)

    assert bob(use_a_file_without_permissions) == (b".new", "EACCES")


def test_one_users_open_lends_nothing_to_another(stack):
    file = store(stack.directory() / "file", CONTENT, 0o644)
    with opened(file) as descriptor:
        os.pwrite(descriptor, b"root", 0)
        assert bob(scribble, file) == "EACCES"
        assert bob(os.truncate, file, 0) == "EACCES"
        assert bob(os.open, file, os.O_RDONLY | os.O_TRUNC) == "EACCES"
        assert bob(file.read_bytes) == b"root" + CONTENT[4:]
        file.parent.chmod(0o700)
        assert bob(file.read_bytes) == "EACCES"


def test_a_capability_counts_without_being_root(stack):
    directory = stack.directory()
    directory.chmod(0o700)
    identity = (f"--reuid={bob.uid}", f"--regid={bob.uid}", "--clear-groups")
    capability = ("--inh-caps=+dac_override", "--ambient-caps=+dac_override")
    run("setpriv", *identity, *capability, "touch", directory / "file")
    assert (directory / "file").stat().st_uid == bob.uid


def test_trusted_attributes_are_hidden_from_users(stack):
    file = store(stack.directory() / "file", CONTENT)
    os.setxattr(file, "trusted.secret", b"x")
    os.setxattr(file, "user.open", b"x")
    assert sorted(os.listxattr(file)) == ["trusted.secret", "user.open"]
    assert bob(os.listxattr, file) == ["user.open"]
    assert bob(os.getxattr, file, "trusted.secret") == "ENODATA"
    assert bob(os.setxattr, file, "trusted.secret", b"y") == "EPERM"


def test_setuid_programs_and_devices_work(stack):
    directory = stack.directory()
    program = Path(shutil.copy("/usr/bin/id", directory))
    os.chown(program, alice.uid, 0)
    program.chmod(0o4711)
    assert command(bob, program, "-u") == f"{alice.uid}\n"

    zero = os.stat("/dev/zero").st_rdev
    assert bob(os.mknod, directory / "zero", stat.S_IFCHR | 0o600, zero) == "EPERM"
    os.mknod(directory / "zero", stat.S_IFCHR | 0o600, zero)
    with opened(directory / "zero", os.O_RDONLY) as descriptor:
        assert os.read(descriptor, 3) == bytes(3)


def test_a_directory_source_passes_on_its_restrictions(rig):
    restrictions = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC
    with rig.mount(rig.disk(None, "nosuid", "nodev", "noexec")) as mount:
        assert os.statvfs(mount.path).f_flag & restrictions == restrictions


def test_immutable_and_append_only_files_stay_so(stack):
    directory = stack.directory()
    fixed, log = (store(directory / name, CONTENT) for name in ("fixed", "log"))
    with stack.absorbing():
        scribble(fixed)
    run("chattr", "+i", fixed)
    run("chattr", "+a", log)

    for file in (fixed, log):
        assert outcome(scribble, file) == "EPERM"
        assert outcome(os.truncate, file, 0) == "EPERM"
        assert outcome(os.unlink, file) == "EPERM"
        assert bob(lambda file=file: run("chattr", "-ia", file, check=False).returncode) != 0
    with opened(log, os.O_WRONLY | os.O_APPEND) as descriptor:
        os.write(descriptor, b"more")
        os.fsync(descriptor)
        assert outcome(os.ftruncate, descriptor, 0) == "EPERM"
    stack.flush()
    assert log.read_bytes() == CONTENT + b"more"
    assert fixed.read_bytes()[100:103] == b"new"


@pytest.mark.parametrize("flag", ["a", "i"])
def test_a_writer_from_before_chattr_lends_nobody_its_rights(stack, flag):
    file = store(stack.directory() / "file", CONTENT)
    source = store(file.with_name("source"), b"new")

    def copy_over_the_start():
        with opened(source) as new, opened(file, os.O_WRONLY | os.O_APPEND) as old:
            fcntl.fcntl(old, fcntl.F_SETFL, 0)
            os.copy_file_range(new, old, 3, 0, 0)

    with opened(file):
        run("chattr", f"+{flag}", file)
        assert bob(copy_over_the_start) == "EPERM"
        assert bob(os.truncate, file, 0) == "EPERM"
    assert file.read_bytes() == CONTENT


def through_descriptor(change, flags=os.O_RDWR):
    def call(path):
        with opened(path, flags) as descriptor:
            change(descriptor)

    return call


CHANGES = {
    "nothing": through_descriptor(os.fsync),
    "write": scribble,
    "direct": through_descriptor(
        lambda file: system.write_aligned(file, bytes(PAGE), 0), os.O_RDWR | os.O_DIRECT
    ),
    "truncate": lambda path: os.truncate(path, 10),
    "ftruncate": through_descriptor(lambda file: os.ftruncate(file, 10)),
    "O_TRUNC": through_descriptor(os.fstat, os.O_WRONLY | os.O_TRUNC),
    "punch": through_descriptor(lambda file: system.fallocate(file, system.PUNCH_HOLE, 0, 10)),
    "copy": through_descriptor(lambda file: os.copy_file_range(file, file, 10, 0, PAGE)),
    "chown": lambda path: os.chown(path, -1, -1),
}
# Version 2 of the attribute, giving CAP_NET_BIND_SERVICE.
FILE_CAPABILITY = struct.pack("<5I", 0x02000001, 1 << 10, 0, 0, 0)


def privileges_left(stack: Stack) -> dict[str, tuple]:
    """What each change, by each user, leaves of each kind of privileged file: at once and later."""

    def privileges(file):
        return oct(mode(file)), "security.capability" in os.listxattr(file)

    def change_each(files):
        return {file: (outcome(CHANGES[change], file), privileges(file)) for file, change in files}

    directory, results = stack.directory(), {}
    for user in (User(0), alice, bob):
        files = []
        for change, bits in itertools.product(CHANGES, (0o6777, 0o2767, 0o777)):
            file = directory / f"{change} by {user.uid} of {bits:o}"
            file.write_bytes(CONTENT)
            os.chown(file, alice.uid, STAFF)
            file.chmod(bits)
            if bits == 0o777:
                os.setxattr(file, "security.capability", FILE_CAPABILITY)
            files.append((file, change))
        results |= user(change_each, files)
    with stack.without_bass() as root:
        stored = root / directory.name
        return {
            file.name: (*seen, privileges(stored / file.name)) for file, seen in results.items()
        }


@pytest.mark.slow
@pytest.mark.parametrize("setup", BOTH_MODES, ids=str)
def test_changes_clear_setuid_setgid_and_capabilities_as_below(rig, setup):
    with Stack(rig, Setup(setup.fs, "plain")) as plain:
        expected = privileges_left(plain)
    assert expected[f"write by {bob.uid} of 6777"][1] == ("0o777", False)
    assert expected["write by 0 of 6777"][1] == ("0o6777", False)
    with Stack(rig, setup) as mount:
        found = privileges_left(mount)
    wrong = [
        f"{case}: {found[case]}, not {expected[case]}"
        for case in found
        if found[case] != expected[case]
    ]
    assert not wrong, "\n".join(wrong)


def test_a_drain_keeps_a_setuid_bit_that_was_set_after_the_write(stack):
    file = store(stack.directory() / "file", CONTENT)
    with opened(file) as descriptor:
        with stack.absorbing():
            bob(os.pwrite, descriptor, b"new", 100)
            bob(os.pwrite, descriptor, b"tail", len(CONTENT))
        file.chmod(0o6755)
        os.setxattr(file, "security.capability", FILE_CAPABILITY)
        os.fsync(descriptor)
    with stack.after_crash() as root:
        stored = root / file.relative_to(stack.root)
        assert mode(stored) == 0o6755
        assert os.listxattr(stored) == ["security.capability"]
