"""`bassctl probe` around a piece of work."""

import contextlib
import json
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tests.lab.processes import BUILD, LabError
from tests.lab.rig import Rig


@contextlib.contextmanager
def probing_to_file(rig: Rig, path: Path, *options: str) -> Iterator[Path]:
    """Ends the probe as Ctrl-C would; the file then holds its report."""
    report = rig.directory("probe") / "report"
    with report.open("wb") as output:
        probe = rig.spawn(
            BUILD / "bassctl", "probe", path, "--duration=1h", *options, stdout=output
        )
    probe.wait_until(lambda: "Watching" in probe.output(), "the probe to start")
    yield report
    probe.child.send_signal(signal.SIGINT)
    if probe.wait() != 0:
        raise LabError(f"the probe failed\n{probe.output()}")


@contextlib.contextmanager
def probing(rig: Rig, path: Path, *options: str) -> Iterator[dict[str, Any]]:
    """The dictionary is filled with the JSON report at the end."""
    result: dict[str, Any] = {}
    with probing_to_file(rig, path, "--json", *options) as report:
        yield result
    result.update(json.loads(report.read_bytes()))
