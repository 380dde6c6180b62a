"""An agent and a bass-target of different releases work together."""

import pytest

from tests.lab.contents import small_image
from tests.lab.rig import MAILBOX_LUN
from tests.lab.scribble import ORIGINAL, WRITE_SIZE, WRITES, expected, scribble
from tests.lab.versions import NEW, program_of
from tests.lab.workload import OPTIONS, Workload

EVERY_KIND = ("compressed_batches", "whole_blocks", "diff_hits", "zero_hits", "copy_hits")


def serve(rig, image, version):
    volume = rig.volume(image, mailbox=False)
    mailbox = rig.mailbox(image.path, version.build)
    assert program_of(mailbox.process.pid) == version.build / "bass-target"
    volume.target.add_mailbox(MAILBOX_LUN, mailbox)
    return volume, mailbox


def scribble_in_batches(volume, mount, seed):
    """Sectors would cost several times as much."""
    mount.wait_for_feature("mailbox", "on")
    batches, traffic = mount.stats()["batches"], volume.network.traffic()
    scribble(mount.path / "f", seed)
    assert mount.stats()["batches"] > batches
    assert (volume.network.traffic() - traffic).total < 4 * WRITE_SIZE * WRITES


@pytest.mark.parametrize(("fs", "bpf"), [("ext4", "on"), ("ext4", "off"), ("xfs", "off")])
@pytest.mark.parametrize("old_side", ["agent", "target"])
def test_every_kind_of_record_arrives(rig, old, old_side, fs, bpf):
    agent, target = (old, NEW) if old_side == "agent" else (NEW, old)
    workload = Workload(small_image(rig, fs), seed=7)
    volume, _ = serve(rig, workload.image, target)
    with agent.mount(rig, volume, *OPTIONS, f"bpf={bpf}") as mount:
        mount.wait_for_feature("mailbox", "on")
        workload.run(mount, 72)
        mount.flush()
        assert mount.feature("mailbox") == "on"
        stats = mount.stats()
        if old_side == "target" and bpf == "on":
            assert (mount.feature("barriers"), stats["barriers"]) == ("off", 0)
    workload.verify()
    assert [name for name in EVERY_KIND if stats[name] == 0] == []
    assert (stats["target_errors"], stats["replays"]) == (0, 0)
    # A misread record fails its hash and goes again whole. Only a hint may be wrong.
    assert stats["hint_hits"] > 0 if bpf == "on" else stats["hint_refusals"] == 0


@pytest.mark.parametrize("agent_is", ["old", "new"])
def test_bass_target_changes_release_under_a_mount(rig, old, pair, agent_is):
    image = small_image(rig)
    image.write_files({"f": ORIGINAL})
    volume, mailbox = serve(rig, image, pair[0])
    with (old if agent_is == "old" else NEW).mount(rig, volume) as mount:
        scribble_in_batches(volume, mount, seed=1)
        volume.target.kill()
        mailbox.stop()
        mailbox.build = pair[1].build
        mailbox.start()
        volume.target.start()
        scribble(mount.path / "f", seed=2)
        scribble_in_batches(volume, mount, seed=3)
    image.fsck()
    assert image.read_file("f") == expected(1, 2, 3)
