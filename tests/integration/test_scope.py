"""overlay=DIR[:DIR...]: the file system itself at the mount point, and the overlay on a part."""

import contextlib
import fcntl
import json
import mmap
import os
import resource
import signal
from pathlib import Path

import pytest

from tests.integration.test_mount_tools import mount8  # noqa: F401
from tests.lab import MIB, run, wait_for
from tests.lab.absorbing import KEEP, checked_file, open_files, routes, wait_until_settled
from tests.lab.background import PATIENCE, background, still_waits
from tests.lab.cold_file import CHANGE, CHANGE_AT, CHANGED, COLD, held_change
from tests.lab.commands import assert_released, refusal, refused_mount, status_of
from tests.lab.contents import small_image, snapshot
from tests.lab.files import opened
from tests.lab.host import MNT_FORCE, mounts_under
from tests.lab.image import mounted
from tests.lab.processes import wait_for_exit
from tests.lab.store import StorageHost
from tests.lab.system import PAGE, libc, outcome, read_aligned, write_aligned

SCOPE = "overlay=mail:var/my metrics"
DIRECTORIES = ("mail", "var/my metrics")
APPEND = os.O_WRONLY | os.O_APPEND
FICLONE = 0x40049409
FITHAW = 0xC0045878
# Well below the 45 s after which the kernel ends a lease by itself.
RECALL_PATIENCE = 20

on_both = pytest.mark.parametrize("fs", ["ext4", "xfs"])
on_both_kernels = pytest.mark.parametrize(
    "without", ["", "passthrough,cachestat"], ids=["new_kernel", "old_kernel"]
)


def filled_image(rig, fs="ext4"):
    image = small_image(rig, fs)
    image.write_files({f"{directory}/cold": COLD for directory in (*DIRECTORIES, "beside")})
    return image


def scoped(rig, fs="ext4", *options, without=""):
    volume = rig.volume(filled_image(rig, fs))
    return volume, rig.mount(volume, SCOPE, KEEP, *options, without=without)


def types_under(path):
    table = json.loads(run("findmnt", "--json", "--list", "-o", "TARGET,FSTYPE").stdout)
    return {
        os.path.relpath(row["target"], path): row["fstype"]
        for row in table["filesystems"]
        if Path(row["target"]).is_relative_to(path)
    }


def layout(fs):
    return {".": fs, **dict.fromkeys(DIRECTORIES, "fuseblk.bass")}


@contextlib.contextmanager
def held_in_both(mount):
    with held_change(mount.path / DIRECTORIES[0]), held_change(mount.path / DIRECTORIES[1]):
        assert mount.stats()["held_bytes"] == 2 * len(CHANGE)
        yield


def assert_changed(image):
    with image.mounted() as root:
        assert [(root / name / "cold").read_bytes() == CHANGED for name in DIRECTORIES] == [
            True
        ] * 2
    image.fsck()


def around(rig, mount):
    """The lower files, as a bind mount that is not recursive shows them."""
    return mounted(mount.path, rig.directory("around"), "bind")


@on_both
def test_only_the_directories_are_overlaid(rig, fs):
    volume, mount = scoped(rig, fs)
    assert types_under(mount.path) == layout(fs)
    status = mount.status()
    assert (status["state"], status["overlay_directories"]) == ("ok", list(DIRECTORIES))
    assert status["features"]["overlay"]["reason"] == "FUSE, only on mail, var/my metrics"
    with held_change(mount.path / "beside"), held_in_both(mount):
        assert set(open_files(rig, mount)) == {f"{name}/cold" for name in DIRECTORIES}
        mount.flush()
        assert routes(mount) == {"patch": 2 * len(CHANGE)}
        crashed = snapshot(rig, volume.image)
    assert_changed(crashed)
    assert crashed.read_file("beside/cold") == CHANGED
    for other in ("beside", DIRECTORIES[1]):
        for call in (os.rename, os.link):
            assert outcome(call, mount.path / "mail/cold", mount.path / other / "x") == "EXDEV"
    assert "give that" in refusal(rig, "flush", mount.path / "mail")
    mount.umount()
    assert_released(rig, mount.path, mount.pids)


def test_work_beside_the_directories_needs_no_overlay(rig):
    _, mount = scoped(rig)
    os.kill(mount.pids[0], signal.SIGSTOP)
    try:
        inside = background((mount.path / "mail/new").write_bytes, b"new")
        background(run, "cp", mount.path / "beside/cold", mount.path / "var").result(PATIENCE)
        assert still_waits(inside)
    finally:
        os.kill(mount.pids[0], signal.SIGCONT)
    inside.result(PATIENCE)


def test_the_directories_share_one_bound_on_memory(rig):
    image = small_image(rig)
    image.write_files({f"{name}/large": bytes(4 * MIB) for name in DIRECTORIES})
    mount = rig.mount(rig.volume(image), SCOPE, KEEP, "memory=8M")
    with (
        checked_file(mount.path / DIRECTORIES[0] / "large", bytes(4 * MIB)) as first,
        checked_file(mount.path / DIRECTORIES[1] / "large", bytes(4 * MIB)) as second,
    ):
        for start in range(0, 1024, 128):
            for file in (first, second):
                file.scatter(range(start, start + 128), 3000)
            assert mount.stats()["held_bytes"] <= 2 * MIB
        assert mount.stats()["absorbed_bytes"] == 2 * 1024 * 3000
        first.check()
        second.check()


@on_both
def test_an_empty_file_system_gets_its_directories(rig, fs):
    volume, path = rig.volume(small_image(rig, fs)), rig.directory("mount")
    assert "no directory mail" in refused_mount(rig, volume.url, SCOPE, "ro")
    typed = f"overlay= {path}/mail/ : /var//my metrics : ./mail/new"
    with rig.mount(volume, typed, at=path) as mount:
        assert types_under(path) == layout(fs)
        assert "mail has been made" in mount.result.stderr
        assert (path / "var").stat().st_mode & 0o777 == 0o755
    with rig.mount(volume, SCOPE, "ro", "nodev") as mount:
        assert "has been made" not in mount.result.stderr
        assert outcome((mount.path / "mail/new").touch) == "EROFS"
        assert os.statvfs(mount.path / "mail").f_flag & os.ST_NODEV


def test_what_is_no_directory_is_refused_and_nothing_is_made(rig):
    volume, outside = rig.volume(filled_image(rig)), rig.directory("outside")
    (outside / "sub").mkdir()
    with volume.image.mounted() as root:
        (root / "out").symlink_to(outside)
        (root / "in").symlink_to("mail")
        before = sorted(os.listdir(root))
    for value, words in {
        "mail:mial": "no directory mial",
        "beside/cold": "beside/cold is not a directory",
        "out/sub": "out is a symbolic link",
        "in": "in is a symbolic link",
    }.items():
        assert words in refused_mount(rig, volume.url, f"overlay={value}")
    assert not mounts_under(outside)
    with volume.image.mounted() as root:
        assert sorted(os.listdir(root)) == before


def test_check_names_the_directories(rig, volume):
    output = rig.bassctl("check", volume.url, "-o", "overlay=/mail/:mail/new:./on").stdout
    assert "only on mail, on\n" in output
    assert "only a mount can tell" in output


def test_a_directory_source_may_not_contain_an_overlaid_directory(rig):
    _, mount = scoped(rig)
    assert "already overlays" in refusal(rig, "mount", mount.path / "var", rig.directory())
    (mount.path / "var").rename(mount.path / "moved")
    assert "already overlays" in refusal(rig, "mount", mount.path / "moved", rig.directory())
    rig.mount(mount.path / "beside").umount()


@on_both_kernels
def test_a_file_with_a_link_outside_is_the_same_on_both_sides(rig, without):
    image = filled_image(rig)
    with image.mounted() as root:
        os.link(root / "mail/cold", root / "link")
    mount = rig.mount(rig.volume(image), SCOPE, KEEP, "absorb=always", without=without)
    inside, outside = mount.path / "mail/cold", mount.path / "link"
    with held_change(mount.path / "mail"):
        assert "several links" in open_files(rig, mount)["mail/cold"]["reason"]
        assert mount.stats()["absorbed_writes"] == 0
    assert inside.read_bytes() == outside.read_bytes() == CHANGED
    wait_until_settled(rig, mount)
    outside.write_bytes(COLD)
    assert inside.read_bytes() == COLD
    outside.chmod(0o600)
    assert inside.stat().st_mode & 0o777 == 0o600

    with opened(inside, APPEND) as first, opened(outside, APPEND) as second:
        for descriptor, line in ((first, b"1"), (second, b"2"), (first, b"3")):
            os.write(descriptor, line)
        outside.unlink()
        assert inside.stat().st_nlink == 1
        os.write(second, b"4")
        assert inside.stat().st_size == len(COLD) + 4
    wait_until_settled(rig, mount)
    with held_change(mount.path / "mail"):
        assert mount.stats()["absorbed_writes"] == 1
    assert inside.read_bytes() == CHANGED + b"1234"


def append(path, data):
    with opened(path, APPEND) as descriptor:
        os.write(descriptor, data)


@on_both_kernels
@pytest.mark.parametrize("inside", ["looks", "appends"])
def test_a_link_outside_that_is_deleted_while_open_loses_no_append(rig, without, inside):
    """The overlay first meets the file when it is down to one link."""
    image = filled_image(rig)
    with image.mounted() as root:
        os.link(root / "mail/cold", root / "link")
    mount = rig.mount(rig.volume(image), SCOPE, KEEP, "absorb=always", without=without)
    path, first = mount.path / "mail/cold", b"first " if inside == "appends" else b""
    with opened(mount.path / "link", APPEND) as outside, contextlib.ExitStack() as stack:
        (mount.path / "link").unlink()
        assert path.stat().st_nlink == 1
        if first:
            os.write(stack.enter_context(opened(path, APPEND)), first)
        os.write(outside, b"outside ")
    wait_until_settled(rig, mount)
    append(path, b"last")
    assert mount.stats()["absorbed_writes"] == 1
    assert path.read_bytes()[len(COLD) :] == first + b"outside last"


@on_both_kernels
def test_the_next_open_finds_what_was_written_around_the_overlay(rig, without):
    _, mount = scoped(rig, "ext4", "absorb=always", without=without)
    path = mount.path / "mail/cold"
    assert path.read_bytes() == COLD
    with around(rig, mount) as lower:
        wait_until_settled(rig, mount)
        with held_change(lower / "mail"):
            pass
        assert path.read_bytes() == CHANGED
        for _ in range(2):
            wait_until_settled(rig, mount)
            append(lower / "mail/cold", b"around ")
            append(path, b"through ")
    assert path.read_bytes()[len(COLD) :] == b"around through " * 2


@pytest.mark.parametrize("absorb", ["always", "never"])
def test_its_own_changes_are_not_taken_for_ones_outside(rig, absorb):
    _, mount = scoped(rig, "ext4", f"absorb={absorb}", "log-level=debug")
    log, path = Path(rig.env["BASS_LOG_FILE"]), mount.path / "mail/new"
    for change in (
        lambda: path.write_bytes(b"new"),
        lambda: append(path, b"more"),
        lambda: os.truncate(path, 5),
        lambda: os.utime(path, (1, 1)),
    ):
        change()
        wait_until_settled(rig, mount)
        path.read_bytes()
    assert "has changed outside" not in log.read_text()
    wait_until_settled(rig, mount)
    with around(rig, mount) as lower:
        append(lower / "mail/new", b"!")
    assert path.read_bytes() == b"newmo!"
    assert "has changed outside" in log.read_text()


@on_both_kernels
@on_both
def test_whoever_goes_around_the_overlay_finds_every_write(rig, fs, without):
    volume, mount = scoped(rig, fs, without=without)
    with around(rig, mount) as lower, checked_file(mount.path / "mail/cold", COLD) as file:
        assert f"{lower} shows mail without its overlay" in mount.status()["reason"]
        file.scatter(range(3))
        assert mount.stats()["held_bytes"] == 300
        opening = background(open, lower / "mail/cold", "rb", 0)
        wait_for(opening.done, "the open", RECALL_PATIENCE)
        with opening.result() as reader:
            assert reader.read() == file.content
            file.scatter(range(3, 6))
            assert os.pread(reader.fileno(), MIB, 0) == file.content
        assert "patch" not in routes(mount), "a recalled lease may have run out"
        file.scatter(range(6, 9))
        assert mount.stats()["held_bytes"] == 300
    assert mount.status()["state"] == "ok"
    mount.umount()
    assert volume.image.read_file("mail/cold") == file.content


def test_a_clone_from_outside_waits_for_a_writer_that_never_pauses(rig):
    volume, mount = scoped(rig, "xfs")
    with (
        around(rig, mount) as lower,
        held_change(mount.path / "mail") as descriptor,
        opened(mount.path / "clone", os.O_RDWR | os.O_CREAT) as clone,
    ):
        opening = background(open, lower / "mail/cold", "rb")

        def write_and_look():
            for _ in range(1000):
                os.pwrite(descriptor, CHANGE, CHANGE_AT)
            return opening.done()

        wait_for(write_and_look, "the open", RECALL_PATIENCE)
        with opening.result() as source:
            fcntl.ioctl(clone, FICLONE, source.fileno())
        os.pwrite(descriptor, b"later", 5 * PAGE + 1)
        os.fsync(descriptor)
    mount.umount()

    assert volume.image.read_file("clone") == CHANGED


def test_direct_io_goes_with_held_writes(rig):
    _, mount = scoped(rig)
    with checked_file(mount.path / "mail/cold", COLD) as file:
        file.scatter(range(2))
        flags = os.O_RDWR | os.O_DIRECT
        direct = background(os.open, mount.path / "mail/cold", flags).result(RECALL_PATIENCE)
        file.scatter(range(2, 4))
        assert read_aligned(direct, 4 * PAGE, 0) == file.content[: 4 * PAGE]
        file.scatter(range(4, 6))
        write_aligned(direct, bytes(PAGE), 4 * PAGE)
        os.close(direct)
        file.content[4 * PAGE : 5 * PAGE] = bytes(PAGE)
        file.check()


def test_a_directory_follows_the_rename_of_its_parent(rig):
    volume, mount = scoped(rig)
    with opened(mount.path / DIRECTORIES[1] / "cold") as file, mmap.mmap(file, 0) as mapping:
        mapping[CHANGE_AT : CHANGE_AT + len(CHANGE)] = CHANGE
        (mount.path / "var").rename(mount.path / "moved")
        assert mount.status()["state"] == "ok"
        mount.flush()
        assert snapshot(rig, volume.image).read_file("moved/my metrics/cold") == CHANGED
    with mounted(mount.path / "moved", rig.directory("around"), "bind") as lower:
        assert f"{lower} shows" in mount.status()["reason"]
    mount.umount()
    assert_released(rig, mount.path, mount.pids)


@on_both
def test_freeze_covers_both_sides(rig, fs):
    volume, mount = scoped(rig, fs)
    with held_in_both(mount):
        rig.bassctl("freeze", mount.path)
        writes = [
            background((mount.path / name / "new").write_bytes, b"new")
            for name in ("mail", "beside")
        ]
        assert all(map(still_waits, writes))
        assert_changed(snapshot(rig, volume.image))
        rig.bassctl("thaw", mount.path)
    assert [write.result(PATIENCE) for write in writes] == [3, 3]


@on_both
def test_syncfs_drains_only_from_inside_and_status_says_so(rig, fs):
    volume, mount = scoped(rig, fs)
    assert "in an overlaid directory" in mount.status()["features"]["syncfs"]["reason"]
    with held_in_both(mount), held_change(mount.path / "beside"):
        run("sync", "--file-system", mount.path)
        assert mount.stats()["held_bytes"] == 2 * len(CHANGE)
        run("sync", "--file-system", mount.path / "mail")
        crashed = snapshot(rig, volume.image)
    assert_changed(crashed)
    assert crashed.read_file("beside/cold") == CHANGED


def test_grow(rig):
    volume, mount = scoped(rig, "xfs")
    os.truncate(volume.image.path, 600 * MIB)
    volume.target.restart()
    with held_in_both(mount):
        rig.bassctl("grow", mount.path)
    usage = os.statvfs(mount.path / "mail")
    assert usage.f_blocks * usage.f_frsize > 500 * MIB
    mount.umount()
    assert_changed(volume.image)


def test_a_remount_applies_to_the_directories(rig):
    volume, mount = scoped(rig)
    inside = mount.path / DIRECTORIES[1]
    with held_in_both(mount):
        assert "open for writing" in refusal(rig, "mount", mount.path, "-o", "remount,ro")
    rig.bassctl("mount", mount.path, "-o", "remount,ro,noexec")
    assert os.statvfs(inside).f_flag & os.ST_NOEXEC
    assert outcome((inside / "new").touch) == "EROFS"
    assert_changed(snapshot(rig, volume.image))
    run("mount", "-o", "remount,rw,exec", mount.path)
    (inside / "new").touch()
    wait_for(lambda: not os.statvfs(inside).f_flag & os.ST_NOEXEC, "the directory to follow")

    with opened(inside / "new"):
        assert "open for writing" in refusal(rig, "mount", mount.path, "-o", "remount,bind,ro")
        wait_for(lambda: mount.status()["state"] == "ok", "the remount to be undone")
        (mount.path / "mail/new").touch()


def test_a_busy_mount_keeps_all_its_directories(rig):
    _, mount = scoped(rig)

    def assert_refused(words):
        assert words in refusal(rig, "umount", mount.path)
        assert types_under(mount.path).items() >= layout("ext4").items()

    assert run("umount", mount.path, check=False).returncode != 0
    for name in ("beside", *DIRECTORIES):
        with opened(mount.path / name, os.O_PATH):
            assert_refused(f"process {os.getpid()} has")
        sleeper = rig.spawn("sleep", "600", cwd=mount.path / name)
        assert_refused("working directory")
        sleeper.kill()
    with opened(mount.path / "beside/cold") as file:
        mapping = mmap.mmap(file, 0)
    with mapping:
        assert_refused("process")
    with held_change(mount.path / DIRECTORIES[1]):
        assert_refused("cold is open")
    with mounted(rig.directory(), mount.path / "beside", "bind"):
        assert_refused("something is mounted at")
    with mounted(mount.path / "mail", rig.directory(), "bind"):
        assert_refused("also mounted at")
    mount.umount()
    assert_released(rig, mount.path, mount.pids)


@on_both
def test_a_recursive_umount_returns_when_all_is_at_the_target(rig, fs):
    host = StorageHost(rig, filled_image(rig, fs))
    host.volume.network.shape(20_000)
    mount = rig.mount(host.volume, SCOPE, KEEP)
    with held_in_both(mount):
        pass
    run("umount", "--recursive", mount.path)
    host.power_off()
    host.image.fsck()
    assert_changed(host.image)


def test_unmounted_directories_show_all_that_was_written_and_are_reported(rig):
    volume, mount = scoped(rig)
    with held_change(mount.path / "mail"):
        run("umount", "--lazy", mount.path / "mail")
        reading = background((mount.path / "mail/cold").read_bytes)
        assert reading.result(RECALL_PATIENCE) == CHANGED
    assert "the overlay on mail has been unmounted" in mount.status()["reason"]
    run("umount", mount.path / DIRECTORIES[1])
    status = mount.status()
    assert (status["state"], status["features"]["absorb"]["state"]) == ("degraded", "off")
    assert "the overlay on mail has been unmounted" in rig.logs()
    with held_change(mount.path / DIRECTORIES[1]):
        mount.flush()
        assert_changed(snapshot(rig, volume.image))
    mount.umount()
    assert_released(rig, mount.path, mount.pids)


def test_a_lost_write_is_reported_after_the_overlay_has_ended(rig):
    _, mount = scoped(rig)
    with opened(mount.path / "mail/cold") as descriptor:
        os.pwrite(descriptor, b"too far", 2 * MIB)
        resource.prlimit(mount.pids[0], resource.RLIMIT_FSIZE, (MIB, MIB))
    run("umount", *(mount.path / name for name in DIRECTORIES))
    assert "File too large" in refusal(rig, "flush", mount.path)
    assert "were lost" in refusal(rig, "umount", mount.path)


def test_the_last_directory_waits_for_a_thaw_to_be_unmounted(rig):
    mount = rig.mount(rig.volume(filled_image(rig)), "overlay=mail")
    rig.bassctl("freeze", mount.path)
    unmounting = background(libc.umount2, bytes(mount.path / "mail"), 0)
    assert still_waits(unmounting)
    rig.bassctl("thaw", mount.path)
    assert unmounting.result(PATIENCE) == 0


@pytest.mark.parametrize("how", ["lazy", "force", "sigterm", "abort"])
def test_a_mount_that_is_taken_from_its_users_loses_nothing(rig, how):
    volume, mount = scoped(rig)
    with held_in_both(mount), opened(mount.path / "beside/cold") as beside:
        if how == "lazy":
            run("umount", "--lazy", mount.path)
        elif how == "force":
            mount.umount(force=True)
        elif how == "abort":
            libc.umount2(bytes(mount.path / "mail"), MNT_FORCE)
        else:
            os.kill(mount.pids[0], signal.SIGTERM)
        if how != "lazy":
            assert_released(rig, mount.path, mount.pids)
            assert outcome(os.write, beside, b"late") in ("EIO", "EROFS")
    assert_released(rig, mount.path, mount.pids)
    assert_changed(volume.image)


@pytest.mark.parametrize("victim", [0, 1], ids=["overlay", "volume"])
@on_both
def test_a_dead_mount_covers_its_directories_until_it_is_cleared(rig, fs, victim):
    volume, mount = scoped(rig, fs)
    with held_in_both(mount):
        mount.flush()
    with held_change(mount.path / "mail") as descriptor:
        os.pwrite(descriptor, b"lost", 1)
        os.kill(mount.pids[victim], signal.SIGKILL)
        assert all(wait_for_exit(pid, PATIENCE) for pid in mount.pids)
        assert status_of(rig, mount.path)["state"] == "dead"
        assert types_under(mount.path) == layout(fs)
        assert outcome((mount.path / "mail/cold").read_bytes) in ("ENOTCONN", "EIO")
        assert outcome(os.fsync, descriptor) in ("ENOTCONN", "ECONNABORTED")
        with rig.mount(volume, SCOPE, at=mount.path):
            assert types_under(mount.path) == layout(fs)
    assert_released(rig, mount.path, mount.pids)
    assert_changed(volume.image)


@pytest.mark.parametrize("victim", [0, 1], ids=["overlay", "volume"])
@on_both
def test_a_mount_that_dies_under_fsfreeze_can_be_cleared(rig, fs, victim):
    """A drain waits for the thaw, and no signal ends that."""
    _, mount = scoped(rig, fs)
    with opened(mount.path, os.O_RDONLY) as root:
        try:
            with held_change(mount.path / "mail"):
                run("fsfreeze", "--freeze", mount.path)
            wait_for(lambda: routes(mount), "the drain")
            os.kill(mount.pids[victim], signal.SIGKILL)
            wait_for(lambda: status_of(rig, mount.path)["state"] == "dead", "the death")
            rig.bassctl("umount", "--force", mount.path)
            assert all(wait_for_exit(pid, PATIENCE) for pid in mount.pids)
        finally:
            outcome(fcntl.ioctl, root, FITHAW)
    assert not mounts_under(mount.path)


@on_both
def test_a_mount_that_is_stopped_under_fsfreeze_leaves_nothing_frozen(rig, fs):
    """Such a file system would keep its loop device, with no path left to thaw it by."""
    _, mount = scoped(rig, fs)
    with opened(mount.path, os.O_RDONLY) as root:
        run("fsfreeze", "--freeze", mount.path)
        try:
            mount.umount(force=True)
        finally:
            thawed = outcome(fcntl.ioctl, root, FITHAW)
    assert thawed == "EINVAL"


def test_an_fstab_line_marks_every_mount_as_one_over_the_network(rig, mount8):  # noqa: F811
    volume, path = rig.volume(filled_image(rig)), rig.directory("mount")
    fstab, utab = rig.path / "fstab", rig.path / "utab"
    rig.env["LIBMOUNT_UTAB"] = str(utab)
    options = SCOPE.replace(" ", r"\040")
    fstab.write_text(f"{volume.url} {path} bass _netdev,{options} 0 0\n")
    for _ in range(2):
        mount8("--fstab", fstab, "--all")
    assert types_under(path) == layout("ext4")
    shown = run("findmnt", "--mtab", "-O", "_netdev", "-lno", "TARGET", env=rig.env).stdout
    assert set(shown.splitlines()) >= {str(path / name) for name in layout("ext4")}
    with held_change(path / "mail"):
        pass
    mount8("--fstab", fstab, "-o", "remount,ro,nodev", path)
    assert os.statvfs(path / "mail").f_flag & os.ST_NODEV
    assert snapshot(rig, volume.image).read_file("mail/cold") == CHANGED
    run("umount", "--recursive", path, env=rig.env)


def test_the_mounts_propagate_together(rig):
    shared, peer = rig.directory("shared"), rig.directory("peer")
    (shared / "data").mkdir()
    run("mount", "--bind", "--make-shared", shared, shared)
    run("mount", "--bind", shared, peer)
    volume = rig.volume(filled_image(rig))
    mount = rig.mount(volume, SCOPE, at=shared / "data")
    assert types_under(peer / "data") == layout("ext4")
    copy = rig.directory("copy")
    run("mount", "--rbind", "--make-rslave", mount.path, copy)
    assert (types_under(copy), mount.status()["state"]) == (layout("ext4"), "ok")
    run("umount", "--recursive", copy)
    assert mount.status()["state"] == "ok"
    with held_change(peer / "data/mail"):
        assert mount.stats()["absorbed_writes"] == 1
    mount.umount()
    assert not mounts_under(peer / "data")
    assert volume.image.read_file("mail/cold") == CHANGED


def test_an_idle_copy_in_another_namespace_does_not_hold_up_the_end(rig):
    volume, mount = scoped(rig)
    ready = rig.path / "ready"
    rig.spawn("unshare", "--mount", "sh", "-c", 'touch "$0"; exec sleep 600', ready)
    wait_for(ready.exists, "the namespace")
    with held_in_both(mount):
        pass
    mount.umount()
    assert_released(rig, mount.path, mount.pids)
    assert_changed(volume.image)


def test_a_directory_that_was_in_use_can_be_replaced_around_the_overlay(rig):
    _, mount = scoped(rig)
    with mount:
        inside = mount.path / "mail/sub"
        inside.mkdir()
        (inside / "first").touch()
        (inside / "first").unlink()
        around = rig.directory("around")
        run("mount", "--bind", mount.path, around)
        try:
            (around / "mail/sub").rmdir()
            (around / "mail/sub").mkdir()
        finally:
            run("umount", around)
        (inside / "second").touch()
        assert os.listdir(inside) == ["second"]
