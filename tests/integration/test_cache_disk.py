"""cache=DIR on a disk that works. tests/faults/test_cache_disk_faults.py has those that do not."""

import os
import re
import signal
import stat
from pathlib import Path

import pytest

from tests.lab import GIB, KIB, MIB, run, wait_for
from tests.lab.absorbing import routes
from tests.lab.cache_disk import (
    CHUNK,
    DATA,
    MEMORY,
    CachedMount,
    fill_cache,
    helper_of,
    read_back,
    stopped,
)
from tests.lab.commands import refusal
from tests.lab.contents import BLOCK, noise, store_directly, stored
from tests.lab.device import AT, attached
from tests.lab.processes import wait_for_exit
from tests.lab.stack import on_both_targets


def free_bytes(directory):
    space = os.statvfs(directory)
    return space.f_bavail * space.f_frsize


def resident_bytes(pid):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * KIB


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fs", "cache_fs", "option"),
    [
        ("ext4", "ext4", "overlay=on"),
        ("ext4", "xfs", "overlay=off"),
        ("xfs", "xfs", "overlay=on"),
        ("xfs", "ext4", "overlay=off"),
        ("ext4", "ext4", "bpf=off"),
    ],
)
def test_data_far_larger_than_memory_is_read_again_without_fetching(rig, fs, cache_fs, option):
    directory = rig.disk(rig.image(cache_fs))
    cached = CachedMount(rig, directory, option, fs=fs)
    assert cached.read_back() > len(DATA) - MIB  # the search for a file system read some
    assert cached.total("miss_bytes") > len(DATA) - MIB
    cached.fill()
    assert cached.total("hit_bytes") >= len(DATA) - CHUNK
    assert cached.total("memory_bytes") < len(DATA) // 3
    wait_for(lambda: cached.total("disk_bytes") > len(DATA) * 2 // 3, "the gauges")
    assert cached.mount.stats()["cache_errors"] == 0 and str(directory) in cached.reason()

    # The host's memory does not hold it a second time.
    assert run("fincore", "-nb", "-oRES", cached.cache_file()).stdout.strip() == "0"
    cached.finish()


@pytest.mark.slow
@pytest.mark.parametrize("fs", ["ext4", "xfs"])
@pytest.mark.parametrize("overlay", ["on", "off"])
def test_writes_and_patches_keep_it_current(rig, fs, overlay):
    cached = CachedMount(rig, rig.disk(), f"overlay={overlay}", "absorb=always", fs=fs)
    for length, within in [(100, 1001), (2 * BLOCK, 2 * BLOCK), (4 * CHUNK, CHUNK)]:
        cached.fill()
        cached.write(length, within)
        cached.mount.flush()
        cached.read_back()
    cached.fill()
    assert overlay == "off" or routes(cached.mount)["patch"]
    # The hashes would catch some stale blocks, but as damage.
    assert cached.mount.stats()["cache_errors"] == 0
    cached.finish()


@on_both_targets
def test_discards_and_single_sectors_keep_it_current(rig, mailbox):
    image, content = rig.image(None, len(DATA)), bytearray(DATA)
    store_directly(image, 0, DATA)
    volume = rig.volume(image, mailbox=mailbox, thin_provisioning=1)
    with attached(rig, volume.url, MEMORY, f"cache={rig.disk()}") as device:
        fill_cache(volume, device.path, content)
        for offset in range(0, len(content), MIB):
            device.discard(offset + BLOCK, 2 * CHUNK)
            content[offset + BLOCK : offset + BLOCK + 2 * CHUNK] = bytes(2 * CHUNK)
            at = offset + 4 * CHUNK + 512
            device.write(at, noise(512, at))
            content[at : at + 512] = noise(512, at)
        read_back(volume, device.path, content)
        device.sync()
        fill_cache(volume, device.path, content)
    assert stored(image, 0, len(content)) == content


@pytest.mark.slow
@pytest.mark.parametrize("overtaken", [False, True], ids=["undisturbed", "overtaken"])
def test_the_second_hit_in_a_cluster_brings_the_rest_into_memory(rig, overtaken):
    image, content, cluster = rig.image(None, len(DATA)), bytearray(DATA), 128 * KIB
    store_directly(image, 0, DATA)
    volume = rig.volume(image)
    with attached(rig, volume.url, MEMORY, f"cache={rig.disk()}") as device:
        helper = helper_of(device.pids())
        fill_cache(volume, device.path, content)
        for offset in reversed(range(2 * AT, len(DATA), CHUNK)):  # pushes it out of memory
            device.read(offset, CHUNK)
        device.read(AT)
        assert device.stats()["readahead_bytes"] == 0

        with stopped(*[helper] * overtaken):
            device.read(AT + BLOCK)
            if overtaken:
                at = AT + cluster - 512
                content[at : at + 512] = noise(512, at)
                device.write(at, content[at : at + 512])
                device.sync()
        expected = cluster - (2 + overtaken) * BLOCK
        wait_for(lambda: device.stats()["readahead_bytes"] >= expected, "the readahead")

        before = device.stats()["fetched_bytes"]
        with stopped(helper):
            for offset in range(AT, AT + cluster, BLOCK):
                assert device.read(offset) == content[offset : offset + BLOCK]
        assert device.stats()["fetched_bytes"] - before == overtaken * BLOCK


def test_a_cache_smaller_than_the_data_stays_within_its_size(rig):
    cached = CachedMount(rig, rig.disk(), "cache-size=4M")
    for _ in range(3):
        cached.read_back()
    assert cached.cache_file().stat().st_size == 4 * MIB
    assert 2 * MIB < cached.total("disk_bytes") <= 4 * MIB
    assert cached.mount.stats()["cache_errors"] == 0


def test_its_size_is_half_of_the_free_space_as_far_as_memory_allows(rig):
    small, large = rig.disk(rig.image(size=64 * MIB)), rig.disk(rig.image("xfs", GIB))
    free = free_bytes(small)
    assert CachedMount(rig, small).cache_file().stat().st_size == pytest.approx(free / 2, abs=MIB)

    cached = CachedMount(rig, large)
    options = f"{MEMORY},cache={large},cache-size=1T"
    line = refusal(rig, "check", cached.volume.url, "-o", options, status=2)
    largest = int(re.search(r"cache-size=(\d+)M", line)[1]) * MIB
    assert cached.cache_file().stat().st_size == pytest.approx(largest / 2, abs=MIB)


def test_only_root_can_read_the_file(rig):
    directory = rig.disk() / "shared"
    directory.mkdir()
    directory.chmod(0o777)
    status = CachedMount(rig, directory).cache_file().stat()
    assert (status.st_uid, stat.S_IMODE(status.st_mode), status.st_nlink) == (0, 0o600, 0)
    assert os.listdir(directory) == []


@pytest.mark.slow
@pytest.mark.parametrize("end", ["umount", "kill", "kill_volume"])
def test_the_file_and_its_space_go_with_the_mount(rig, end):
    directory = rig.disk()
    names, free = os.listdir(directory), free_bytes(directory)
    cached = CachedMount(rig, directory)
    cached.fill()
    assert free_bytes(directory) < free - len(DATA) // 2
    helper = cached.helper()
    if end == "umount":
        cached.mount.umount()
    else:
        for pid in cached.mount.pids[end == "kill_volume" :]:
            os.kill(pid, signal.SIGKILL)
        assert wait_for_exit(helper, 30)
    assert (os.listdir(directory), free_bytes(directory)) == (names, free)
    run("umount", directory)


def test_100_gib_mount_with_the_memory_that_the_refusal_named(rig, volume):
    directory = rig.disk(rig.image("xfs"))
    options = f"cache={directory},cache-size=100G"
    line = refusal(rig, "mount", volume.url, rig.directory(), "-o", options, status=2)
    memory_mib = int(re.search(r"memory=(\d+)M", line)[1])

    cached = CachedMount(rig, directory, "cache-size=100G", f"memory={memory_mib}M")
    cached.fill()
    assert cached.mount.feature("cache") == "on" and "100.0" in cached.reason()
    assert cached.cache_file().stat().st_size == 100 * GIB
    assert sum(map(resident_bytes, [*cached.mount.pids, cached.helper()])) < memory_mib * MIB
    cached.finish()
