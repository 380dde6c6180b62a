"""Real storage on one machine, for the tests and the benchmarks. Start with `Rig`."""

from lab.bass import Mount
from lab.image import GIB, KIB, MIB, Image
from lab.link import Link, Traffic
from lab.processes import BUILD, LabError, Process, run, tool, wait_for
from lab.rig import Rig, Volume
from lab.target import Chap, Mailbox, Target

__all__ = [
    "BUILD",
    "GIB",
    "KIB",
    "MIB",
    "Chap",
    "Image",
    "LabError",
    "Link",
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
