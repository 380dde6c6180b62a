"""Volumes that a QEMU guest mounts: setting them up, and asking about them."""

import contextlib
import hashlib
import json
from collections.abc import Iterator
from typing import Any

from tests.lab import Rig, Volume, wait_for
from tests.lab.guest import HOST_ADDRESS, Guest
from tests.lab.manual import recipe
from tests.lab.scribble import ORIGINAL, expected


def volume_with_file(rig: Rig, fs: str = "ext4", **options: Any) -> Volume:
    """A volume on the host whose file "f" is there to be scribbled on."""
    image = rig.image(fs)
    image.write_files({"f": ORIGINAL})
    return rig.volume(image, **options)


def url(volume: Volume) -> str:
    return volume.url.replace("127.0.0.1", HOST_ADDRESS)


@contextlib.contextmanager
def kernel_disk(guest: Guest, volume: Volume) -> Iterator[str]:
    """The volume as the guest's only SCSI disk, through open-iscsi."""
    node = f"iscsiadm -m node -T {volume.target.iqn} -p {HOST_ADDRESS}:{volume.network.port.number}"
    guest.run(f"{node} -o new; {node} --login; until test -b /dev/sda; do sleep 0.1; done")
    yield "/dev/sda"
    guest.run(f"{node} --logout")


def configure(guest: Guest, name: str, source: str, *options: str) -> None:
    """Has bass.service mount the source at /srv/NAME."""
    lines = ["[volume]", f"source = {source}", f"mountpoint = /srv/{name}", *options]
    guest.run(f"mkdir -p /srv/{name}")
    guest.write(f"/etc/bass/{name}.conf", "\n".join(lines))


def add_database(guest: Guest) -> None:
    """A service that is bound to the volume "data" as the manual says, and writes as it stops."""
    guest.write(
        "/etc/systemd/system/mariadb.service",
        """
        [Service]
        ExecStartPre=test -f /srv/data/f
        ExecStart=sh -c 'exec sleep infinity 3<>/srv/data/f'
        ExecStop=sh -c 'echo goodbye >/srv/data/last-words'
        [Install]
        WantedBy=multi-user.target
        """,
    )
    binding = recipe("operations.md", "Bind a service to a volume")
    guest.run(f"export SYSTEMD_OFFLINE=1\n{binding}systemctl enable mariadb")


def status(guest: Guest, mountpoint: str = "/srv/data") -> dict[str, Any]:
    return dict(json.loads(guest.attempt(f"bassctl status {mountpoint} --json").output))


def stats(guest: Guest, mountpoint: str = "/srv/data") -> dict[str, Any]:
    return dict(json.loads(guest.run(f"bassctl stats {mountpoint} --json")))


def unit_state(guest: Guest, unit: str) -> str:
    return guest.attempt(f"systemctl is-active {unit}").output.strip()


def await_mailbox(guest: Guest) -> None:
    def in_use() -> bool:
        # It is tested by a write.
        guest.run("date >/srv/data/clock; sync /srv/data/clock")
        return bool(status(guest)["features"]["mailbox"]["state"] == "on")

    wait_for(in_use, "the mailbox", timeout=120)


def assert_scribbled(guest: Guest, path: str, *seeds: int) -> None:
    digest = hashlib.md5(expected(*seeds)).hexdigest()
    assert guest.run(f"md5sum <{path}").split()[0] == digest
