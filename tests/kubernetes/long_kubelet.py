"""The shipped images, manifests and examples, and the real sidecars, under a guest's kubelet."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

import pytest

from tests.lab import GIB, Chap, Image, Rig, run, wait_for
from tests.lab.ceph import RbdImage
from tests.lab.checkout import CHECKOUT
from tests.lab.control_plane import EXAMPLES, ControlPlane
from tests.lab.example_storage import ExampleCeph, export_example_lun
from tests.lab.guest import Guest
from tests.lab.manual import as_storage_host, recipe
from tests.lab.node import start_node
from tests.lab.node_images import SIDECARS, build_node_images

pytestmark = pytest.mark.timeout(3600)

PATIENCE_SECONDS = 900
CHAP = Chap("db1", "change-this-secret")
NODE_PLUGIN = ("pod", "--namespace=bass-csi", "--selector=app.kubernetes.io/component=node")


@dataclass
class Cluster:
    api: ControlPlane
    node: Guest

    def apply(self, *examples: str) -> None:
        self.api.kubectl("apply", *(f"--filename={EXAMPLES / name}" for name in examples))

    def wait(self, condition: str, *what: str) -> None:
        self.api.kubectl("wait", f"--for={condition}", f"--timeout={PATIENCE_SECONDS}s", *what)

    def synced(self) -> int:
        """How many lines the example's pod has reported as synced."""
        log = self.node.attempt("cat /var/log/pods/default_writer_*/writer/*.log").output
        return log.count(" synced ")

    def await_more_syncs(self) -> int:
        goal = self.synced() + 3
        wait_for(lambda: self.synced() >= goal, "the pod to sync", PATIENCE_SECONDS)
        return goal

    def start_writer(self) -> int:
        self.apply("pod.yaml")
        self.wait("condition=Ready", "pod/writer")
        return self.await_more_syncs()

    def bassd_pids(self) -> set[str]:
        return set(self.node.attempt("grep -l ^bassd /proc/[0-9]*/comm 2>/dev/null").output.split())

    def await_release(self) -> None:
        self.wait("delete", "volumeattachment", "--all")
        wait_for(lambda: not self.bassd_pids(), "bassd to end", PATIENCE_SECONDS)
        assert not re.findall(r".*(?:fuse\S*bass|/dev/loop).*", self.node.run("cat /proc/mounts"))

    def stop_writer(self) -> int:
        synced = self.synced()
        self.api.kubectl("delete", "pod/writer")
        self.await_release()
        return synced


@pytest.fixture(scope="module")
def installed(module_rig: Rig) -> Iterator[Cluster]:
    images = build_node_images(module_rig)
    with as_storage_host():
        api = ControlPlane(module_rig)
        api.start_controllers()
        module_rig.spawn(SIDECARS / "snapshot-controller", "--kubeconfig", api.env["KUBECONFIG"])
        cluster = Cluster(api, start_node(module_rig, api, images))
        install = recipe("kubernetes.md", "Apply the manifests")
        run("bash", "-ec", install, env=api.env, cwd=CHECKOUT, timeout=PATIENCE_SECONDS)
        yield cluster


@pytest.fixture
def rig(installed: Cluster) -> Iterator[Rig]:
    with Rig() as rig:
        yield rig
        print(rig.logs())


@pytest.fixture
def cluster(installed: Cluster, rig: Rig) -> Iterator[Cluster]:
    """It is cleared before the rig's storage goes."""
    yield installed
    print(installed.api.kubectl("get", "events", "--all-namespaces").stdout)
    print(installed.node.attempt("tail -n 20 /var/log/kubelet.log /var/log/pods/*/*/*.log").output)
    installed.api.kubectl("delete", "--all", "pods,volumesnapshots,pvc,pv")
    assert installed.api.refusals() == set()


@pytest.fixture
def ceph(cluster: Cluster, rig: Rig) -> ExampleCeph:
    ceph = ExampleCeph(rig)
    cluster.apply("rbd-secret.yaml")
    patch = json.dumps({"stringData": ceph.secret()})
    cluster.api.kubectl("patch", "secret/ceph", "--namespace=bass-csi", "--patch", patch)
    return ceph


def assert_log_reaches(image: Image, synced: int) -> None:
    image.fsck()
    numbers = [int(line) for line in image.read_file("log").splitlines()]
    assert numbers == list(range(1, len(numbers) + 1))
    assert len(numbers) >= synced


def test_a_pod_keeps_writing_to_a_lun_while_the_plugin_is_replaced(cluster, rig):
    image = rig.image(fs=None)
    export_example_lun(rig, image, CHAP)
    cluster.apply("iscsi-secret.yaml", "iscsi-volume.yaml")
    cluster.start_writer()
    daemons = cluster.bassd_pids()
    assert daemons

    cluster.api.kubectl("delete", *NODE_PLUGIN)
    cluster.await_more_syncs()
    cluster.wait("condition=Ready", *NODE_PLUGIN)
    cluster.await_more_syncs()
    assert cluster.bassd_pids() == daemons
    assert cluster.api.get("pod/writer")["status"]["containerStatuses"][0]["restartCount"] == 0

    assert_log_reaches(image, cluster.stop_writer())


def test_a_pod_writes_to_an_existing_rbd_image(cluster, ceph, rig):
    existing = rig.image()
    existing.write_files({"older": b"kept"})
    ceph.rbd("import", "--no-progress", existing.path, "kubernetes/data")
    cluster.apply("rbd-volume.yaml")
    cluster.start_writer()
    synced = cluster.stop_writer()

    image = RbdImage(ceph, "kubernetes/data").export(rig.directory())
    assert_log_reaches(image, synced)
    assert image.read_file("older") == b"kept"


def test_a_claim_is_provisioned_grown_snapshotted_restored_and_deleted(cluster, ceph, rig):
    def export(claim: str) -> Image:
        volume = cluster.api.get("pv", cluster.api.get("pvc", claim)["spec"]["volumeName"])
        spec = volume["spec"]["csi"]["volumeHandle"].removeprefix("rbd://")
        return RbdImage(ceph, spec).export(rig.directory())

    cluster.apply("storage-class.yaml", "snapshot-class.yaml", "claim.yaml")
    before_snapshot = cluster.start_writer()
    cluster.apply("snapshot.yaml")
    cluster.wait("jsonpath={.status.phase}=Bound", "pvc/restored")

    larger = {"spec": {"resources": {"requests": {"storage": "2Gi"}}}}
    cluster.api.kubectl("patch", "pvc/data", "--patch", json.dumps(larger))
    cluster.wait("jsonpath={.status.capacity.storage}=2Gi", "pvc/data")
    cluster.await_more_syncs()
    synced = cluster.stop_writer()

    grown = export("data")
    assert_log_reaches(grown, synced)
    with grown.mounted() as root:
        assert int(run("findmnt", "-bno", "SIZE", root).stdout) > 1.5 * GIB
    assert_log_reaches(export("restored"), before_snapshot)

    cluster.api.kubectl("delete", "--all", "volumesnapshots,pvc")
    cluster.wait("delete", "pv,volumesnapshotcontents", "--all")
    assert ceph.rbd("ls", "kubernetes").stdout == ""


def test_bassd_as_a_sidecar(cluster, rig):
    image = rig.image()
    export_example_lun(rig, image, CHAP)
    cluster.api.kubectl("apply", "-f", CHECKOUT / "packaging/container/kubernetes.yaml")
    cluster.wait("condition=Ready", "pod/db1")

    def log() -> str:
        return cluster.node.attempt("cat /mnt/bass/data/log 2>/dev/null").output

    written = wait_for(log, "the application to write", PATIENCE_SECONDS)
    cluster.api.kubectl("delete", "pod/db1")
    cluster.await_release()
    image.fsck()
    assert image.read_file("log").decode().startswith(written)


def test_a_node_writes_everything_out_at_shutdown_and_mounts_again(cluster, rig):
    image = rig.image()
    export_example_lun(rig, image, CHAP)
    cluster.apply("iscsi-secret.yaml", "iscsi-volume.yaml")
    synced = cluster.start_writer()

    cluster.node.run("cd /var/lib/kubelet/pods/*/volumes/*csi/*/mount; echo late >unsynced")
    cluster.node.shut_down()
    assert "needs_recovery" not in run("dumpe2fs", "-h", image.path).stdout
    assert_log_reaches(image, synced)
    assert image.read_file("unsynced") == b"late\n"

    cluster.node.boot()
    cluster.await_more_syncs()
    cluster.stop_writer()
    image.fsck()
