"""The bytes that SQLite's commits cost on ext4 on LVM on LUKS, with BASS and without.

Both run in the QEMU guest, which has the device mapper and the kernel's initiator. Its byte counts
can be trusted, and its times cannot.
"""

import argparse
import contextlib
import hashlib
import random
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from tests.lab import BUILD, Rig, Volume
from tests.lab.guest import SHARED, Guest
from tests.lab.guest_volumes import kernel_disk, url
from tests.lab.image import GIB, MKFS, Image

ROWS = 20_000
ROUNDS = 4
# Whether there is a mailbox, and the options. In 32M, only fingerprints of the blocks have room.
CONTENDERS = {
    "BASS": (True, "defaults"),
    "BASS, `memory=32M`": (True, "memory=32M"),
    "BASS, stock target": (False, "defaults"),
}
ALL_ROWS = "SELECT hex(value) FROM t ORDER BY id"


def table_script() -> str:
    generator = random.Random(1)
    rows = (
        f"INSERT INTO t VALUES ({row}, x'{generator.randbytes(100).hex()}');\n"
        for row in range(ROWS)
    )
    return f"BEGIN; CREATE TABLE t (id INTEGER PRIMARY KEY, value BLOB);\n{''.join(rows)}COMMIT;\n"


def commits_script(seed: int, commits: int) -> str:
    """Each gives one row 100 new random bytes."""
    generator = random.Random(seed)
    return "".join(
        f"UPDATE t SET value = x'{generator.randbytes(100).hex()}' "
        f"WHERE id = {generator.randrange(ROWS)};\n"
        for _ in range(commits)
    )


def digest_after(scripts: list[Path]) -> str:
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        for script in scripts:
            database.executescript(script.read_text())
        lines = "".join(f"{value}\n" for (value,) in database.execute(ALL_ROWS))
    return hashlib.md5(lines.encode()).hexdigest()


@contextlib.contextmanager
def bass_disk(guest: Guest, volume: Volume, options: str) -> Iterator[str]:
    device = guest.run(f"bassctl attach {url(volume)} -o {options}").strip()
    yield device
    guest.run(f"bassctl detach {device}")


@contextlib.contextmanager
def stack_on(guest: Guest, device: str) -> Iterator[None]:
    guest.run(f"cryptsetup open -d /root/key {device} plain; vgchange -ay; mount /dev/vg/lv /mnt")
    yield
    guest.run("umount /mnt; vgchange -an; cryptsetup close plain")


def make_stack(rig: Rig, guest: Guest, sector_size: int) -> Image:
    volume = rig.volume(rig.image(None, GIB), mailbox=False)
    with kernel_disk(guest, volume) as device:
        guest.run(
            f"""
            cryptsetup luksFormat -q --sector-size {sector_size} --pbkdf pbkdf2 \\
                --pbkdf-force-iterations 1000 {device} /root/key
            cryptsetup open -d /root/key {device} plain
            vgcreate vg /dev/mapper/plain
            lvcreate -n lv -l 100%FREE vg
            {" ".join(MKFS["ext4"])} /dev/vg/lv
            mount /dev/vg/lv /mnt
            sqlite3 /mnt/db <{SHARED}/table.sql
            umount /mnt; vgchange -an; cryptsetup close plain
            """
        )
    return volume.image


def run_rounds(guest: Guest, volume: Volume, flush: str) -> list[int]:
    """The bytes of each round, in both directions."""
    counts = []
    for number in range(ROUNDS):
        before = volume.network.traffic()
        guest.run(f"sqlite3 -bail /mnt/db <{SHARED}/round-{number}.sql; {flush}", timeout=3600)
        counts.append((volume.network.traffic() - before).total)
    return counts


def measure_baseline(rig: Rig, guest: Guest, image: Image) -> list[int]:
    volume = rig.volume(image, mailbox=False)
    with kernel_disk(guest, volume) as device, stack_on(guest, device):
        return run_rounds(guest, volume, "sync -f /mnt")


def measure_bass(rig: Rig, guest: Guest, image: Image, mailbox: bool, options: str) -> list[int]:
    volume = rig.volume(image, mailbox=mailbox)
    with bass_disk(guest, volume, options) as device, stack_on(guest, device):
        guest.run("bassctl mount /mnt /mnt")
        counts = run_rounds(guest, volume, "bassctl flush /mnt")
        guest.run("bassctl umount /mnt")
    return counts


def verify(rig: Rig, guest: Guest, image: Image, digest: str) -> None:
    """Without BASS."""
    with kernel_disk(guest, rig.volume(image, mailbox=False)) as device, stack_on(guest, device):
        if guest.run(f"sqlite3 /mnt/db '{ALL_ROWS}' | md5sum").split()[0] != digest:
            raise AssertionError(f"the database in {image.path} is wrong")


def print_row(
    sector_size: int, name: str, counts: list[int], base: list[int], commits: int
) -> None:
    cells = [f"{count / commits:,.0f}" for count in counts]
    cells += [f"{sum(counts) / commits / ROUNDS:,.0f}", f"{sum(counts) / sum(base):.1%}"]
    print(f"| {sector_size:,} | {name} | {' | '.join(cells)} |", flush=True)


def compare(rig: Rig, guest: Guest, sector_size: int, commits: int, digest: str) -> None:
    original = make_stack(rig, guest, sector_size)
    base = measure_baseline(rig, guest, original.copy(rig.directory() / "lun.img"))
    print_row(sector_size, "The kernel's initiator", base, base, commits)
    for name in CONTENDERS if sector_size == 4096 else ["BASS"]:
        image = original.copy(rig.directory() / "lun.img")
        counts = measure_bass(rig, guest, image, *CONTENDERS[name])
        verify(rig, guest, image, digest)
        print_row(sector_size, name, counts, base, commits)


def boot(rig: Rig, scripts: list[Path]) -> Guest:
    guest = Guest("6.12", rig.directory("guest"), [BUILD / "bassd", BUILD / "bassctl", *scripts])
    rig.defer(guest.kill)
    guest.boot(systemd=False)
    guest.run(
        f"""
        cp {SHARED}/bass* /usr/sbin
        modprobe -a dm_crypt iscsi_tcp sd_mod
        echo InitiatorName=iqn.2026-01.com.example:db1 >/etc/iscsi/initiatorname.iscsi
        iscsid
        echo 'activation {{ udev_sync = 0 udev_rules = 0 }}' >/etc/lvm/lvmlocal.conf
        head -c 64 /dev/urandom >/root/key
        """
    )
    return guest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commits", type=int, default=1000, help=f"in each of {ROUNDS} rounds")
    parser.add_argument("--sector-size", type=int, nargs="+", default=[512, 4096], help="of LUKS")
    arguments = parser.parse_args()

    with Rig() as rig:
        texts = {"table": table_script()}
        texts |= {f"round-{n}": commits_script(2 + n, arguments.commits) for n in range(ROUNDS)}
        scripts = [rig.path / f"{name}.sql" for name in texts]
        for script, text in zip(scripts, texts.values(), strict=True):
            script.write_text(text)
        guest = boot(rig, scripts)

        rounds = " | ".join(f"Round {number + 1}" for number in range(ROUNDS))
        print(f"| LUKS sector | Stack | {rounds} | All | Share |")
        print(f"|---:|---|{'---:|' * (ROUNDS + 2)}")
        for sector_size in arguments.sector_size:
            compare(rig, guest, sector_size, arguments.commits, digest_after(scripts))


if __name__ == "__main__":
    main()
