"""Finding a target and logging in, with names and addresses as people have them."""

import json
import socket
from pathlib import Path

import pytest

from tests.lab import MIB, Chap, Rig, run
from tests.lab.commands import credentials_file, refusal, refused_mount
from tests.lab.contents import marked, small_image
from tests.lab.files import write_synced
from tests.lab.target import remove_when_idle

ME = "iqn.2016-10.example.bass:me"
CHAP = Chap("alice", "secret-of-alice")


def discover(rig, host, *options):
    result = rig.bassctl("discover", host, "--json", "-o", ",".join(options))
    return {lun["lun"]: lun for lun in json.loads(result.stdout)["luns"]}


def redirect(target, to, reason):
    """tgt redirects only those that come from another address than the new one."""
    settings = {"Address": to.address, "Port": to.number, "Reason": reason}
    for name, value in settings.items():
        target.admin("target", "update", "--tid=1", f"--name=Redirect{name}", f"--value={value}")


def test_urls_as_other_tools_print_them_name_the_same_lun(rig, volume):
    spelt = f"iscsi://{volume.network.port},1/{volume.target.iqn.replace(':', '%3A')}/1"
    with rig.mount(spelt) as mount:
        assert mount.status()["source"] == volume.url


def test_the_chap_block_of_iscsid_conf_logs_in(rig):
    volume = rig.volume(target=rig.target(chap=CHAP))
    block = (
        "# CHAP Settings\nnode.session.auth.authmethod = CHAP\n"
        f"node.session.auth.username = alice\nnode.session.auth.password = {CHAP.password}\n"
    )
    rig.mount(volume, credentials_file(rig, block)).umount()


def name_addresses(rig, *addresses):
    """Gives them the name storage.test, in this mount namespace only."""
    hosts = rig.path / "hosts"
    hosts.write_text("".join(f"{address} storage.test\n" for address in addresses))
    run("mount", "--bind", hosts, "/etc/hosts")
    rig.defer(lambda: run("umount", "--lazy", "/etc/hosts"))


def test_a_reconnect_follows_a_name_that_has_moved(rig):
    """The old host still takes logins, but no longer has the LUN."""
    image, old, new = small_image(rig), rig.target("127.0.0.2"), rig.target("127.0.0.3")
    old.add_lun(1, image.path)
    new.iqn, new.port.number = old.iqn, old.port.number
    new.restart()
    name_addresses(rig, "127.0.0.2")
    with rig.mount(old.url().replace("127.0.0.2", "storage.test"), "timeout=20") as mount:
        name_addresses(rig, "127.0.0.3")
        new.add_lun(1, image.path)
        remove_when_idle(old, 1)
        write_synced(mount, "file", marked(b"file"))
    assert image.read_file("file") == marked(b"file")


@pytest.mark.slow
def test_each_address_of_a_name_is_tried(rig):
    """Whichever way the resolver sorts them, one that fails comes first."""
    target = rig.target("127.0.0.3")
    target.add_lun(1, small_image(rig).path)
    name_addresses(rig, "127.0.0.2", "127.0.0.3", "127.0.0.4")
    url = target.url().replace("127.0.0.3", "storage.test")
    with socket.create_server(("127.0.0.2", target.port.number)), rig.mount(url) as mount:
        target.restart()
        write_synced(mount, "file", marked(b"file"))
    assert "not found" in refused_mount(rig, url.replace(":lab-", ":other-"))


@pytest.mark.parametrize("reason", ["Temporary", "Permanent"])
def test_a_redirect_is_followed_and_a_permanent_one_remembered(rig, reason):
    real = rig.target("127.0.0.2")
    real.add_lun(1, small_image(rig).path)
    front = rig.target()
    front.iqn = real.iqn
    front.restart()
    redirect(front, real.port, reason)
    with rig.mount(front.url()) as mount:
        if reason == "Permanent":
            front.kill()
        real.restart()
        write_synced(mount, "file", marked(b"file"))
    assert ("for good" in rig.logs()) == (reason == "Permanent")


def test_a_temporary_redirect_is_asked_for_again(rig):
    image, front = small_image(rig), rig.target()
    first, second = rig.target("127.0.0.2"), rig.target("127.0.0.3")
    for real in (first, second):
        real.iqn = front.iqn
        real.add_lun(1, image.path)
        real.restart()
    network = rig.network(first.port)
    redirect(front, network.port, "Temporary")
    with rig.mount(front.url()) as mount:
        redirect(front, second.port, "Temporary")
        network.cut()
        write_synced(mount, "file", marked(b"file"))
        assert "Initiator:" in second.admin("target", "show").stdout


@pytest.mark.parametrize("reason", ["Temporary", "Permanent"])
def test_a_redirect_that_leads_nowhere_is_named(rig, reason):
    target = rig.target("127.0.0.2")
    redirect(target, target.port, reason)
    assert "in a loop" in refused_mount(rig, target.url())
    closed = rig.port("127.0.0.2")
    redirect(target, closed, reason)
    assert f"after a redirect, cannot connect to {closed}" in refused_mount(rig, target.url())


def test_a_refusal_names_the_initiator_and_what_there_is(rig):
    volume = rig.volume(target=rig.target(chap=CHAP))
    assert f" as {ME}: " in refused_mount(rig, volume.url, f"initiator-name={ME}")
    line = refused_mount(rig, volume.url.replace(":lab-", ":other-"))
    assert line.endswith(f"the host offers {volume.target.iqn}\n")

    volume.target.admin("target", "unbind", "--tid=1", "--initiator-address", "ALL")
    secrets = credentials_file(rig, f"username = alice\npassword = {CHAP.password}\n")
    assert "offers none" in refused_mount(rig, volume.url, secrets)
    assert ME in refusal(rig, "discover", volume.target.port, "-o", f"initiator-name={ME}")


@pytest.mark.slow
def test_discover_describes_each_lun_and_changes_none(rig, volume):
    target, blank, parted = volume.target, rig.image(None, 2 * MIB), rig.image(None, 8 * MIB)
    run("sfdisk", "-q", "--no-tell-kernel", parted.path, stdin="1MiB,2MiB\n,\n")
    target.add_lun(3, blank.path, 4096, readonly=1)
    target.add_lun(300, parted.path)
    before = volume.image.path.read_bytes()

    luns = discover(rig, target.port)
    assert {number: lun["source"] for number, lun in luns.items()} == {
        number: target.url(number) for number in (1, 3, 300)
    }
    uuid = run("blkid", "-p", "-sUUID", "-ovalue", volume.image.path).stdout.strip()
    whole = {"partition": None, "type": "ext4", "uuid": uuid, "size_bytes": 320 * MIB}
    assert (luns[1]["contents"], luns[1]["mailbox"]) == ([whole], 2)
    assert [
        luns[3][key] for key in ("size_bytes", "sector_size", "write_protected", "mailbox")
    ] == [*(2 * MIB, 4096, True, None)]
    assert [(p["partition"], p["size_bytes"]) for p in luns[300]["contents"]] == [
        (1, 2 * MIB),
        (2, 5 * MIB),
    ]
    assert [lun["error"] for lun in luns.values()] == [None] * 3
    assert volume.image.path.read_bytes() == before
    assert not Path(rig.env["BASS_STATE_DIR"]).exists()

    for host in (
        f"{target.port},1",
        f"iscsi://{target.port}/",
        f"iscsi://{target.port}/{target.iqn}",
    ):
        assert discover(rig, host) == luns
    text = rig.bassctl("discover", target.port).stdout
    assert f"ext4, UUID {uuid}\n  mailbox   LUN 2\n  held by   nobody\n" in text
    rig.mount(text.splitlines()[0]).umount()


def test_discover_says_who_holds_a_lun(rig, volume):
    host = volume.target.port
    mount = rig.mount(volume)
    key = mount.status()["features"]["reservation"]["reason"].removeprefix("key ")
    assert discover(rig, host)[1]["holder"]["state"] == "this_host"
    with Rig() as other:
        assert f"another host (key {key})" in other.bassctl("discover", host).stdout
    write_synced(mount, "file", marked(b"file"))
    assert mount.stats()["reconnects"] == 0
    mount.kill()
    assert discover(rig, host)[1]["holder"]["state"] == "dead_mount"


def test_discover_goes_on_past_a_target_that_refuses_and_has_its_own_secrets(rig):
    target = rig.volume(target=rig.target(chap=CHAP)).target
    target.admin("target", "new", "--tid=2", "--targetname", f"{target.iqn}-open")
    target.admin("logicalunit", "new", "--tid=2", "--lun=5", "-b", small_image(rig).path)
    target.admin("target", "bind", "--tid=2", "--initiator-address", "ALL")
    result = rig.bassctl("discover", target.port)
    assert result.stdout.startswith(f"iscsi://{target.port}/{target.iqn}-open/5\n")
    assert "CHAP" in result.stderr

    target.admin("account", "new", "--user", "finder", "--password", "secret-of-finder")
    target.admin("account", "bind", "--user", "finder")
    assert "cannot log in to discovery" in refusal(rig, "discover", target.port)
    secrets = (
        f"username = alice\npassword = {CHAP.password}\n"
        "discovery.sendtargets.auth.username = finder\n"
        "discovery.sendtargets.auth.password = secret-of-finder\n"
    )
    assert set(discover(rig, target.port, credentials_file(rig, secrets))) == {1, 5}


def test_discover_explains_a_wrong_host(rig):
    closed = rig.port()
    assert f"cannot connect to {closed}" in refusal(rig, "discover", closed)
    assert "brackets" in refusal(rig, "discover", "::1", status=2)
    assert "hunter2" not in refusal(rig, "discover", "me%hunter2@127.0.0.1", status=2)
