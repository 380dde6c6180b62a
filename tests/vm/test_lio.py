"""LIO's reservations, which unlike tgt's belong to an initiator name and an ISID."""

import json

import pytest

from tests.lab.guest import Guest
from tests.lab.guest_volumes import assert_scribbled, status
from tests.lab.marks import long

TARGET = "iqn.2026-01.com.example:data"
EXPORT = f"""
    ip address add 192.0.2.10/32 dev lo
    modprobe -a target_core_iblock iscsi_target_mod
    mount -t configfs configfs /sys/kernel/config
    cd /sys/kernel/config/target
    store=$PWD/core/iblock_0/data group=iscsi/{TARGET}/tpgt_1
    mkdir -p $(cat dbroot)/pr $store $group/lun/lun_1 $group/np/192.0.2.10:3260
    echo udev_path=/dev/vdb >$store/control
    echo 1 >$store/enable
    ln -s $store $group/lun/lun_1/data
    echo 0 | tee $group/attrib/{{authentication,demo_mode_write_protect}}
    echo 1 | tee $group/attrib/generate_node_acls $group/enable
"""
MOUNT = f"bassctl mount iscsi://192.0.2.10/{TARGET}/1"
OTHER_HOST = "BASS_STATE_DIR=/var/lib/other"


def test_crashes_and_takeovers(guest: Guest) -> None:
    guest.run(f"mkfs.ext4 -q /dev/vdb 64M; mkdir /srv/data /srv/other {EXPORT}")
    guest.run(f"{MOUNT} /srv/data; scribble /srv/data/f")

    # Twice, because the second finds a reservation that was itself inherited.
    for seed in (1, 2):
        pids = " ".join(map(str, status(guest)["pids"]))
        guest.run(f"scribble /srv/data/f {seed} --sync; kill -KILL {pids}")
        guest.run(f"bassctl umount --force /srv/data; {MOUNT} /srv/data")

    # The new volume's login ends the old one's session, and must keep the reservation.
    guest.run("exec 3<>/srv/data/f; bassctl restart /srv/data; cmp /dev/fd/3 /srv/data/f")

    # A host with the same initiator name is refused, until it takes over and so fences the first.
    assert "takeover" in guest.attempt(f"{OTHER_HOST} {MOUNT} /srv/other").output
    guest.run(f"{OTHER_HOST} {MOUNT} /srv/other -o takeover")
    assert guest.attempt("scribble /srv/data/f 3 --sync").status != 0
    assert status(guest)["features"]["reservation"]["state"] == "failed"
    guest.attempt("bassctl umount --force /srv/data")

    guest.run("scribble /srv/other/f 4; bassctl umount /srv/other")
    guest.run("mount -o loop /dev/vdb /mnt")
    assert_scribbled(guest, "/mnt/f", 1, 2, 4)


@pytest.mark.parametrize("guest", ["6.12", long("6.1")], indirect=True)
def test_a_high_lun_is_discovered_with_its_holder(guest: Guest) -> None:
    """LIO reports LUN 257 as 0x0101, where SAM and tgt have 0x4101."""
    export = EXPORT.replace("lun_1", "lun_257")
    guest.run(f"mkfs.ext4 -q /dev/vdb 64M; mkdir /srv/data {export}")
    source, me = f"iscsi://192.0.2.10:3260/{TARGET}/257", "iqn.2026-01.com.example:db1"
    guest.run(f"bassctl mount {source} /srv/data -o initiator-name={me}; scribble /srv/data/f")
    (lun,) = json.loads(guest.run("bassctl discover 192.0.2.10 --json"))["luns"]
    assert (lun["source"], lun["holder"]["initiator_name"]) == (source, me)
    guest.run("umount /srv/data; mount -o loop /dev/vdb /mnt")
    assert_scribbled(guest, "/mnt/f")
