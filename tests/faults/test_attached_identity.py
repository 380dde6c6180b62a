"""An attached LUN is known by the UUID of whatever it holds (safety rule 9)."""

import pytest

from tests.lab import MIB, Rig, run, wait_for
from tests.lab.contents import blank, marked
from tests.lab.device import AT, attached

ONE_UUID, ANOTHER_UUID = (f"{digit * 8}-0000-4000-8000-000000000000" for digit in "12")


def format_luks(path, uuid):
    cheap = ("--type=luks1", "--pbkdf-force-iterations=1000")
    run("cryptsetup", "luksFormat", "-q", *cheap, f"--uuid={uuid}", path, "-", stdin="key")


def format_ext4(path, uuid):
    run("mkfs.ext4", "-qF", "-U", uuid, path)


def fill_as_plain_dm_crypt(path, uuid):
    with open(path, "r+b") as file:
        file.write(marked(uuid.encode()))


def partition(path, sectors):
    run("sfdisk", "--quiet", "--wipe-partitions=never", path, stdin=f"2048,{sectors}")


def format_first_partition(path, uuid):
    partition(path, 16384)
    run("mkfs.ext4", "-qF", "-U", uuid, f"-Eoffset={MIB}", path, "8M")


def reconnects_after(rig, volume, device, change):
    volume.network.refuse()
    volume.network.cut()
    change()
    volume.network.resume()
    wait_for(lambda: "different LUN" in rig.logs() or device.stats()["reconnects"], "the verdict")
    return device.stats()["reconnects"] > 0


@pytest.mark.parametrize(
    "make", [format_luks, format_ext4, fill_as_plain_dm_crypt, format_first_partition]
)
def test_an_idle_lun_is_told_from_another_with_its_serial(rig: Rig, make):
    """Nothing has been written, so there are no recent spans to go by."""
    volume = rig.volume(blank(rig), mailbox=False)
    path = volume.image.path
    make(path, ONE_UUID)
    with attached(rig, volume.url, "timeout=2", detach=False) as device:
        assert not reconnects_after(rig, volume, device, lambda: make(path, ANOTHER_UUID))


def test_a_lun_that_was_formatted_through_the_device_is_still_ours(rig: Rig):
    volume = rig.volume(blank(rig), mailbox=False)
    format_luks(volume.image.path, ONE_UUID)
    with attached(rig, volume.url) as device:
        format_luks(device.path, ANOTHER_UUID)
        device.sync()
        assert reconnects_after(rig, volume, device, lambda: None)
        device.write(AT, marked(b"after"))


def test_the_storage_host_may_change_the_partition_table(rig: Rig):
    volume = rig.volume(blank(rig), mailbox=False)
    format_first_partition(volume.image.path, ONE_UUID)
    with attached(rig, volume.url) as device:
        assert reconnects_after(rig, volume, device, lambda: partition(volume.image.path, 20000))
