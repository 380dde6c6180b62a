"""Several ways to one target, and portals that lead elsewhere."""

import dataclasses
from typing import Any

from tests.lab import Network, Rig, Volume, wait_for
from tests.lab.commands import status_of
from tests.lab.contents import snapshot
from tests.lab.host import Port
from tests.lab.processes import Argument


def another_path(rig: Rig, volume: Volume) -> Volume:
    """The same volume, behind a network of its own."""
    return dataclasses.replace(volume, network=rig.network(volume.target.port))


def clone_of(rig: Rig, volume: Volume, **params: Argument) -> Volume:
    """A copy on another storage host, with the same target name and by default the same serial."""
    target = rig.target()
    target.iqn = volume.target.iqn
    target.restart()
    return rig.volume(
        snapshot(rig, volume.image), mailbox=False, rtt_us=0, backing=None, target=target, **params
    )


def portal(way: Volume | Port) -> str:
    return f"portal={way.network.port if isinstance(way, Volume) else way}"


def unplug(network: Network) -> None:
    """Until `network.resume()`."""
    network.refuse()
    network.cut()


def paths_of(rig: Rig, place: Argument) -> list[dict[str, Any]]:
    return list(status_of(rig, place)["paths"])


def states_of(rig: Rig, place: Argument) -> list[str]:
    return [path["state"] for path in paths_of(rig, place)]


def wait_for_paths(rig: Rig, place: Argument, *states: str) -> None:
    wait_for(lambda: states_of(rig, place) == list(states), f"the paths to be {states}")
