"""Real storage on one machine, for the tests and the benchmarks. Start with `Rig`."""

from tests.lab.bass import Mount
from tests.lab.image import GIB, KIB, MIB, Image
from tests.lab.network import Network, Traffic
from tests.lab.processes import BUILD, LabError, Process, run, tool, wait_for
from tests.lab.rig import Rig, Volume
from tests.lab.target import Chap, Mailbox, Target

__all__ = [
    "BUILD",
    "GIB",
    "KIB",
    "MIB",
    "Chap",
    "Image",
    "LabError",
    "Network",
    "Mailbox",
    "Mount",
    "Process",
    "Rig",
    "Target",
    "Traffic",
    "Volume",
    "run",
    "tool",
    "wait_for",
]
