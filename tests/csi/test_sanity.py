"""Kubernetes' own conformance suite."""

import json
import re

import pytest

from tests.lab import MIB, run
from tests.lab.csi import TOOLS, Plugin, StorageClass

CALLS_WITH_SECRETS = (
    "CreateVolume",
    "DeleteVolume",
    "ControllerPublishVolume",
    "ControllerExpandVolume",
    "ControllerValidateVolumeCapabilities",
    "NodeStageVolume",
    "CreateSnapshot",
    "DeleteSnapshot",
)
GROWING = "node-expand is called after node-publish"


def run_sanity(plugin: Plugin, storage: StorageClass, size: int, *choice: str) -> int:
    """Returns how many cases have passed. The suite skips what a driver does not claim to do."""
    secrets, parameters = plugin.directory / "secrets", plugin.directory / "parameters"
    secrets.write_text(
        json.dumps({f"{name}Secret": storage.secrets for name in CALLS_WITH_SECRETS})
    )
    parameters.write_text(json.dumps({"pool": storage.pool}))
    report = run(
        TOOLS / "csi-sanity",
        "--ginkgo.no-color",
        *choice,
        f"--csi.endpoint=unix://{plugin.socket}",
        f"--csi.mountdir={plugin.directory}/target",
        f"--csi.stagingdir={plugin.directory}/staging",
        f"--csi.secrets={secrets}",
        f"--csi.testvolumeparameters={parameters}",
        f"--csi.testvolumesize={size}",
        f"--csi.testvolumeexpandsize={size + 32 * MIB}",
        timeout=280,
    ).stdout
    assert (storage.images(), plugin.mounts(), plugin.kept_files()) == ([], [], [])
    return int(re.search(r"SUCCESS! -- (\d+) Passed", report)[1])


@pytest.mark.timeout(300)
def test_the_controller(plugin: Plugin, storage: StorageClass) -> None:
    assert run_sanity(plugin, storage, 32 * MIB, "--ginkgo.focus=Controller Service") == 25


@pytest.mark.timeout(300)
def test_all_else(plugin: Plugin, storage: StorageClass) -> None:
    choice = f"--ginkgo.skip=Controller Service|{GROWING}"
    assert run_sanity(plugin, storage, 32 * MIB, choice) == 36


def test_growing(plugin: Plugin, storage: StorageClass) -> None:
    """The suite cannot ask for XFS, and ext4 needs CAP_SYS_RESOURCE, which containers lack."""
    plugin.intercept("mkfs.ext4", 'exec mkfs.xfs "$@"')
    assert run_sanity(plugin, storage, 300 * MIB, f"--ginkgo.focus={GROWING}") == 1
