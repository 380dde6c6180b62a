"""Volumes come up at boot, go down in order, and keep what was synced when the power goes."""

import pytest

from tests.lab import Rig, Volume, run
from tests.lab.guest import HOST_ADDRESS, Guest
from tests.lab.guest_ring import add_ring_service, check_ring_service
from tests.lab.guest_volumes import (
    add_database,
    assert_scribbled,
    configure,
    stats,
    status,
    unit_state,
    url,
    volume_with_file,
)
from tests.lab.manual import recipe
from tests.lab.marks import long
from tests.lab.scribble import expected


def add_to_fstab(guest: Guest, source: str, name: str, fs: str, options: str) -> None:
    guest.run(f"mkdir /srv/{name}; echo {source} /srv/{name} {fs} _netdev,{options} >>/etc/fstab")


def attach_with_open_iscsi(guest: Guest, volume: Volume, name: str) -> None:
    node = f"iscsiadm -m node -T {volume.target.iqn} -p {HOST_ADDRESS}:{volume.network.port.number}"
    guest.run(
        f"""
        {node} -o new
        {node} -o update -n node.startup -v automatic
        systemctl enable iscsid open-iscsi
        """
    )
    uuid = run("blkid", "-p", "-sUUID", "-ovalue", volume.image.path).stdout.strip()
    add_to_fstab(guest, f"UUID={uuid}", name, "ext4", "defaults")


def was_unmounted(volume: Volume) -> bool:
    return "needs_recovery" not in run("dumpe2fs", "-h", volume.image.path).stdout


@pytest.mark.parametrize("guest", ["6.12", long("6.1")], indirect=True)
def test_shutdown_and_power_loss(rig: Rig, guest: Guest) -> None:
    volumes = {name: volume_with_file(rig) for name in ("data", "fstab", "native")}
    volumes["disk"] = volume_with_file(rig, mailbox=False)
    # With so high an age, only the unmount or a sync can send what is held.
    configure(guest, "data", url(volumes["data"]), "max-age = 3600")
    add_to_fstab(guest, url(volumes["fstab"]), "fstab", "bass", "max-age=3600")
    add_to_fstab(guest, url(volumes["native"]), "native", "bass", "max-age=3600,overlay=off")
    attach_with_open_iscsi(guest, volumes["disk"], "disk")
    add_database(guest)
    add_ring_service(guest, volumes["data"])

    def assert_all_up() -> None:
        assert guest.run("systemctl is-system-running --wait") == "running\n"
        assert unit_state(guest, "mariadb") == "active"

    guest.restart_with_systemd()
    assert_all_up()
    check_ring_service(rig, guest, volumes["data"])
    guest.run(recipe("getting-started.md", "Use a disk that the kernel attached"))
    guest.run("mount --all")
    for name in volumes:
        guest.run(f"scribble /srv/{name}/f 1")
    assert stats(guest, "/srv/disk")["waits_avoided"] > 0
    assert stats(guest)["held_bytes"] > 0
    guest.shut_down()

    assert guest.console.read_text().count("everything is durable") == len(volumes)
    for name, volume in volumes.items():
        assert was_unmounted(volume), name
        volume.image.fsck()
        assert volume.image.read_file("f") == expected(1), name
    assert volumes["data"].image.read_file("last-words") == b"goodbye\n"

    guest.boot()
    assert_all_up()
    for name in volumes:
        assert status(guest, f"/srv/{name}")["state"] == "ok"
        guest.run(f"scribble /srv/{name}/f 2 --sync")
    guest.kill()

    for name, volume in volumes.items():
        assert not was_unmounted(volume), name
        crashed = volume.image.copy(rig.path / f"{name}.img")
        assert crashed.read_file("f") == expected(1, 2), name
        crashed.fsck()

    # The target still has the reservations of the dead guest, which knows them for its own.
    guest.boot()
    assert_all_up()
    for name in volumes:
        assert_scribbled(guest, f"/srv/{name}/f", 1, 2)
