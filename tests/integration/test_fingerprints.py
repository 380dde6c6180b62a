"""Deltas and copies for far more data than the block cache holds."""

import os
import random
import shutil

import pytest

from tests.lab import KIB, MIB, run
from tests.lab.contents import noise

MEMORY = "memory=8M"
PAGE = 8 * KIB

everywhere = pytest.mark.parametrize(
    ("fs", "overlay"),
    [("ext4", "overlay=on"), ("ext4", "overlay=off"), ("xfs", "overlay=on"), ("xfs", "bpf=off")],
)


def volume_with(rig, fs, files, **options):
    image = rig.image(fs, 400 * MIB)
    image.write_files(files)
    return rig.volume(image, **options)


def sent_by(volume, mount, work):
    mount.flush()
    before = volume.network.traffic()
    work()
    mount.flush()
    return (volume.network.traffic() - before).sent


def update_pages(path, content, pages):
    """As a database does: whole pages, with a new stamp and a changed row."""
    choices = random.Random(1)
    with path.open("r+b", buffering=0) as file:
        for start in (page * PAGE for page in pages):
            row = start + choices.randrange(10, PAGE - 100)
            content[start : start + 10] = choices.randbytes(10)
            content[row : row + 100] = choices.randbytes(100)
            os.pwrite(file.fileno(), content[start : start + PAGE], start)


@pytest.mark.slow
@everywhere
@pytest.mark.parametrize("order", ["scattered", "in a row"])
def test_pages_that_were_read_long_ago_travel_as_their_changes(rig, fs, overlay, order):
    content = bytearray(noise(80 * MIB))
    volume = volume_with(rig, fs, {"table": content})
    count = 1000
    pages = (
        random.sample(range(len(content) // PAGE), count) if order == "scattered" else range(count)
    )
    with rig.mount(volume, MEMORY, overlay) as mount:
        assert (mount.path / "table").read_bytes() == content
        sent = sent_by(volume, mount, lambda: update_pages(mount.path / "table", content, pages))
        assert 110 < sent / count < 1024
        assert mount.stats()["fingerprint_hits"] >= count
        assert mount.stats()["hint_refusals"] == 0
    assert volume.image.read_file("table") == content


def copy_with_cp(source, destination):
    run("cp", "--reflink=never", source, destination)


def copy_by_reads_and_writes(source, destination):
    with source.open("rb") as reader, destination.open("wb") as writer:
        shutil.copyfileobj(reader, writer)


@everywhere
@pytest.mark.parametrize("copy", [copy_with_cp, copy_by_reads_and_writes])
def test_a_copied_file_travels_as_copy_records(rig, fs, overlay, copy):
    content = noise(32 * MIB + 1234)
    volume = volume_with(rig, fs, {"original": content})
    with rig.mount(volume, MEMORY, overlay) as mount:
        sent = sent_by(volume, mount, lambda: copy(mount.path / "original", mount.path / "copy"))
        assert sent < 0.02 * len(content)
        classes = mount.stats()["classes"].values()
        assert sum(each["saved_bytes"] for each in classes) > 0.98 * len(content)
    assert volume.image.read_file("copy") == content
    volume.image.fsck()


@pytest.mark.parametrize("hindrance", ["dedup=off", "diff=off", "a stock target"])
def test_a_copy_goes_whole_where_it_must(rig, hindrance):
    content, is_option = noise(4 * MIB), "=" in hindrance
    volume = volume_with(rig, "ext4", {"original": content}, mailbox=is_option)
    with rig.mount(volume, MEMORY, *[hindrance] * is_option) as mount:
        paths = mount.path / "original", mount.path / "copy"
        assert sent_by(volume, mount, lambda: copy_with_cp(*paths)) > len(content)
    assert volume.image.read_file("copy") == content


@pytest.mark.slow
def test_a_program_whose_data_never_repeats_stops_searching_and_cp_does_not(rig):
    files = {f"file-{number}": noise(40 * KIB, number) for number in range(100)}
    volume = volume_with(rig, "ext4", files)
    with rig.mount(volume, "memory=32M", "overlay=off") as mount:
        script = """mkdir copies; for name in file-*; do
            dd if=/dev/urandom of=unique-$name bs=200k count=1 status=none
            cp $name copies
        done"""
        sent = sent_by(volume, mount, lambda: run("sh", "-ec", f"cd {mount.path}; {script}"))
        assert mount.stats()["skipped_searches"] > 0.95 * 100 * 50
        assert sent < 100 * (200 + 10) * KIB
    for name, content in files.items():
        assert volume.image.read_file(f"copies/{name}") == content
