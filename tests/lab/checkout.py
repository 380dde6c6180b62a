"""The source tree, for the tests of how it builds."""

import shutil
from pathlib import Path
from typing import Any

from tests.lab import run
from tests.lab.processes import Argument, Result

CHECKOUT = Path(__file__).resolve().parents[2]
# What the make that runs the tests would hand down to another.
NO_OUTER_MAKE = ("env", *(f"--unset={name}" for name in ("MAKEFLAGS", "BUILD", "SANITIZE")))


def copy_checkout(copy: Path) -> Path:
    """As a clone would be once everything is committed."""
    listing = run("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=CHECKOUT).stdout
    for name in listing.split("\0"):
        if (CHECKOUT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, copy / name)
    return copy


def make(tree: Path, *arguments: Argument, **options: Any) -> Result:
    return run(*NO_OUTER_MAKE, "make", "--no-print-directory", *arguments, cwd=tree, **options)
