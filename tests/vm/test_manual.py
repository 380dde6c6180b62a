"""The manual's commands, as they stand. The guest is its own storage host."""

import re

import pytest

from tests.lab.checkout import CHECKOUT
from tests.lab.guest import Guest
from tests.lab.guest_volumes import assert_scribbled, await_mailbox, stats, status, unit_state
from tests.lab.manual import recipe
from tests.lab.marks import long

TARGET = "iqn.2026-01.com.example:data"
LIO_GROUP = f"/sys/kernel/config/target/iscsi/{TARGET}/tpgt_1"


def become_storage_host(guest: Guest) -> None:
    """Gives the guest the address and the volume that the examples name."""
    guest.restart_with_systemd()
    guest.run(
        """
        ip address add 192.0.2.10/32 dev lo
        mkdir /dev/vg0
        truncate -s 128M /var/tmp/volume
        ln -s $(losetup --find --show /var/tmp/volume) /dev/vg0/data
        """
    )


def start_volume(guest: Guest, mkfs: bool) -> None:
    command = recipe("getting-started.md", "Add the volume")
    said = guest.run(command if mkfs else command.replace("--mkfs ext4", ""))
    page = (CHECKOUT / "docs/getting-started.md").read_text()
    assert said in page and guest.run("cat /etc/bass/data.conf") in page
    print(guest.run(recipe("getting-started.md", "See it work")))


def test_getting_started_takes_five_commands() -> None:
    """The first two lines under "Install" are for the packages; the rest there is another way."""
    script = "".join(recipe("getting-started.md", "Install").splitlines(keepends=True)[:2])
    for heading in ("Give the credentials", "Find the LUN", "Add the volume"):
        script += recipe("getting-started.md", heading)
    commands = re.sub(r"\\\n|<<EOF\n.*?EOF", "", script, flags=re.DOTALL)
    assert len(re.findall(r"[\n;&|]+|\$\(", commands)) <= 5


def scribble_through_mailbox(guest: Guest, seed: int) -> None:
    await_mailbox(guest)
    before = stats(guest)["batches"]
    guest.run(f"scribble /srv/data/f {seed} --sync")
    assert stats(guest)["batches"] > before
    assert status(guest)["features"]["mailbox"]["state"] == "on"


def check_mailbox_comes_back(guest: Guest, seed: int, signal: str = "KILL") -> None:
    guest.run(f"systemctl kill --signal={signal} bass-target@data")
    guest.run(f"scribble /srv/data/f {seed} --sync")
    scribble_through_mailbox(guest, seed + 1)


def check_taken_lun_is_refused(guest: Guest) -> None:
    """The data LUN, named as the mailbox's by mistake, is not replaced."""
    hook = f"VOLUME=/dev/vg0/data TARGET={TARGET} MAILBOX_LUN=1 /usr/libexec/*/mailbox-lun"
    result = guest.attempt(f"truncate -s 1M /tmp/typo; {hook} add /tmp/typo")
    assert result.status == 1 and "LUN 1 is taken" in result.output
    guest.run(f"{hook} remove /tmp/typo")


def check_grow(guest: Guest, rescan: str, seed: int) -> None:
    guest.run(f"truncate -s 512M /var/tmp/volume; losetup --set-capacity /dev/vg0/data; {rescan}")
    guest.run(recipe("operations.md", "Grow a volume"))
    # More than fitted before, so that the mailbox writes beyond the old end.
    guest.run("fallocate -l 300M /srv/data/filler; mv /srv/data/f /tmp; cp /tmp/f /srv/data; sync")
    scribble_through_mailbox(guest, seed)


@pytest.mark.parametrize("guest", ["6.12"], indirect=True)
def test_new_volume_on_tgt(guest: Guest) -> None:
    become_storage_host(guest)
    guest.run(recipe("storage-host.md", "Export the volume with tgt"))
    guest.run(recipe("getting-started.md", "Give the credentials"))
    assert f"{TARGET}/1\n" in guest.run(recipe("getting-started.md", "Find the LUN"))
    start_volume(guest, mkfs=True)
    assert status(guest)["features"]["mailbox"]["state"] != "on"

    guest.run("scribble /srv/data/f; bassctl flush /srv/data")
    guest.run(recipe("storage-host.md", "Add the mailbox"))
    scribble_through_mailbox(guest, 1)
    check_mailbox_comes_back(guest, 2, "STOP")  # the watchdog has to end it
    check_taken_lun_is_refused(guest)
    # A target whose name sorts first would take the number, and so the serial, of ours.
    guest.run("printf '<target iqn.2000-01.com.example:a>\\n</target>\\n' >/etc/tgt/conf.d/a.conf")
    check_grow(guest, "systemctl restart tgt", 4)
    guest.run("mount -o remount,ro /srv/data; mount -o remount,rw /srv/data")
    assert guest.attempt("mount -o remount,commit=7 /srv/data").status == 32

    snapshot = recipe("operations.md", "Take a snapshot")
    guest.run("scribble /srv/data/f 5")
    guest.run(snapshot.replace("# Take", "cp --sparse=always /var/tmp/volume /var/tmp/snapshot #"))
    guest.run("e2fsck -fn /var/tmp/snapshot; mount -o loop,ro,noload /var/tmp/snapshot /mnt")
    assert_scribbled(guest, "/mnt/f", 1, 2, 3, 4, 5)

    guest.run(recipe("operations.md", "Check the file system"))
    assert guest.run("cat /srv/data/greeting") == "hello\n"


@pytest.mark.parametrize("guest", ["6.1", long("6.12")], indirect=True)
def test_migration_on_lio(guest: Guest) -> None:
    become_storage_host(guest)
    guest.run("mkfs.ext4 -q -L data /dev/vg0/data")
    guest.run(recipe("storage-host.md", "Export the volume with LIO"))
    guest.run(
        f"""
        echo InitiatorName=iqn.2026-01.com.example:db1 >/etc/iscsi/initiatorname.iscsi
        node="iscsiadm -m node -T {TARGET} -p 192.0.2.10"
        $node -o new
        $node -o update -n node.session.auth.authmethod -v CHAP \\
            -n node.session.auth.username -v db1 -n node.session.auth.password -v change-this-secret
        $node --login
        mkdir /srv/data
        echo /dev/disk/by-path/ip-192.0.2.10:3260-iscsi-{TARGET}-lun-1 /srv/data ext4 _netdev \\
            >>/etc/fstab
        systemctl daemon-reload
        systemctl start srv-data.mount
        scribble /srv/data/f
        """
    )

    # One more initiator, which may only read.
    reader = f"{LIO_GROUP}/acls/iqn.2026-01.com.example:backup"
    guest.run(
        f"""
        mkdir -p {reader}/lun_1
        ln -s {LIO_GROUP}/lun/lun_1 {reader}/lun_1/data
        echo 1 >{reader}/lun_1/write_protect
        """
    )
    guest.run(recipe("storage-host.md", "Add the mailbox"))
    assert "lun_2" not in guest.run(f"ls {reader}")

    guest.run(recipe("getting-started.md", "Give the credentials"))
    guest.run(recipe("migration.md", "Onto BASS"))
    start_volume(guest, mkfs=False)
    scribble_through_mailbox(guest, 1)
    check_mailbox_comes_back(guest, 2)
    check_taken_lun_is_refused(guest)
    check_grow(guest, "true", 4)

    guest.run("scribble /srv/data/f 5")
    guest.run(recipe("migration.md", "Off BASS"))
    assert unit_state(guest, "bass@data") == "inactive"
    assert guest.run("findmnt -no SOURCE /srv/data").startswith("/dev/sd")
    assert_scribbled(guest, "/srv/data/f", 1, 2, 3, 4, 5)
    guest.run("scribble /srv/data/f 6 --sync")

    # A guest that dies, and whose state is lost with it.
    guest.run(recipe("migration.md", "Onto BASS"))
    guest.run("mv /etc/bass/data.conf.off /etc/bass/data.conf; systemctl start bass@data")
    guest.run("scribble /srv/data/f 7 --sync")
    guest.run(
        "systemctl kill --signal=KILL bass@data; systemctl stop bass@data; rm -r /var/lib/bass"
    )
    holder = "cat /sys/kernel/config/target/core/iblock_*/data/pr/res_holder"
    assert "example:db1" in guest.run(holder)
    guest.run(recipe("migration.md", "If the guest is gone"))
    assert "No SPC-3 Reservation" in guest.run(holder)

    # As at a reboot: the saved configuration has the mailbox in it, but its file is not there.
    guest.run("targetcli saveconfig; systemctl stop rtslib-fb-targetctl; rm -r /run/bass-target")
    guest.run("systemctl start rtslib-fb-targetctl; systemctl start bass-target@data bass@data")
    scribble_through_mailbox(guest, 8)
    guest.run("systemctl stop bass@data; cp --sparse=always /var/tmp/volume /var/tmp/copy")
    guest.run("e2fsck -fn /var/tmp/copy; mount -o loop /var/tmp/copy /mnt")
    assert_scribbled(guest, "/mnt/f", *range(1, 9))
