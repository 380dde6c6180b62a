"""Options change under running programs, through `bassctl set` and `bassctl reload`."""

import os
from pathlib import Path

import pytest

from tests.lab import BUILD, Chap, run, wait_for
from tests.lab.absorbing import KEEP, open_files
from tests.lab.background import background
from tests.lab.cold_file import CHANGED, cold_image, held_change
from tests.lab.commands import credentials_file, refusal, status_of, write_config
from tests.lab.files import write_synced, write_until_mailbox_is_on
from tests.lab.paths import another_path, clone_of, portal, unplug, wait_for_paths
from tests.lab.scope import SCOPE, scoped

OLD_SECRET, NEW_SECRET = "the-old-secret", "the-new-secret"


def secret(rig, password):
    return credentials_file(rig, f"username=alice\npassword={password}\n")


def change_secret(target, password):
    target.admin("account", "delete", "--user", "alice")
    target.admin("account", "new", "--user", "alice", "--password", password)
    target.admin("account", "bind", "--tid", target.tid, "--user", "alice")


@pytest.fixture
def guarded(rig):
    return rig.volume(cold_image(rig), target=rig.target(chap=Chap("alice", OLD_SECRET)))


def test_options_change_and_last_through_a_later_restart(rig):
    volume = rig.volume(cold_image(rig))
    mount = rig.mount(volume, KEEP, "compress=off")
    with held_change(mount.path):
        mount.restart("absorb=never", "mailbox=off", "Memory = 64 MiB")
        mount.restart()
        features = mount.status()["features"]
        assert [features[name]["reason"] for name in ("absorb", "compress")] == [
            "absorb=never",
            "compress=off",
        ]
        assert mount.feature("mailbox") == "off"
        assert open_files(rig, mount)["cold"]["mode"] == "absorbing", "it is still open"
    assert (
        mount.status()["options"] == f"{KEEP},compress=off,absorb=never,mailbox=off,Memory = 64 MiB"
    )

    mount.restart("mailbox=auto")
    write_until_mailbox_is_on(mount)
    mount.umount()
    assert volume.image.read_file("cold") == CHANGED


def test_a_relative_path_starts_where_bassctl_runs(rig, volume):
    mount, here = rig.mount(volume), rig.disk()
    (here / "my cache").mkdir()
    change = ("set", mount.path, "-o", "cache=my cache", "cache-size=8M")
    run("env", "-C", here, BUILD / "bassctl", *change, env=rig.env)
    mount.restart()
    assert str(here / "my cache") in mount.status()["features"]["cache"]["reason"]


def test_what_cannot_change_is_refused_by_name(rig):
    _, mount = scoped(rig)
    for change, names in [
        ("overlay=off", "overlay"),
        ("overlay=mail", "overlay"),
        ("memory=64M,idmap,partition=1", "idmap, partition"),
        ("uuid=0b6d2f0e-6f0b-4a55-9f4b-3c1f3b0f7a11", "uuid"),
        ("noatime", "fs-options"),
        ("ro", "ro"),
    ]:
        line = refusal(rig, "set", mount.path, change)
        assert f"carries on as it was: {names} cannot change while mounted" in line
    assert "did you mean 'memory'" in refusal(rig, "set", mount.path, "memroy=1G", status=2)
    assert "hunter2" not in refusal(rig, "set", mount.path, "password=hunter2", status=2)
    assert "name an option" in refusal(rig, "set", mount.path, status=2)
    assert "too long" in refusal(rig, "set", mount.path, f"credentials={'x' * 4000}")
    assert "cache=DIR" in refusal(rig, "set", mount.path, "cache-size=1G")
    assert mount.status()["pids"] == mount.pids
    mount.restart(SCOPE.replace("mail", f"{mount.path}/mail/"), "rw")


def test_a_new_secret_is_taken_and_a_wrong_one_costs_nothing(rig, guarded):
    mount = rig.mount(guarded, secret(rig, OLD_SECRET))
    change_secret(guarded.target, NEW_SECRET)
    with held_change(mount.path) as file:
        line = refusal(rig, "set", mount.path, secret(rig, "a-mistyped-secret"))
        assert "carries on as it was" in line and "CHAP" in line and "mistyped" not in line
        synced = background(os.fsync, file)
        wait_for(synced.done, "the sync")
        synced.result()
        assert mount.stats()["reconnects"] == 0, "the old secret would not get it another session"

        mount.restart(secret(rig, NEW_SECRET))
        guarded.network.cut()
        write_synced(mount, "new", b"after a reconnect")
    assert NEW_SECRET not in Path(f"/proc/{mount.pids[0]}/cmdline").read_text() + rig.logs()


def test_a_new_secret_rescues_an_idle_mount_that_is_locked_out(rig, guarded):
    option = secret(rig, OLD_SECRET)
    mount = rig.mount(guarded, option, "no_prefetch_block_bitmaps")
    mount.flush()
    change_secret(guarded.target, NEW_SECRET)
    guarded.network.cut()
    mount.wait_for_feature("target", "failed")
    Path(option.partition("=")[2]).write_text(f"username=alice\npassword={NEW_SECRET}\n")
    mount.restart()
    write_synced(mount, "new", b"written")
    assert mount.status()["state"] == "ok"


def test_secrets_that_came_through_a_pipe_are_passed_on(rig, guarded):
    pipe = rig.directory() / "pipe"
    os.mkfifo(pipe, 0o600)
    background(pipe.write_text, f"username=alice\npassword={OLD_SECRET}\n")
    mount = rig.mount(guarded, f"credentials={pipe}")
    mount.restart()
    pipe.unlink()
    assert "cannot open" in refusal(rig, "set", mount.path, f"credentials={pipe}")


@pytest.mark.slow
def test_portals_come_and_go_and_a_clone_is_never_taken_for_the_lun(rig):
    volume = rig.volume(cold_image(rig), mailbox=False)
    mount, second = rig.mount(volume), another_path(rig, volume)
    mount.restart(portal(second))
    wait_for_paths(rig, mount.path, "active", "ready")
    unplug(volume.network)
    wait_for_paths(rig, mount.path, "down", "active")
    mount.restart()
    write_synced(mount, "new", b"by the second path")

    # It has all that the LUN has, and would be the only portal that answers.
    mount.flush()
    clone = clone_of(rig, volume)
    before = clone.image.path.read_bytes()
    assert "carries on" in refusal(rig, "set", mount.path, f"portal=none,{portal(clone)}")
    write_synced(mount, "new", b"BY")
    volume.network.resume()
    mount.restart("portal=none")
    wait_for_paths(rig, mount.path, "active")
    mount.umount()
    assert volume.image.read_file("new") == b"BY the second path"
    assert clone.image.path.read_bytes() == before


@pytest.mark.slow
def test_reload_applies_the_file_as_it_is_now(rig):
    volume, path = rig.volume(cold_image(rig)), rig.directory("mount")
    config = write_config(rig, volume.url, path, "compress = off", "diff = off")
    rig.bassctl("mount", config)
    rig.bassctl("set", path, "prefetch=off")
    with held_change(path):
        config.write_text(config.read_text().replace("diff = off", "absorb = never"))
        rig.bassctl("reload", config)
    features = status_of(rig, path)["features"]
    reasons = {features[name]["reason"] for name in features}
    assert {"compress=off", "absorb=never"} <= reasons
    assert not {"diff=off", "prefetch=off"} & reasons

    pids, good = status_of(rig, path)["pids"], config.read_text()
    for old, new, status, words in [
        ("never", "nevre", 2, f"{config}:5"),
        (str(path), f"{path}-other", 1, "the mountpoint cannot change"),
        (volume.url, volume.url[:-1] + "3", 1, "source cannot change"),
    ]:
        config.write_text(good.replace(old, new))
        assert words in refusal(rig, "reload", config, status=status)
    assert "bassctl restart" in refusal(rig, "reload", path, status=2)
    assert status_of(rig, path)["pids"] == pids
    rig.bassctl("umount", path)
    assert volume.image.read_file("cold") == CHANGED
