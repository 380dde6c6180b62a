"""overlay=DIR on kernels that cannot join detached mounts, and under systemd."""

import pytest

from tests.lab import Rig, Volume
from tests.lab.guest import Guest
from tests.lab.guest_volumes import configure, stats, status, url
from tests.lab.marks import long
from tests.lab.scribble import ORIGINAL, expected
from tests.vm.test_boot import add_to_fstab, was_unmounted

FILES = ("mail/f", "var/metrics/f", "beside/f")
SCOPE = "overlay=mail:var/metrics"


def filled_volume(rig: Rig) -> Volume:
    image = rig.image()
    image.write_files(dict.fromkeys(FILES, ORIGINAL))
    return rig.volume(image)


@pytest.mark.parametrize("guest", ["6.1", long("6.12")], indirect=True)
def test_units_stop_and_shut_down_cleanly(rig: Rig, guest: Guest) -> None:
    volumes = {name: filled_volume(rig) for name in ("data", "fstab")}
    configure(guest, "data", url(volumes["data"]), "max-age = 3600", SCOPE)
    add_to_fstab(guest, url(volumes["fstab"]), "fstab", "bass", f"max-age=3600,{SCOPE}")

    def scribble_on_all(seed: int) -> None:
        for name in volumes:
            assert status(guest, f"/srv/{name}")["state"] == "ok"
            for file in FILES:
                guest.run(f"scribble /srv/{name}/{file} {seed}")
            assert stats(guest, f"/srv/{name}")["absorbed_writes"] > 0

    guest.restart_with_systemd()
    assert guest.run("systemctl is-system-running --wait") == "running\n"
    scribble_on_all(1)
    guest.run("systemctl stop bass@data srv-fstab.mount")
    assert "/srv/" not in guest.run("cat /proc/mounts")
    guest.run("systemctl start bass@data srv-fstab.mount")
    scribble_on_all(2)
    guest.shut_down()

    assert guest.console.read_text().count("everything is durable") == 2 * len(volumes)
    for name, volume in volumes.items():
        assert was_unmounted(volume), name
        volume.image.fsck()
        for file in FILES:
            assert volume.image.read_file(file) == expected(1, 2), (name, file)
