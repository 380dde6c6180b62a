"""The hook that exports a mailbox, against a private tgtd."""

import os
from pathlib import Path

from tests.lab import run
from tests.lab.contents import small_image

HOOK = Path(__file__).parents[2] / "packaging/mailbox-lun"


def test_a_mailbox_is_exported_only_beside_its_own_volume(rig):
    image, stranger, target = small_image(rig), small_image(rig), rig.target()
    target.add_lun(1, image.path)
    alias = rig.path / "another name"
    alias.symlink_to(image.path)
    mailbox = rig.mailbox(alias)
    tgtadm = rig.directory("bin") / "tgtadm"
    tgtadm.write_text(f'#!/bin/sh\nexec /usr/sbin/tgtadm -C {target.port.number} "$@"\n')
    tgtadm.chmod(0o755)
    path = f"{tgtadm.parent}:{os.environ['PATH']}"
    env = {**target.env, "PATH": path, "TARGET": target.iqn, "MAILBOX_LUN": "2"}

    result = run(HOOK, "add", mailbox.path, env={**env, "VOLUME": str(stranger.path)}, check=False)
    assert result.returncode == 1 and "is not the backing store" in result.stderr
    assert "LUN: 2" not in target.admin("target", "show").stdout
    run(HOOK, "add", mailbox.path, env={**env, "VOLUME": str(alias)})
    with rig.mount(target.url()) as mount:
        assert mount.feature("mailbox") == "on"
