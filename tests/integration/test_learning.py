"""What one open shows of a file decides the mode of the next, and the pages that it fetches."""

import mmap
import os
import re

import pytest

from tests.lab import MIB, wait_for
from tests.lab.absorbing import lower_file, open_files, wait_until_settled
from tests.lab.bass import Bassctl, kill_all
from tests.lab.contents import noise
from tests.lab.files import opened, store
from tests.lab.host import abort_mounts_under
from tests.lab.scsi_proxy import ScsiProxy
from tests.lab.system import PAGE

CONTENT = noise(4 * MIB)
PAGES = len(CONTENT) // PAGE
SLOW = 2000  # a round trip in µs, so that a wait outweighs any noise

on_both_file_systems = pytest.mark.parametrize("fs", ["ext4", "xfs"])


def volume_with(rig, names, fs="ext4"):
    image = rig.image(fs)
    with image.mounted() as root:
        for name in names:
            (root / name).parent.mkdir(exist_ok=True)
            store(root / name, CONTENT)
    volume = rig.volume(image)
    volume.network.shape(rtt_us=SLOW)
    return volume


def scatter(descriptor, pages):
    for page in pages:
        os.pwrite(descriptor, b"changed", page * PAGE + 1001)


def mode_of(rig, mount, name, flags=os.O_RDWR):
    wait_until_settled(rig, mount)
    with opened(mount.path / name, flags):
        return open_files(rig, mount)[name]["mode"]


def write_behind_a_reader(mount, name, pages):
    with opened(mount.path / name, os.O_RDONLY), opened(mount.path / name) as writer:
        scatter(writer, pages)


def rewrite_a_hot_page(descriptor, times):
    os.pread(descriptor, 1, 0)
    for _ in range(times):
        os.pwrite(descriptor, b"hot", 10)


@on_both_file_systems
def test_blocked_writes_make_the_file_and_its_siblings_absorb(rig, fs):
    volume = volume_with(rig, ["a/1.db", "a/2.db", "a/3.log", "b/1.db"], fs)
    with rig.mount(volume) as mount:
        write_behind_a_reader(mount, "a/1.db", range(0, 200, 10))
        wait_until_settled(rig, mount)
        assert mount.stats()["blocked_writes"] == 20
        names = ["a/1.db", "a/2.db", "a/3.log", "b/1.db"]
        modes = [mode_of(rig, mount, name, os.O_RDONLY) for name in names]
        assert modes == ["absorbing", "absorbing", "passthrough", "passthrough"]

        write_behind_a_reader(mount, "a/2.db", range(0, 200, 10))
        wait_until_settled(rig, mount)
        assert (mount.stats()["blocked_writes"], mount.stats()["waits_avoided"]) == (20, 20)
    assert volume.image.read_file("a/2.db") == volume.image.read_file("a/1.db") != CONTENT


def test_a_file_that_was_created_and_went_cold_absorbs_when_it_is_made_again(rig):
    with rig.mount(volume_with(rig, [])) as mount:
        with opened(mount.path / "table", os.O_RDWR | os.O_CREAT) as descriptor:
            os.write(descriptor, CONTENT)
            os.fsync(descriptor)
            # Passthrough does not hand this advice on.
            with lower_file(mount, "table") as lower:
                os.posix_fadvise(lower, 0, 0, os.POSIX_FADV_DONTNEED)
            scatter(descriptor, range(0, 200, 10))
        (mount.path / "table").unlink()
        assert mode_of(rig, mount, "table", os.O_RDWR | os.O_CREAT) == "absorbing"


def test_hot_writes_to_a_cold_file_end_its_absorbing_until_writes_wait_again(rig):
    with rig.mount(volume_with(rig, ["file"])) as mount:
        with opened(mount.path / "file") as descriptor:
            assert open_files(rig, mount)["file"]["mode"] == "absorbing"
            rewrite_a_hot_page(descriptor, 500)
        assert mode_of(rig, mount, "file") == "passthrough"
        with opened(mount.path / "file") as descriptor:
            scatter(descriptor, range(100, 500, 10))
        assert mode_of(rig, mount, "file") == "absorbing"


def test_a_glob_overrules_what_was_learned(rig):
    with rig.mount(volume_with(rig, ["file"]), "absorb=fi*") as mount:
        with opened(mount.path / "file") as descriptor:
            rewrite_a_hot_page(descriptor, 500)
        assert mode_of(rig, mount, "file") == "absorbing"


def test_cold_writes_go_on_absorbing(rig):
    with rig.mount(volume_with(rig, ["file"])) as mount:
        for first in range(5):
            with opened(mount.path / "file") as descriptor:
                scatter(descriptor, range(first, PAGES, 10))
            assert mode_of(rig, mount, "file") == "absorbing"


@pytest.mark.parametrize(("damage", "mode"), [(0, "absorbing"), (1, "passthrough")])
def test_the_next_mount_knows_it_unless_the_history_is_damaged(rig, damage, mode):
    volume = volume_with(rig, ["file"])
    with rig.mount(volume) as mount:
        write_behind_a_reader(mount, "file", range(0, 200, 10))
    (history,) = (rig.path / "state").glob("*.history")
    saved = history.read_bytes()
    history.write_bytes(saved[:-1] + bytes([saved[-1] ^ damage]))
    with rig.mount(volume) as mount:
        assert mode_of(rig, mount, "file", os.O_RDONLY) == mode


@pytest.mark.parametrize("name", ["plain.db", "a b:c,d[e]*'$.db"])
def test_status_gives_a_glob_for_an_open_file_whose_writes_wait(rig, name):
    volume = volume_with(rig, [name])
    with (
        rig.mount(volume) as mount,
        opened(mount.path / name, os.O_RDONLY),
        opened(mount.path / name) as writer,
    ):
        assert mount.status()["warnings"] == []
        scatter(writer, range(0, PAGES, 8))
        (warning,) = mount.status()["warnings"]
        assert warning.startswith(f"{PAGES // 8} writes to {name} have waited")
    option = re.search(r"absorb=\S+$", warning)[0]
    with rig.mount(volume, option) as mount, opened(mount.path / name, os.O_RDONLY):
        assert open_files(rig, mount)[name]["reason"] == "named by absorb="


def test_status_warns_of_an_open_file_that_absorbing_slows_down(rig):
    with rig.mount(volume_with(rig, ["file"])) as mount, opened(mount.path / "file") as descriptor:
        rewrite_a_hot_page(descriptor, 10_000)
        (warning,) = mount.status()["warnings"]
        assert "absorbing slows file down" in warning


def test_without_ebpf_nothing_is_learned_and_status_says_so(rig):
    with rig.mount(volume_with(rig, ["file"]), "bpf=off") as mount:
        write_behind_a_reader(mount, "file", range(0, 200, 10))
        assert mode_of(rig, mount, "file", os.O_RDONLY) == "passthrough"
        features = mount.status()["features"]
        assert features["learning"]["reason"] == features["prefetch"]["reason"] == "bpf=off"


PLACES = (0, 300, 700)
METRICS = [f"metrics/{number}.rrd" for number in range(8)]


def by_reading(descriptor, pages):
    return [os.pread(descriptor, 16, page * PAGE) for page in pages]


def by_mapping(descriptor, pages):
    """Copies with a system call, since a fault in Python's own code would stop the proxy too."""
    with (
        mmap.mmap(descriptor, 0, prot=mmap.PROT_READ) as mapping,
        memoryview(mapping) as view,
        open(os.memfd_create("copy"), "r+b", buffering=0) as copy,
    ):
        mapping.madvise(mmap.MADV_RANDOM)
        for page in pages:
            copy.write(view[page * PAGE : page * PAGE + 16])
        return [os.pread(copy.fileno(), 16, 16 * number) for number in range(len(pages))]


def pages_asked_for(proxy, since):
    return sum(len(command.sectors) for command in proxy.seen("read")[since:]) * 512 // PAGE


@on_both_file_systems
@pytest.mark.parametrize("use", [by_reading, by_mapping])
def test_an_open_fetches_what_its_siblings_needed(rig, fs, use):
    proxy = ScsiProxy(rig, volume_with(rig, METRICS, fs))
    expected = [CONTENT[page * PAGE :][:16] for page in PLACES]
    with rig.mount(proxy.url) as mount:
        for name in METRICS[:-1]:
            with opened(mount.path / name, os.O_RDONLY) as descriptor:
                assert use(descriptor, PLACES) == expected
            wait_until_settled(rig, mount)
        (mount.path / METRICS[-1]).stat()
        since = len(proxy.seen("read"))
        with opened(mount.path / METRICS[-1], os.O_RDONLY) as descriptor:
            wait_for(lambda: pages_asked_for(proxy, since) >= len(PLACES), "the prefetch")
            assert use(descriptor, PLACES) == expected
        assert pages_asked_for(proxy, since) == len(PLACES)


@pytest.mark.parametrize(
    ("option", "stride", "prefetches"),
    [("defaults", 0, 6), ("prefetch=off", 0, 0), ("defaults", 9, 0)],
)
def test_only_places_that_repeat_are_prefetched(rig, option, stride, prefetches):
    with rig.mount(volume_with(rig, METRICS), option) as mount:
        for number, name in enumerate(METRICS):
            with opened(mount.path / name, os.O_RDONLY) as descriptor:
                by_reading(descriptor, [page + number * stride for page in PLACES])
            wait_until_settled(rig, mount)
        assert mount.stats()["prefetches"] == prefetches


@pytest.mark.slow
def test_prefetched_pages_and_held_writes_agree(rig):
    """Rule 6: each open prefetches the very pages that the one before has patched."""
    volume = volume_with(rig, METRICS)
    expected = {name: bytearray(CONTENT) for name in METRICS}
    for round_number in range(3):
        with rig.mount(volume, "absorb=always") as mount:
            for name, content in expected.items():
                for within in (100, 200):
                    with opened(mount.path / name) as descriptor:
                        for page in PLACES:
                            at = page * PAGE + within + round_number
                            content[at : at + 1] = b"!"
                            os.pwrite(descriptor, b"!", at)
                        for page in PLACES:
                            at = page * PAGE
                            assert os.pread(descriptor, PAGE, at) == content[at : at + PAGE]
            assert round_number == 0 or mount.stats()["prefetches"] > 0
    assert {name: volume.image.read_file(name) for name in METRICS} == expected


def test_a_huge_memory_limit_does_not_size_the_history(rig):
    with rig.mount(rig.disk(), "memory=1T") as mount:
        (mount.path / "file").write_bytes(b"data")


@pytest.mark.parametrize("kind", ["directory", "lun"])
def test_the_history_may_be_kept_below_the_mount_point(rig, kind):
    """As it is with a mount at /var/lib."""
    top = rig.disk() / "lib"
    top.mkdir()
    bassctl = Bassctl({**rig.env, "BASS_STATE_DIR": str(top / "bass")})
    rig.defer(lambda: abort_mounts_under(top))
    rig.defer(lambda: kill_all(bassctl.daemons()))
    bassctl("mount", top if kind == "directory" else rig.volume().url, top, timeout=20)
    (top / "file").write_bytes(b"data")
    bassctl("restart", top)
    assert ("bass" in os.listdir(top)) == (kind == "directory")
    bassctl("umount", top, timeout=20)
    assert not os.path.ismount(top)
