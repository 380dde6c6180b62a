"""Positions in a directory suit a 32-bit program, and each leads back to its own entry."""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.lab.files import opened
from tests.lab.stack import Setup, Stack, stack_fixture
from tests.lab.system import read_entries

stack = stack_fixture([Setup("ext4", "mailbox"), Setup("xfs", "directory")])

# Without large-file support, readdir fails with EOVERFLOW at any position beyond this.
LARGEST_32_BIT_OFFSET = 2**31 - 1
ROOM_FOR_ONE_ENTRY = 40


def entries_of(descriptor: int, size: int = 4000) -> Iterator[tuple[str, int]]:
    while entries := read_entries(descriptor, size):
        yield from entries


def fill(directory: Path, count: int) -> list[str]:
    """With links, which need no inodes."""
    names = [str(number) for number in range(count)]
    with opened(directory, os.O_RDONLY) as place:
        for number, name in enumerate(names):
            if number % 50_000 == 0:
                (directory / (original := name)).touch()
            else:
                os.link(original, name, src_dir_fd=place, dst_dir_fd=place)
    return sorted([".", "..", *names])


def check_seeking(directory: Path, listing: list[tuple[str, int]], indexes: list[int]) -> None:
    with opened(directory, os.O_RDONLY) as descriptor:
        for index in reversed(indexes):
            os.lseek(descriptor, listing[index][1], os.SEEK_SET)
            assert read_entries(descriptor, ROOM_FOR_ONE_ENTRY) == listing[index + 1 : index + 2]


@pytest.mark.parametrize("count", [0, 20, 1000])
def test_every_position_fits_in_32_bits_and_can_be_returned_to(stack, count):
    directory = stack.directory()
    names = fill(directory, count)
    with opened(directory, os.O_RDONLY) as descriptor:
        listing = list(entries_of(descriptor))
    assert sorted(name for name, _ in listing) == names
    assert max(position for _, position in listing) <= LARGEST_32_BIT_OFFSET
    check_seeking(directory, listing, list(range(len(listing))))


@pytest.mark.slow
def test_names_whose_hashes_begin_alike_are_each_listed_once(rig):
    """Of 200,000 hashes, about nine pairs agree in the 31 bits that ext4 gives such a program."""
    stack = Stack(rig, Setup("ext4", "directory"))
    with stack.image.mounted() as root:
        (root / "huge").mkdir()
        names = fill(root / "huge", 200_000)
        with opened(root / "huge", os.O_RDONLY) as descriptor:
            hashes = [position >> 32 for _, position in entries_of(descriptor)]
    close = [index for index in range(1, len(hashes) - 3) if hashes[index] - hashes[index - 1] < 4]
    assert close

    with stack, opened(directory := stack.root / "huge", os.O_RDONLY) as descriptor:
        listing = list(entries_of(descriptor))
        assert sorted(name for name, _ in listing) == names
        assert max(position for _, position in listing) <= LARGEST_32_BIT_OFFSET
        assert len({position for _, position in listing}) == len(listing)
        # Only bassd knows where these positions lead, once the kernel's copy is out of date.
        stack.bass.restart()
        os.utime(directory)
        check_seeking(directory, listing, [index + step for index in close for step in (-1, 0, 1)])

        # As rm -r does: what has been listed is gone before the listing goes on.
        for index in close:
            if listing[index][0] not in (".", ".."):
                (directory / listing[index][0]).unlink()
        check_seeking(directory, listing, [index for index in close if index + 1 not in close])


@pytest.mark.slow
def test_a_listing_that_resumes_at_a_deleted_name_repeats_no_other(rig):
    stack = Stack(rig, Setup("ext4", "directory"))
    with stack.image.mounted() as root:
        (root / "huge").mkdir()
        fill(root / "huge", 200_000)
    with stack, opened(directory := stack.root / "huge", os.O_RDONLY) as descriptor:
        listing = list(entries_of(descriptor))
        # An even position marks an entry whose hash is too close to that of the next.
        close = [index for index in range(4, len(listing) - 3) if listing[index][1] % 2 == 0]
        assert close
        for index in close[:5]:
            (directory / listing[index - 1][0]).unlink()
            os.lseek(descriptor, listing[index - 2][1], os.SEEK_SET)
            names = [read_entries(descriptor, ROOM_FOR_ONE_ENTRY)[0][0] for _ in range(2)]
            assert names == [name for name, _ in listing[index : index + 2]]
