"""mount(8), with our helper where it looks for one, in this mount namespace only."""

from collections.abc import Callable
from pathlib import Path

from tests.lab import BUILD, Rig, run
from tests.lab.checkout import CHECKOUT
from tests.lab.processes import Result


def mount_with_helper(rig: Rig) -> Callable[..., Result]:
    helpers, sbin = rig.directory("helpers"), Path("/sbin").resolve()
    script = (CHECKOUT / "packaging/mount.bass").read_text().replace("/usr/sbin/", f"{BUILD}/")
    for name in ("mount.bass", "mount.fuseblk.bass"):
        (helpers / name).write_text(script)
        (helpers / name).chmod(0o755)
    run("mount", "-t", "overlay", "-o", f"lowerdir={helpers}:{sbin}", "helpers", sbin)
    rig.defer(lambda: run("umount", "--lazy", sbin))
    return lambda *words, **options: run("mount", *words, env=rig.env, **options)
