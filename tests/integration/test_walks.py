"""A thread that walks a cold tree has directories read ahead of it, and nobody else has."""

import os
import shutil

import pytest

from tests.lab import wait_for
from tests.lab.background import PATIENCE, background

DIRECTORIES = [f"directory{number}" for number in range(40)]
FILES = [f"a file with a name that needs some room, {number}" for number in range(30)]
LONG_AGO_NS = 10**18


def volume_with_tree(rig, fs="ext4"):
    image = rig.image(fs)
    with image.mounted() as root:
        for name in DIRECTORIES:
            (root / "tree" / name).mkdir(parents=True)
            for file in FILES:
                (root / "tree" / name / file).touch()
            os.utime(root / "tree" / name, ns=(LONG_AGO_NS, LONG_AGO_NS))
    return rig.volume(image)


def walk(mount, names):
    for name in names:
        assert sorted(os.listdir(mount.path / "tree" / name)) == sorted(FILES)


def prefetched(mount):
    return mount.stats()["prefetched_directories"]


@pytest.mark.parametrize("fs", ["ext4", "xfs"])
def test_the_rest_of_a_walk_reads_nothing_and_no_access_is_recorded(rig, fs):
    volume = volume_with_tree(rig, fs)
    with rig.mount(volume) as mount:
        walk(mount, DIRECTORIES[:20])
        wait_for(lambda: prefetched(mount) >= len(DIRECTORIES), "the prefetch")
        fetched = mount.stats()["fetched_bytes"]
        walk(mount, DIRECTORIES[20:-1])
        assert mount.stats()["fetched_bytes"] == fetched
    with volume.image.mounted() as root:
        assert (root / "tree" / DIRECTORIES[-1]).stat().st_atime_ns == LONG_AGO_NS


def test_a_few_listings_by_each_of_many_threads_are_no_walk(rig):
    with rig.mount(volume_with_tree(rig)) as mount:
        for first in range(0, len(DIRECTORIES), 4):
            background(walk, mount, DIRECTORIES[first : first + 4]).result(PATIENCE)
        assert prefetched(mount) == 0


def test_a_walk_of_cached_directories_prefetches_nothing(rig):
    with rig.mount(rig.volume()) as mount:
        for name in DIRECTORIES:
            (mount.path / "tree" / name).mkdir(parents=True)
        assert not any([os.listdir(mount.path / "tree" / name) for name in DIRECTORIES])
        assert prefetched(mount) == 0


def test_prefetch_off_ends_it(rig):
    with rig.mount(volume_with_tree(rig), "prefetch=off") as mount:
        walk(mount, DIRECTORIES)
        assert prefetched(mount) == 0


def test_a_tree_can_be_removed_and_unmounted_under_the_prefetch(rig):
    volume = volume_with_tree(rig)
    with rig.mount(volume) as mount:
        volume.network.shape(2000)
        background(shutil.rmtree, mount.path / "tree").result(PATIENCE)
        assert prefetched(mount) > 0
    volume.image.fsck()
    with volume.image.mounted() as root:
        assert not (root / "tree").exists()
