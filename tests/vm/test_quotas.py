"""Quotas bind a user as they do below. This runs in a guest, as not every kernel has them."""

from tests.lab import MIB, Rig
from tests.lab.guest import BUILD, SHARED, Guest

MKFS = ("mkfs.ext4 -qF -b4096 -O quota", "mkfs.xfs -qf")
USER = "setpriv --reuid=5001 --regid=5001 --clear-groups"


def check_mode(guest: Guest, absorb: str) -> None:
    guest.run(f"bassctl mount /lower /srv -o absorb={absorb}")
    filling = guest.attempt(f"{USER} dd if=/dev/zero of=/srv/f bs=3000 count=1000")
    assert "error writing '/srv/f': Disk quota exceeded" in filling.output
    guest.run(f"sync /srv/f; echo new | {USER} dd of=/srv/f bs=100 seek=1 conv=notrunc,fsync")
    guest.run("bassctl umount /srv; grep -q new /lower/f")
    assert int(guest.run("stat -c %s /lower/f")) == MIB
    guest.run("rm /lower/f; sync -f /lower")


def test_the_write_that_exceeds_a_quota_fails_and_none_before_it(rig: Rig) -> None:
    guest = Guest("6.12", rig.directory("guest"), [BUILD / "bassd", BUILD / "bassctl"])
    rig.defer(guest.kill)
    guest.boot(systemd=False)
    guest.run(f"ln -s {SHARED}/* /usr/local/sbin; modprobe -a quota_v2 loop fuse xfs")
    for mkfs in MKFS:
        guest.run(f"{mkfs} /dev/vdb; mount -m -o usrquota /dev/vdb /lower; chmod 777 /lower")
        guest.run("xfs_quota -x -f -c 'limit bhard=1m 5001' /lower")
        for absorb in ("always", "never"):
            check_mode(guest, absorb)
        guest.run("umount /lower")
