"""LUKS, LVM, ext4 and the overlay on an attached LUN, built as docs/stacking.md says."""

import os

import pytest

from tests.lab import MIB, Image, Rig, Volume, wait_for
from tests.lab.guest import Guest
from tests.lab.guest_volumes import (
    add_database,
    assert_scribbled,
    kernel_disk,
    stats,
    status,
    unit_state,
    url,
)
from tests.lab.manual import recipe

EXAMPLE_URL = "iscsi://192.0.2.10/iqn.2026-01.com.example:data/1"
CHEAP_KEY = "luksFormat --pbkdf pbkdf2 --pbkdf-force-iterations 1000"
DEVICE = "/dev/bass/vault"
KEY = "/etc/cryptsetup-keys.d/vault.key"


def add_slow_database(guest: Guest) -> None:
    """Its last write comes only after a pause, which the stack must wait out."""
    add_database(guest)
    guest.run("sed -i 's/^ExecStop=/ExecStop=sleep 3\\n&/' /etc/systemd/system/mariadb.service")


def build_stack(guest: Guest, volume: Volume) -> None:
    guest.run(recipe("stacking.md", "Attach the LUN").replace(EXAMPLE_URL, url(volume)))
    guest.run(recipe("stacking.md", "Make the stack").replace("luksFormat", CHEAP_KEY))
    guest.run("scribble /srv/data/f; sync; echo 1 >/proc/sys/vm/drop_caches")
    # With so high an age, only the stop or a sync can send what is held.
    overlay = recipe("stacking.md", "Put the overlay on top")
    guest.run(overlay.replace("add data /srv/data", "add data /srv/data -o max-age=3600"))
    guest.run("systemctl start mariadb")


def check_shutdown(guest: Guest) -> None:
    assert "local-fs.target" not in guest.run("scribble /srv/data/f 1; systemctl show /srv/data")
    assert stats(guest)["held_bytes"] > 0
    guest.shut_down()
    console = guest.console.read_text(errors="replace")
    assert console.count("everything is durable") == 2
    assert [word for word in ("Failed with result", "in use", "I/O error") if word in console] == []


def check_deltas_survive(guest: Guest) -> None:
    """A block that is rewritten in place with one new byte costs a sector, not a block."""
    rewrite = "printf $byte | dd of=/srv/data/page conv=notrunc,fdatasync status=none"
    guest.run("head -c 4096 /dev/urandom >/srv/data/page; scribble /srv/data/f 2 --sync; sync")
    before = stats(guest, DEVICE)
    guest.run(f"for byte in a b c d; do {rewrite}; done")
    after = stats(guest, DEVICE)
    written, sent = (after[name] - before[name] for name in ("written_bytes", "sent_bytes"))
    assert written - sent > 3 * 3072


def check_death(guest: Guest) -> None:
    """The whole stack comes back by itself."""
    overlay_pids = status(guest)["pids"]
    guest.run(f"kill -KILL {status(guest, DEVICE)['pids'][0]}")
    pid = "systemctl show --value -p MainPID bass@data"
    wait_for(
        lambda: int(guest.run(f"sleep 1; {pid}")) not in (0, *overlay_pids), "the overlay", 180
    )
    guest.run("systemctl start mariadb")


def check_grow(guest: Guest, volume: Volume) -> None:
    os.truncate(volume.image.path, 800 * MIB)
    volume.target.restart()
    guest.run(recipe("stacking.md", "Grow the stack"))
    assert int(guest.run("df --output=size /srv/data | tail -n 1")) * 1024 > 640 * MIB


def check_stop(guest: Guest) -> None:
    guest.run("rm -f /srv/data/last-words; scribble /srv/data/f 3; systemctl stop bass@vault")
    assert {unit_state(guest, unit) for unit in ("mariadb", "bass@vault")} == {"inactive"}
    assert guest.run("dmsetup ls") == "No devices found\n"
    guest.run(f"udevadm settle; test ! -L {DEVICE}")


def check_without_bass(rig: Rig, guest: Guest, image: Image, *seeds: int) -> None:
    with kernel_disk(guest, rig.volume(image, mailbox=False)) as disk:
        guest.run(f"cryptsetup open -d {KEY} {disk} plain; udevadm settle; vgchange -ay secure")
        assert "needs_recovery" not in guest.run("dumpe2fs -h /dev/secure/data")
        guest.run("e2fsck -fn /dev/secure/data; mount -o ro /dev/secure/data /mnt")
        assert_scribbled(guest, "/mnt/f", *seeds)
        assert guest.run("cat /mnt/last-words") == "goodbye\n"
        guest.run("umount /mnt; vgchange -an secure; cryptsetup close plain")


@pytest.mark.parametrize("guest", ["6.12"], indirect=True)
def test_life_of_a_stack(rig: Rig, guest: Guest) -> None:
    """One story, because each boot is slow."""
    volume = rig.volume(rig.image(None, 640 * MIB))
    guest.restart_with_systemd()
    add_slow_database(guest)
    build_stack(guest, volume)
    check_shutdown(guest)
    after_shutdown = volume.image.copy(rig.path / "after-shutdown.img")

    guest.boot()
    assert guest.run("systemctl is-system-running --wait") == "running\n"
    assert {unit_state(guest, unit) for unit in ("dev-bass-vault.device", "mariadb")} == {"active"}
    check_deltas_survive(guest)
    check_death(guest)
    check_grow(guest, volume)
    check_stop(guest)

    check_without_bass(rig, guest, after_shutdown, 1)
    check_without_bass(rig, guest, volume.image, 1, 2, 3)
