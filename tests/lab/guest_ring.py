"""A guest's service that gets its ring from one line in its unit."""

from tests.lab import Rig, Volume, ring_service, wait_for
from tests.lab.guest import SHARED, Guest
from tests.lab.guest_volumes import stats, unit_state


def add_ring_service(guest: Guest, volume: Volume) -> None:
    """Before the guest has systemd, and mounts the volume at /srv/data."""
    with volume.image.mounted() as root:
        (root / "ring").write_bytes(ring_service.ORIGINAL)
        (root / "ring").chmod(0o666)
    guest.write(
        "/etc/systemd/system/ring.service",
        f"""
        [Service]
        User=nobody
        Environment=LD_PRELOAD=/usr/lib/bass/libbass-ring.so
        ExecStart={SHARED}/ring_service.py /srv/data/ring /tmp/ring-is-synced
        """,
    )


def check_ring_service(rig: Rig, guest: Guest, volume: Volume) -> None:
    def is_synced() -> bool:
        return guest.attempt("test -e /tmp/ring-is-synced").status == 0

    def has_failed() -> bool:
        return unit_state(guest, "ring") != "active"

    guest.run("systemctl start ring")
    wait_for(lambda: is_synced() or has_failed(), "the service's last sync", 240)
    assert is_synced(), guest.run("journalctl --sync; journalctl -u ring")
    crashed = volume.image.copy_between_writes(rig.directory("crash") / "lun.img")
    assert crashed.read_file("ring") == ring_service.expected()
    counts = stats(guest)
    assert counts["ring_writes"] > 0 and counts["ring_grants"] > 1
    guest.run("systemctl stop ring")
