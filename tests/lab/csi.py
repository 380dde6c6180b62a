"""bass-csi as Kubernetes drives it. Each `Plugin` is a node, with directories of its own."""

import json
import os
import socket
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from tests.lab.bass import Bassctl, kill_all
from tests.lab.ceph import POOL, Cluster, RbdImage
from tests.lab.host import abort_mounts_under
from tests.lab.image import MIB
from tests.lab.processes import BUILD, Argument, LabError, Process, run, wait_for, wait_for_exit
from tests.lab.rig import Rig

TOOLS = BUILD / "csi-tools"

Message = dict[str, Any]
T = TypeVar("T")


class CallError(LabError):
    """Its text begins with the gRPC code, as in "NotFound: ..."."""


@dataclass
class CsiVolume:
    """A PersistentVolume."""

    id: str
    attributes: dict[str, str]
    secrets: Mapping[str, str] = field(default_factory=dict)
    fs: str = "ext4"
    mode: str = "SINGLE_NODE_WRITER"
    flags: tuple[str, ...] = ()

    @property
    def capability(self) -> Message:
        mount = {"fs_type": self.fs, "mount_flags": self.flags}
        return {"mount": mount, "access_mode": {"mode": self.mode}}

    @property
    def fields(self) -> Message:
        return {
            "volume_id": self.id,
            "volume_context": self.attributes,
            "volume_capability": self.capability,
        }


def static(url: str, options: str = "", **fields: Any) -> CsiVolume:
    return CsiVolume("data", {"source": url, "options": options}, **fields)


@dataclass(frozen=True)
class Pause:
    directory: Path

    def wait_until_reached(self) -> None:
        wait_for((self.directory / "reached").exists, "the program to be run")

    def end(self) -> None:
        (self.directory / "go").touch()


def repeat_while_aborted(call: Callable[[], T]) -> T:
    """As Kubernetes does."""

    def attempt() -> tuple[T] | None:
        try:
            return (call(),)
        except CallError as error:
            if not str(error).startswith("Aborted"):
                raise
            return None

    return wait_for(attempt, "the earlier call to end", timeout=60)[0]


class Plugin:
    def __init__(self, rig: Rig, *flags: str, wrapper: Sequence[Argument] = ()) -> None:
        """`wrapper` comes before the program on its command line, and `flags` after it."""
        self.directory = rig.directory("node")
        self.socket = self.directory / "csi.sock"
        self.run_directory = self.directory / "run"
        self._programs = self.directory / "bin"
        self._programs.mkdir()
        self.env = {
            **rig.env,
            "BASS_RUN_DIR": str(self.run_directory),
            "BASS_STATE_DIR": str(self.directory / "state"),
            "BASS_DEVICE_DIR": str(self.directory / "dev"),
            "PATH": f"{self._programs}:{BUILD}:{os.environ['PATH']}",
        }
        self.bassctl = Bassctl(self.env)
        self._command: tuple[Argument, ...] = (*wrapper, BUILD / "bass-csi", *flags)
        self._log = rig.path / f"{self.directory.name}.log"
        self.start()
        rig.defer(self.die)

    def start(self) -> None:
        flags = ("--endpoint", f"unix://{self.socket}", "--node-id", self.directory.name)
        self.process = Process(*self._command, *flags, log=self._log, env=self.env)
        self.process.wait_until(self._is_listening, "the socket of bass-csi")

    def _is_listening(self) -> bool:
        with socket.socket(socket.AF_UNIX) as client:
            return client.connect_ex(str(self.socket)) == 0

    def kill_mounts(self) -> None:
        pids = self.bassctl.daemons()
        kill_all(pids)
        for pid in pids:
            wait_for_exit(pid, 10)

    def die(self) -> None:
        """As in a power cut."""
        self.process.kill()
        pids = self.bassctl.daemons()
        kill_all(pids)
        abort_mounts_under(self.directory)
        for pid in pids:
            wait_for_exit(pid, 10)

    def intercept(self, program: str, script: str) -> None:
        """From now on the shell script runs in the program's place. `real` runs the program."""
        path = self._programs / program
        path.unlink(missing_ok=True)  # it may be running
        real = f'real() {{ PATH=${{PATH#*:}} {program} "$@"; }}'
        path.write_text(f"#!/bin/sh\n{real}\n{script}\n")
        path.chmod(0o755)

    def pause_in(self, program: str, pattern: str = "*") -> "Pause":
        """The next run whose arguments match the shell pattern waits before it starts."""
        pause = Pause(Path(tempfile.mkdtemp(dir=self.directory)))
        wait = (
            f"until [ -e {pause.directory}/go ] || [ ! -e {pause.directory} ]; do sleep .02; done"
        )
        once = f"mkdir {pause.directory}/reached 2>/dev/null && {wait}"
        self.intercept(program, f'case "$*" in {pattern}) {once};; esac; real "$@"')
        return pause

    def kept_files(self) -> list[Path]:
        """The records and secrets that the plugin has now."""
        return sorted(self.run_directory.glob("csi/*/*/*"))

    def mounts(self) -> list[Message]:
        """The status of each BASS mount and device on this node."""
        return list(json.loads(self.bassctl("status", "--json", check=False).stdout)["mounts"])

    def call(self, method: str, **request: Any) -> Message:
        command: tuple[Argument, ...] = (TOOLS / "testclient", self.socket, method)
        outcome = json.loads(run(*command, stdin=json.dumps(request, default=str)).stdout)
        if "code" in outcome:
            raise CallError(f"{outcome['code']}: {outcome['message']}")
        return dict(outcome["reply"])

    def staging_path(self, volume: CsiVolume) -> Path:
        path = self.directory / f"staged {volume.id.rpartition('/')[2]}"
        # Without a stat, which a dead mount would fail.
        if not any(each.name == path.name for each in self.directory.iterdir()):
            path.mkdir()
        return path

    def target_path(self, volume: CsiVolume, pod: str = "pod") -> Path:
        return self.directory / f"{pod} {volume.id.rpartition('/')[2]}"

    def attach(self, volume: CsiVolume, node: "Plugin | None" = None) -> dict[str, str]:
        """As the controller. Returns the publish context."""
        node_id = (node or self).call("NodeGetInfo")["node_id"]
        request = {**volume.fields, "node_id": node_id, "secrets": volume.secrets}
        return dict(self.call("ControllerPublishVolume", **request)["publish_context"])

    def stage(self, volume: CsiVolume, attachment: Mapping[str, str] | None = None) -> Path:
        path = self.staging_path(volume)
        request = {**volume.fields, "secrets": volume.secrets, "publish_context": attachment}
        self.call("NodeStageVolume", **request, staging_target_path=path)
        return path

    def publish(self, volume: CsiVolume, pod: str = "pod", readonly: bool = False) -> Path:
        target = self.target_path(volume, pod)
        paths = {"staging_target_path": self.staging_path(volume), "target_path": target}
        self.call("NodePublishVolume", **volume.fields, **paths, readonly=readonly)
        return target

    def unpublish(self, volume: CsiVolume, pod: str = "pod") -> None:
        target = self.target_path(volume, pod)
        self.call("NodeUnpublishVolume", volume_id=volume.id, target_path=target)

    def unstage(self, volume: CsiVolume) -> None:
        path = self.staging_path(volume)
        self.call("NodeUnstageVolume", volume_id=volume.id, staging_target_path=path)

    def start_pod(self, volume: CsiVolume) -> Path:
        """Every call on the way to a running pod. Returns its directory."""
        self.stage(volume, self.attach(volume))
        return self.publish(volume)

    def end_pod(self, volume: CsiVolume) -> None:
        self.unpublish(volume)
        self.unstage(volume)

    def stats(self, volume: CsiVolume) -> Message:
        path = self.target_path(volume)
        return self.call("NodeGetVolumeStats", volume_id=volume.id, volume_path=path)

    def wait_until_abnormal(self, volume: CsiVolume) -> str:
        """Returns the condition's message."""

        def message() -> str:
            condition = self.stats(volume)["volume_condition"]
            return str(condition["message"]) if condition["abnormal"] else ""

        return wait_for(message, "the volume to be abnormal")


class StorageClass:
    """An RBD namespace of its own, and the controller's calls on it."""

    def __init__(self, plugin: Plugin, cluster: Cluster, secrets: Mapping[str, str]) -> None:
        self.plugin, self.cluster, self.secrets = plugin, cluster, secrets
        self.pool = f"{POOL}/{plugin.directory.parent.name}-{plugin.directory.name}"
        cluster.rbd("namespace", "create", self.pool)

    def create(
        self, name: str, size: int = 32 * MIB, fs: str = "ext4", snapshot: str = "", **more: str
    ) -> CsiVolume:
        """`more` are further parameters."""
        volume = CsiVolume("", {}, self.secrets, fs)
        created = self.plugin.call(
            "CreateVolume",
            name=name,
            capacity_range={"required_bytes": size},
            volume_capabilities=[volume.capability],
            parameters={"pool": self.pool, **more},
            secrets=self.secrets,
            volume_content_source={"snapshot": {"snapshot_id": snapshot}} if snapshot else None,
        )["volume"]
        volume.id, volume.attributes = created["volume_id"], created["volume_context"]
        return volume

    def expand(self, volume_id: str, size: int) -> Message:
        request = {"volume_id": volume_id, "capacity_range": {"required_bytes": size}}
        return self.plugin.call("ControllerExpandVolume", **request, secrets=self.secrets)

    def snapshot(self, name: str, volume_id: str) -> str:
        request = {"name": name, "source_volume_id": volume_id, "secrets": self.secrets}
        return str(self.plugin.call("CreateSnapshot", **request)["snapshot"]["snapshot_id"])

    def delete(self, volume_id: str) -> None:
        self.plugin.call("DeleteVolume", volume_id=volume_id, secrets=self.secrets)

    def delete_snapshot(self, snapshot_id: str) -> None:
        self.plugin.call("DeleteSnapshot", snapshot_id=snapshot_id, secrets=self.secrets)

    def image(self, volume: CsiVolume) -> RbdImage:
        return RbdImage(self.cluster, volume.id.removeprefix("rbd://"), volume.fs)

    def images(self) -> list[str]:
        """Also those in the trash."""
        listed = self.cluster.rbd("ls", self.pool).stdout
        return (listed + self.cluster.rbd("trash", "ls", "--all", self.pool).stdout).splitlines()


def ceph_secrets(cluster: Cluster, user: str) -> dict[str, str]:
    return {"monitors": f"[v2:{cluster.monitor.port}]", "user": user, "key": cluster.key(user)}
