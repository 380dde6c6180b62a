"""A LUN that is attached under a stable name. tests/vm stacks LUKS and LVM on one."""

import contextlib
import json
import os
import signal
from pathlib import Path

import pytest

from tests.lab import BUILD, MIB, Image, run
from tests.lab.absorbing import KEEP
from tests.lab.bass import kill_all
from tests.lab.cold_file import CHANGED, cold_image, held_change
from tests.lab.commands import refusal, status_of
from tests.lab.contents import blank, marked, small_image, stored
from tests.lab.files import opened, store
from tests.lab.host import mounts_under
from tests.lab.processes import wait_for_exit
from tests.lab.system import outcome


def configure(rig, source, *lines, name="vault"):
    config = Path(rig.env["BASS_CONFIG_DIR"]) / "vault.conf"
    config.parent.mkdir(exist_ok=True)
    config.write_text("\n".join(["[volume]", f"source = {source}", f"device = {name}", *lines]))
    return config, Path(rig.env["BASS_DEVICE_DIR"]) / name


def serve(rig, config, name):
    daemon = rig.spawn(BUILD / "bassd", "--config", config)
    daemon.wait_until(lambda: status_of(rig, name).get("state") == "ok", "the device")
    return daemon


def kill(rig, name):
    pids = status_of(rig, name)["pids"]
    kill_all(pids)
    assert all(wait_for_exit(pid, 30) for pid in pids)


def assert_gone(rig, name):
    assert not name.is_symlink()
    assert os.listdir(rig.env["BASS_RUN_DIR"]) == []


def mount_on(rig, name):
    root = rig.directory("above")
    run("mount", name, root)
    return root


def test_every_command_takes_the_name(rig):
    volume = rig.volume(blank(rig), mailbox=False)
    config, name = configure(rig, volume.url)
    findings = rig.bassctl("check", config).stdout
    assert "no known signature" in findings and f"would be attached as {name}." in findings
    assert f'"{name}",' in rig.bassctl("stats", "--prometheus").stdout.replace('"}', '",')

    assert rig.bassctl("attach", config).stdout == f"{name}\n"
    assert name.is_block_device()
    assert status_of(rig, name.resolve())["mountpoint"] == str(name)
    assert f"{name} is attached now" in rig.bassctl("check", config, check=False).stdout
    assert "already attached" in refusal(rig, "mount", config)
    rig.bassctl("umount", "--force", "--config", config)

    with name.open("r+b", buffering=0) as device:
        device.write(marked(b"data"))
        rig.bassctl("flush", name)
    assert stored(volume.image, 0) == marked(b"data")
    assert json.loads(rig.bassctl("stats", name, "--json").stdout)["written_bytes"] > 0

    os.truncate(volume.image.path, 32 * MIB)
    volume.target.restart()
    assert f"{name} has grown" in rig.bassctl("grow", name).stdout
    rig.bassctl("detach", name)
    assert_gone(rig, name)


def test_check_promises_no_ebpf(rig):
    config, _ = configure(rig, rig.volume(blank(rig)).url)
    features = json.loads(rig.bassctl("check", config, "--json").stdout)["features"]
    assert {features[name]["state"] for name in ("bpf", "barriers", "overlay")} == {"off"}


def test_uuid_guards_a_luks_volume(rig):
    volume = rig.volume(blank(rig), mailbox=False)
    cheap = ("--type=luks1", "--pbkdf-force-iterations=1000")
    run("cryptsetup", "luksFormat", "-q", *cheap, volume.image.path, "-", stdin="key")
    uuid = run("cryptsetup", "luksUUID", volume.image.path).stdout.strip()
    config, name = configure(rig, volume.url, f"uuid = {uuid}")
    assert "crypto_LUKS" in rig.bassctl("check", config).stdout
    other = "uuid=00000000-0000-4000-8000-000000000000"
    assert "the right LUN?" in refusal(rig, "attach", config, "-o", other)
    assert_gone(rig, name)
    rig.bassctl("attach", config)
    rig.bassctl("detach", name)


@pytest.mark.parametrize(
    ("name", "line", "complaint"),
    [
        ("../sda", "", "vault.conf:3: bad value '../sda' for device"),
        ("/dev/sdb", "", "the NAME of /dev/bass/NAME"),
        ("my disk", "", "letters, digits"),
        ("-x", "", "letter or digit first"),
        ("x" * 64, "", "up to 63"),
        ("vault", "mountpoint = /srv", "either a mountpoint or a device"),
        ("vault", "fs-options = noatime", "fs-options applies to a mount"),
        ("vault", "absorb = always", "absorb applies to a mount"),
    ],
)
def test_a_bad_configuration_is_refused(rig, name, line, complaint):
    config, _ = configure(rig, "iscsi://127.0.0.1:1/iqn.2016-10.example:a/1", line, name=name)
    assert complaint in refusal(rig, "check", config, status=2)


def test_a_directory_is_no_device(rig):
    config, _ = configure(rig, rig.directory())
    assert "device applies to an iscsi:// or rbd://" in refusal(rig, "check", config, status=2)


@pytest.mark.slow
def test_a_stop_stores_what_the_layers_above_hold(rig):
    """The overlay holds one write, and the page cache another. Both files stay open."""
    image = small_image(rig)
    image.write_files({"cold": bytes(MIB)})
    config, name = configure(rig, rig.volume(image).url)
    daemon = serve(rig, config, name)
    root = mount_on(rig, name)
    with open(root / "new", "wb", buffering=0) as new:
        overlay = rig.mount(root, "max-age=3600", "absorb=always", at=root)
        cold = os.open(root / "cold", os.O_WRONLY)
        os.pwrite(cold, b"held", 5000)
        new.write(b"dirty")
        assert overlay.stats()["held_bytes"] > 0
        assert "busy" in refusal(rig, "detach", name)

        stop(daemon)
        assert outcome(new.write, b"lost") == "EIO"
        outcome(os.close, cold)
    assert mounts_under(root) == []
    assert_gone(rig, name)
    assert image.read_file("cold")[5000:5004] == b"held"
    assert image.read_file("new") == b"dirty"
    image.fsck()


def stop(daemon):
    daemon.child.send_signal(signal.SIGTERM)
    assert daemon.child.wait(60) == 0


def test_a_stop_leaves_other_disks_alone(rig):
    """One covers the parent of our mount point, and has a directory of the same name."""
    config, name = configure(rig, rig.volume(small_image(rig)).url)
    daemon, parent, other = serve(rig, config, name), rig.directory(), rig.disk(small_image(rig))
    for directory in (parent, other):
        (directory / "data").mkdir()
    run("mount", name, parent / "data")
    run("mount", "--bind", other, parent)
    overlay = rig.mount(parent / "data")
    stop(daemon)
    store(overlay.path / "file", b"still works")
    assert (other / "data/file").read_bytes() == b"still works"


@pytest.mark.slow
def test_a_stop_stores_what_lies_in_an_image_on_the_device(rig):
    image, inner = rig.image(size=96 * MIB), rig.directory("inner")
    config, name = configure(rig, rig.volume(image).url)
    daemon, root = serve(rig, config, name), mount_on(rig, name)
    run("mkfs.ext4", "-q", root / "image", "16M")
    run("mount", "-o", "loop", root / "image", inner)
    (inner / "file").write_bytes(b"dirty")
    stop(daemon)
    run("umount", inner)
    with image.mounted() as stored_root:
        copy = Image(stored_root / "image").copy(rig.directory() / "image")
    assert copy.read_file("file") == b"dirty"


def test_a_stop_finds_an_overlay_whose_source_was_unmounted_lazily(rig):
    image = cold_image(rig)
    config, name = configure(rig, rig.volume(image).url)
    daemon, root = serve(rig, config, name), mount_on(rig, name)
    overlay = rig.mount(root, KEEP, without="fuseblk")
    with held_change(overlay.path):
        run("umount", "--lazy", root)
        stop(daemon)
    assert image.read_file("cold") == CHANGED


@pytest.mark.slow
def test_busy_mounts_do_not_make_a_forced_detach_take_bassd_for_stuck(rig):
    config, name = configure(rig, rig.volume(small_image(rig)).url)
    rig.bassctl("attach", config)
    with contextlib.ExitStack() as users:
        for _ in range(6):
            users.enter_context(opened(mount_on(rig, name), os.O_RDONLY))
        rig.bassctl("detach", "--force", name)
    assert_gone(rig, name)


def test_a_forced_detach_unmounts_cleanly(rig):
    image = small_image(rig)
    config, name = configure(rig, rig.volume(image).url)
    rig.bassctl("attach", config)
    root = mount_on(rig, name)
    (root / "file").write_bytes(b"dirty")
    rig.bassctl("detach", "--force", name)
    assert "needs_recovery" not in run("dumpe2fs", "-h", image.path).stdout
    assert image.read_file("file") == b"dirty"
    assert_gone(rig, name)


@pytest.mark.parametrize("clear", [("umount", "--force", "--config"), ("attach",)])
def test_what_a_killed_bassd_leaves_is_cleared(rig, clear):
    config, name = configure(rig, rig.volume(small_image(rig)).url)
    rig.bassctl("attach", config)
    root = mount_on(rig, name)
    kill(rig, name)
    assert status_of(rig, name)["state"] == "dead"
    rig.bassctl(*clear, config)
    assert mounts_under(root) == []
    if clear == ("attach",):
        rig.bassctl("detach", name)
    assert_gone(rig, name)


def test_a_stale_name_never_leads_to_another_lun(rig):
    config, name = configure(rig, rig.volume(blank(rig), mailbox=False).url)
    other = rig.volume(blank(rig), mailbox=False)
    rig.bassctl("attach", config)
    kill(rig, name)
    device = rig.bassctl("attach", other.url).stdout.strip()
    assert name.resolve() != Path(device)
    rig.bassctl("detach", device)
    rig.bassctl("detach", "--force", name)
    assert_gone(rig, name)
