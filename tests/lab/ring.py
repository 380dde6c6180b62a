"""Programs under `bassctl run`."""

import shutil

from tests.lab import BUILD, Rig
from tests.lab.processes import Argument

LIBRARY = "libbass-ring.so"


def under_ring(rig: Rig, eager: bool = False) -> tuple[Argument, ...]:
    """Goes before a command. With `eager`, every small write asks for a ring.

    It runs a copy, since other users may not be able to read the build directory.
    """
    place = rig.directory("ring")
    for name in ("bassctl", LIBRARY):
        shutil.copy(BUILD / name, place)
    return (*(("env", "BASS_RING=eager") if eager else ()), place / "bassctl", "run", "--")
