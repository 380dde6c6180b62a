"""The units and packages under a running systemd."""

import sqlite3
from contextlib import closing

import pytest

from tests.lab import Rig, Volume, wait_for
from tests.lab.guest import SHARED, Guest
from tests.lab.guest_ring import add_ring_service, check_ring_service
from tests.lab.guest_volumes import (
    add_database,
    assert_scribbled,
    configure,
    status,
    unit_state,
    url,
    volume_with_file,
)
from tests.lab.scribble import expected


def is_mounted(guest: Guest, path: str) -> bool:
    return f" {path} " in guest.run("cat /proc/self/mountinfo")


def check_bad_configuration(guest: Guest) -> None:
    """It is named in the journal and not tried again, and the other volumes are left alone."""
    configure(guest, "bad", "/mnt", "memory = plenty")
    pids = status(guest)["pids"]
    assert guest.attempt("systemctl reload bass").status != 0
    assert unit_state(guest, "bass@bad") == "failed"
    assert "/etc/bass/bad.conf:4" in guest.run("journalctl --sync; journalctl -u bass@bad")
    assert status(guest)["pids"] == pids
    guest.run("rm /etc/bass/bad.conf")


def check_restart_and_stop(guest: Guest) -> None:
    pids = status(guest)["pids"]
    guest.run("systemctl restart bass")
    wait_for(lambda: unit_state(guest, "mariadb") == "active", "the database to come back", 120)
    assert status(guest)["pids"] != pids
    guest.run("systemctl stop bass; ! grep /srv/data /proc/self/mountinfo")
    assert unit_state(guest, "mariadb") == "inactive"
    guest.run("systemctl start bass mariadb")


def check_death(guest: Guest, pid: int) -> None:
    """The database stops, and the volume comes back by itself."""
    guest.run(f"kill -KILL {pid}")
    wait_for(lambda: unit_state(guest, "mariadb") in ("inactive", "failed"), "the database", 120)
    wait_for(lambda: unit_state(guest, "bass@data") == "active", "the volume to come back", 120)
    assert pid not in status(guest)["pids"]
    guest.run("systemctl start mariadb")


def await_commits(guest: Guest) -> int:
    def committed() -> int:
        return int(guest.run("cat /run/committed 2>/dev/null || echo 0"))

    goal = committed() + 5
    wait_for(lambda: committed() >= goal or unit_state(guest, "ledger") != "active", "commits", 120)
    assert unit_state(guest, "ledger") == "active", guest.run("journalctl -u ledger")
    return goal


def check_upgrade(guest: Guest) -> None:
    """Installing the package restarts nothing."""
    processes = "systemctl show --value -p MainPID bass@data mariadb"
    before = guest.run(processes)
    guest.run(
        f"""
        dpkg-deb -R {SHARED}/bass_*.deb /tmp/next
        sed -i '/^Version:/s/$/+next/' /tmp/next/DEBIAN/control
        dpkg-deb -Znone -b /tmp/next /tmp/next.deb
        dpkg -i /tmp/next.deb
        """
    )
    assert guest.run(processes) == before
    assert "(deleted)" in guest.run(f"readlink /proc/{before.split()[0]}/exe")
    assert status(guest)["state"] == "ok"


def check_reload(guest: Guest, volume: Volume) -> None:
    """The installed version and the edited file take over, and no bound service notices."""
    services = "systemctl show --value -p InvocationID bass@data mariadb ledger"
    before = guest.run(services)
    configure(guest, "data", url(volume), "compress = off")
    guest.run("systemctl reload bass@data")
    report = status(guest)
    assert report["features"]["compress"]["reason"] == "compress=off"
    programs = guest.run("readlink " + " ".join(f"/proc/{pid}/exe" for pid in report["pids"]))
    assert programs.split() == ["/usr/sbin/bassd"] * 2
    await_commits(guest)

    configure(guest, "data", url(volume), "overlay = off")
    assert guest.attempt("systemctl reload bass@data").status != 0
    assert "overlay cannot change" in guest.run("journalctl --sync; journalctl -u bass@data")
    configure(guest, "data", url(volume))
    assert status(guest)["pids"] == report["pids"]
    assert guest.run(services) == before


@pytest.mark.parametrize("guest", ["6.1"], indirect=True)
def test_life_of_a_volume(rig: Rig, guest: Guest) -> None:
    """One story, because each boot is slow."""
    volume = volume_with_file(rig)
    configure(guest, "data", url(volume))
    add_database(guest)
    add_ring_service(guest, volume)

    # The target is late.
    volume.network.refuse()
    guest.restart_with_systemd()
    guest.attempt("systemctl is-system-running --wait")
    assert unit_state(guest, "mariadb") == "inactive"
    volume.network.resume()
    wait_for(lambda: unit_state(guest, "bass@data") == "active", "the volume", 120)
    guest.run("systemctl start bass mariadb")

    check_ring_service(rig, guest, volume)
    check_bad_configuration(guest)
    check_restart_and_stop(guest)
    guest.run("scribble /srv/data/f 1 --sync")
    for process in (0, 1):
        check_death(guest, status(guest)["pids"][process])
        assert_scribbled(guest, "/srv/data/f", 1)
    guest.run(
        "systemd-run --unit ledger -p BindsTo=bass@data.service -p After=bass@data.service "
        f"{SHARED}/transactions.py /srv/data/ledger.db /run/committed"
    )
    await_commits(guest)
    check_upgrade(guest)
    check_reload(guest, volume)
    committed = await_commits(guest)

    # systemd must still wait for what is not synced.
    guest.run("scribble /srv/data/f 2; systemctl stop bass@data")
    volume.image.fsck()
    guest.run("systemctl start bass@data; scribble /srv/data/f 3; dpkg --purge bass")
    assert not is_mounted(guest, "/srv/data")
    volume.image.fsck()
    assert volume.image.read_file("f") == expected(1, 2, 3)
    with volume.image.mounted() as root, closing(sqlite3.connect(root / "ledger.db")) as ledger:
        assert ledger.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        count, last = ledger.execute("SELECT count(*), max(number) FROM rows").fetchone()
    assert count == last >= committed
