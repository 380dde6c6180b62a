"""Each kernel gets the fast paths that it can have, and `status` names the ones that it cannot."""

import json

import pytest

from tests.lab import Rig
from tests.lab.guest import Guest
from tests.lab.guest_volumes import (
    assert_scribbled,
    await_mailbox,
    stats,
    status,
    url,
    volume_with_file,
)
from tests.lab.marks import long
from tests.lab.scribble import PAGE_SIZE, WRITE_SIZE, WRITES, expected

MISSING = {"6.1": {"passthrough", "patch", "prefetch", "syncfs"}, "6.12": {"syncfs"}}


@pytest.mark.parametrize("fs", ["ext4", "xfs"])
def test_fast_paths(rig: Rig, guest: Guest, fs: str) -> None:
    volume = volume_with_file(rig, fs)

    def mount(options: str) -> None:
        guest.run(f"mkdir -p /srv/data; bassctl mount {url(volume)} /srv/data -o {options}")
        await_mailbox(guest)

    def bytes_per_write(seed: int) -> float:
        before = volume.network.traffic()
        guest.run(f"scribble /srv/data/f {seed} --sync")
        return (volume.network.traffic() - before).total / WRITES

    verdict = guest.attempt(f"bassctl check {url(volume)} -o idmap")
    assert (
        ("needs Linux 6.12" in verdict.output) == (verdict.status != 0) == (guest.kernel == "6.1")
    )

    mount("defaults")
    report = status(guest)
    missing = {name: it for name, it in report["features"].items() if it["state"] != "on"}
    assert report["state"] == "ok"
    assert set(missing) == MISSING[guest.kernel]
    assert all(feature["reason"] for feature in missing.values())

    # Cold. Without patches, a sector or two must be read for each write.
    assert bytes_per_write(1) < (1500 if "patch" in missing else 3 * WRITE_SIZE)
    assert stats(guest)["waits_avoided"] == WRITES
    assert_scribbled(guest, "/srv/data/f", 1)
    guest.run("bassctl umount /srv/data")

    # Cached, so that only eBPF can know the bytes.
    mount("absorb=never,diff=off,compress=off")
    # By writing: on 6.1, XFS's readahead makes large folios, which it writes back whole.
    guest.run("cd /srv/data; dd if=f of=copy bs=64k; mv copy f; sync f .")
    assert bytes_per_write(2) < 4 * WRITE_SIZE
    assert stats(guest)["hint_hits"] >= WRITES
    guest.run("bassctl umount /srv/data")

    mount("absorb=never,diff=off,compress=off,bpf=off")
    assert_scribbled(guest, "/srv/data/f", 1, 2)
    assert bytes_per_write(3) > PAGE_SIZE
    guest.run("bassctl umount /srv/data")

    volume.image.fsck()
    assert volume.image.read_file("f") == expected(1, 2, 3)


@pytest.mark.parametrize("fs", ["ext4", "xfs"])
def test_the_probe_advises_alike_with_the_overlay_and_without(guest: Guest, fs: str) -> None:
    guest.run(f"""
        mkfs.{fs} -q /dev/vdb; mkdir -p /srv/data; mount /dev/vdb /srv/data; mkdir /srv/data/mail
        for box in $(seq 30); do printf %5000s >/srv/data/mail/$box; done
    """)
    for overlay in (False, True):
        output = guest.run(f"""
            umount /srv/data; mount /dev/vdb /srv/data; rm -f /tmp/progress
            {"bassctl mount /srv/data /srv/data >/dev/null" * overlay}
            bassctl probe /srv/data --json --duration=1h >/tmp/report 2>/tmp/progress &
            until grep -qs Watching /tmp/progress; do kill -0 $!; sleep 0.2; done
            for box in $(seq 30); do echo hello >>/srv/data/mail/$box; done
            sync /srv/data/mail/1
            kill $!; wait $!; cat /tmp/report
        """)
        report = json.loads(output[output.index("{") :])
        assert report["waits_avoided" if overlay else "blocked_writes"] == report["writes"] == 30
        assert report["verdict"]["advised_overlay"]["spared_writes"] == 30
        assert report["sync_seconds"] > 0
        assert report["misses_fuse"] == (overlay and guest.kernel == "6.1")
        assert (report["fuse_requests"] > 0) == (overlay and guest.kernel != "6.1")


def test_the_probe_finds_who_gains_from_bassctl_run(guest: Guest) -> None:
    output = guest.run("""
        mkfs.ext4 -q /dev/vdb; mkdir -p /srv/data; mount /dev/vdb /srv/data
        for name in alone shared; do head -c 4M /dev/zero >/srv/data/$name; done
        umount /srv/data; mount /dev/vdb /srv/data
        bassctl mount /srv/data /srv/data; cd /srv/data
        bassctl probe . --json --duration=1h >/tmp/report 2>/tmp/progress &
        probe=$!
        until grep -qs Watching /tmp/progress; do kill -0 $probe; sleep 0.2; done
        overwrite() { dd if=/dev/zero of=$1 bs=4000 count=1000 conv=notrunc status=none; }
        overwrite alone
        overwrite shared 3<shared
        syncs='import os; fd = os.open("shared", 0); [os.fsync(fd) for _ in range(200)]'
        seq 4 | xargs -P4 -I@ python3 -c "$syncs"
        kill $probe; wait $probe; cat /tmp/report
    """)
    programs = json.loads(output[output.index("{") :])["verdict"]["run_programs"]
    assert {it["name"]: it["reasons"] for it in programs} == {"dd": ["ring"], "python3": ["syncs"]}
    assert sum(it["ring_writes"] for it in programs) <= 1000 - 16


@pytest.mark.parametrize("fs", ["ext4", long("xfs")])
def test_the_probe_tries_caches(guest: Guest, fs: str) -> None:
    output = guest.run(f"""
        mkfs.{fs} -q /dev/vdb; mkdir -p /srv/data; mount /dev/vdb /srv/data; cd /srv/data
        head -c 2M /dev/zero >table; head -c 8M /dev/zero >archive; sync -f .
        bassctl probe . --cache-size=4M --json --duration=1h >/tmp/report 2>/tmp/progress &
        until grep -qs Watching /tmp/progress; do kill -0 $!; sleep 0.2; done
        dd if=table of=/dev/null bs=64k iflag=direct status=none
        ionice -c3 dd if=archive of=/dev/null bs=64k iflag=direct status=none
        dd if=table of=/dev/null bs=64k iflag=direct status=none
        kill $!; wait $!; cat /tmp/report
    """)
    smallest = json.loads(output[output.index("{") :])["cache"]["sizes"][0]
    assert (smallest["size_bytes"], smallest["saved_bytes"]) == (4 << 20, 2 << 20)
