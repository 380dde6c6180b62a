"""Paths on LIO, whose portal groups are separate target ports, each with an ALUA state."""

import json

import pytest

from tests.lab import wait_for
from tests.lab.guest import KERNELS, Guest
from tests.lab.guest_volumes import assert_scribbled, await_mailbox, stats, status

TARGET = "iqn.2026-01.com.example:data"
CONFIG = "/sys/kernel/config/target"
OPTIMIZED, NOT_OPTIMIZED, STANDBY, UNAVAILABLE, TRANSITIONING = 0, 1, 2, 3, 15

# The first group has two portals, and the second one.
EXPORT = f"""
    mkfs.ext4 -q /dev/vdb 64M
    mkdir /srv/data
    for host in 11 12 21; do ip address add 192.0.2.$host/32 dev lo; done
    setsid bass-target /dev/vdb /run/mailbox >/run/bass-target.log 2>&1 </dev/null &
    modprobe -a target_core_iblock target_core_file iscsi_target_mod
    mount -t configfs configfs /sys/kernel/config
    cd {CONFIG}
    data=$PWD/core/iblock_0/data mailbox=$PWD/core/fileio_0/mailbox
    mkdir -p $(cat dbroot)/pr $data $mailbox
    echo udev_path=/dev/vdb >$data/control
    until test -s /run/mailbox; do sleep 0.1; done
    echo fd_dev_name=/run/mailbox,fd_dev_size=$(stat -c %s /run/mailbox) >$mailbox/control
    echo 1 | tee $data/enable $mailbox/enable
    echo BASS-MAILBOX >$mailbox/wwn/product_id
    for n in 1 2; do
        group=iscsi/{TARGET}/tpgt_$n
        mkdir -p $data/alua/port$n $group/lun/lun_{{1,2}} $group/np/192.0.2.${{n}}1:3260
        echo $n >$data/alua/port$n/tg_pt_gp_id
        echo 0 >$data/alua/port$n/nonop_delay_msecs
        ln -s $data $group/lun/lun_1/data
        ln -s $mailbox $group/lun/lun_2/mailbox
        echo port$n >$group/lun/lun_1/alua_tg_pt_gp
        echo 0 | tee $group/attrib/{{authentication,demo_mode_write_protect}}
        echo 1 | tee $group/attrib/{{generate_node_acls,cache_dynamic_acls}} $group/enable
    done
    mkdir iscsi/{TARGET}/tpgt_1/np/192.0.2.12:3260
"""


def set_ports(guest: Guest, first: int, second: int) -> None:
    state = f"{CONFIG}/core/iblock_0/data/alua/port%d/alua_access_state"
    guest.run(f"echo {second} >{state % 2}; echo {first} >{state % 1}")


def await_paths(guest: Guest, *states: str) -> None:
    def states_now() -> list[str]:
        return [path["state"] for path in status(guest)["paths"]]

    wait_for(lambda: states_now() == list(states), f"the paths to be {states}", timeout=120)


@pytest.mark.parametrize("guest", KERNELS[:1], indirect=True)
def test_a_mount_follows_the_states_of_the_ports(guest: Guest) -> None:
    guest.run(EXPORT)
    (lun,) = json.loads(guest.run("bassctl discover 192.0.2.11 --json"))["luns"]
    assert lun["portal_options"] == "portal=192.0.2.12:3260,portal=192.0.2.21:3260"

    set_ports(guest, STANDBY, OPTIMIZED)
    assert "on standby" in guest.attempt(f"bassctl mount {lun['source']} /srv/data").output
    guest.write("/etc/fstab", f"{lun['source']} /srv/data bass bpf=off,{lun['portal_options']}")
    guest.run("mount /srv/data; scribble /srv/data/f")
    await_paths(guest, "standby", "standby", "active")

    # It leaves a port that works for a better one, and then one that no longer works.
    set_ports(guest, OPTIMIZED, NOT_OPTIMIZED)
    await_paths(guest, "active", "ready", "ready")
    assert [path["optimized"] for path in status(guest)["paths"]] == [True, True, False]
    await_mailbox(guest)
    set_ports(guest, UNAVAILABLE, NOT_OPTIMIZED)
    guest.run("scribble /srv/data/f 1 --sync")
    await_paths(guest, "unavailable", "unavailable", "active")

    # A transition is waited out.
    reconnects = stats(guest)["reconnects"]
    set_ports(guest, UNAVAILABLE, TRANSITIONING)
    guest.run("(scribble /srv/data/f 2 --sync; echo $? >/run/result) >/dev/null 2>&1 &")
    await_paths(guest, "unavailable", "unavailable", "transitioning")
    set_ports(guest, STANDBY, OPTIMIZED)
    assert guest.run("until test -s /run/result; do sleep 0.1; done; cat /run/result") == "0\n"
    assert stats(guest)["reconnects"] == reconnects

    # The old session lives on at its port, behind a link that has gone silent.
    set_ports(guest, NOT_OPTIMIZED, OPTIMIZED)
    await_paths(guest, "ready", "ready", "active")
    link = "192.0.2.21 table local"
    guest.run(f"ip route replace blackhole {link}; scribble /srv/data/f 3 --sync")
    await_paths(guest, "active", "ready", "down")
    await_mailbox(guest)
    guest.run(f"ip route replace local {link} dev lo; scribble /srv/data/f 4 --sync")

    guest.run("bassctl umount /srv/data; mount -o loop,ro /dev/vdb /mnt")
    assert_scribbled(guest, "/mnt/f", 1, 2, 3, 4)
    assert "No SPC-3 Reservation" in guest.run(f"cat {CONFIG}/core/iblock_0/data/pr/res_holder")
