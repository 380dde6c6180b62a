"""overlay=DIR[:DIR...]: the file system itself at the mount point, and the overlay on a part."""

import os
import signal

from tests.integration.test_mount_tools import mount8  # noqa: F401
from tests.lab import MIB, run, wait_for
from tests.lab.absorbing import KEEP, checked_file, open_files, routes
from tests.lab.background import PATIENCE, background, still_waits
from tests.lab.cold_file import CHANGE, CHANGED, held_change
from tests.lab.commands import assert_released, refusal, refused_mount
from tests.lab.contents import small_image, snapshot
from tests.lab.files import opened
from tests.lab.host import mounts_under
from tests.lab.scope import (
    DIRECTORIES,
    SCOPE,
    assert_changed,
    filled_image,
    held_in_both,
    layout,
    on_both,
    scoped,
    types_under,
)
from tests.lab.system import outcome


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
