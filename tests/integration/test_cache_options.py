"""Which directories and sizes cache=DIR takes. tests/unit/test_config.c has the spellings."""

import re

import pytest

from tests.lab import BUILD, MIB, run
from tests.lab.cache_disk import stopped
from tests.lab.commands import refusal, write_config
from tests.lab.image import loop_device, mounted


@pytest.fixture
def absent(rig):
    """A source that nobody serves, so any other complaint came before the login."""
    return f"iscsi://127.0.0.1:{rig.port().number}/iqn.2016-10.com.example:absent/1"


def refused_everywhere(rig, source, options, status=1):
    """The line with which mount, attach and check all refuse."""
    commands = [("mount", source, rig.directory("mount")), ("attach", source), ("check", source)]
    (line,) = {refusal(rig, *command, "-o", options, status=status) for command in commands}
    return line


def assert_on_bass(rig, source, directory):
    assert "which BASS serves" in refused_everywhere(rig, source, f"cache={directory}")


def test_the_directory_must_exist(rig, absent):
    line = refused_everywhere(rig, absent, f"cache={rig.path}/missing")
    assert f"{rig.path}/missing: No such file" in line
    assert "not a directory" in refused_everywhere(rig, absent, f"cache={rig.image().path}")


def test_a_relative_directory_starts_beside_the_file_or_where_the_command_runs(rig, absent):
    config = write_config(rig, absent, rig.directory("mount"), "cache = fast")
    assert f"{config.parent}/fast: No such file" in refusal(rig, "check", config)
    here = rig.directory()
    command = ("env", "-C", here, BUILD / "bassctl", "check", config, "-o", "cache=fast")
    assert f"{here}/fast: No such file" in run(*command, env=rig.env, check=False).stderr


def test_the_mount_would_cover_a_directory_within_its_mount_point(rig, absent):
    path, link = rig.directory("mount"), rig.path / "link"
    (path / "cache").mkdir()
    link.symlink_to(path)
    for mountpoint, directory in [(path, path), (path, link / "cache"), (link, path / "cache")]:
        config = write_config(rig, absent, mountpoint, f"cache = {directory}")
        for command in ("mount", "check"):
            assert f"within the mount point {path}" in refusal(rig, command, config)


@pytest.mark.parametrize("kind", ["overlay=on", "overlay=off", "overlay=mail", "directory"])
def test_a_bass_mount_is_refused_without_being_touched(rig, absent, kind):
    image = rig.image()
    image.write_files({"mail/new/file": b"", "cold/cache/file": b"", "bound/cache/file": b""})
    mount = (
        rig.mount(rig.disk(image)) if kind == "directory" else rig.mount(rig.volume(image), kind)
    )
    link = rig.path / "link"
    link.symlink_to(mount.path / "cold")
    with mounted(mount.path / "bound", rig.directory("bind"), "bind") as bind, stopped(*mount.pids):
        for directory in (mount.path, mount.path / "mail/new", link / "cache", bind / "cache"):
            assert_on_bass(rig, absent, directory)
        # Nor does it hold up the check of another directory.
        assert "cache" not in refusal(rig, "check", absent, "-o", f"cache={rig.directory()}")


def test_a_file_system_on_an_attached_device_is_refused(rig, absent):
    image = rig.image(None, size=64 * MIB)
    run("sfdisk", "-q", "--no-tell-kernel", image.path, stdin="1MiB,32MiB\n")
    run("mkfs.ext4", "-qF", f"-Eoffset={MIB}", image.path, "32M")
    url = rig.volume(image).url

    device = rig.bassctl("attach", url, "-o", "partition=1").stdout.strip()
    with mounted(device, rig.directory()) as root:
        assert_on_bass(rig, absent, root)
    rig.bassctl("detach", device)

    device = rig.bassctl("attach", url).stdout.strip()
    with loop_device(device, "--partscan") as outer:
        run("partx", "--update", outer)
        with mounted(f"{outer}p1", rig.directory()) as root:
            assert_on_bass(rig, absent, root)
    rig.bassctl("detach", device)


def test_a_disk_on_another_loop_device_is_taken(rig, volume):
    rig.bassctl("check", volume.url, "-o", f"cache={rig.disk()},cache-size=1G,dedup=off")


def test_too_large_a_cache_names_the_memory_that_it_needs(rig, volume):
    options = f"cache={rig.directory()},cache-size=100G"
    line = refusal(rig, "check", volume.url, "-o", options, status=2)
    assert line == refusal(rig, "mount", volume.url, rig.directory(), "-o", options, status=2)
    (memory,) = re.findall(r"memory=\w+", line)
    rig.bassctl("check", volume.url, "-o", f"{options},{memory}")

    # An attached device has no overlay to share the memory with.
    line = refusal(rig, "attach", volume.url, "-o", options, status=2)
    (less,) = re.findall(r"memory=\w+", line)
    assert less != memory
    rig.bassctl(
        "detach", rig.bassctl("attach", volume.url, "-o", f"{options},{less}").stdout.strip()
    )
