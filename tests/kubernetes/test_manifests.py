"""Every manifest, as a real API server judges it."""

import json
from collections.abc import Iterator

import pytest

from tests.lab import Rig
from tests.lab.checkout import CHECKOUT
from tests.lab.control_plane import CONTROLLER_ACCOUNT, EXAMPLES, MANIFESTS, ControlPlane
from tests.lab.manual import as_storage_host

pytestmark = pytest.mark.timeout(900)

STRICTLY = ("--validate=strict", "--warnings-as-errors")
READ = "get list watch"
# What the sidecars use, with the options that controller.yaml gives them. `make test-kubelet` runs
# them, and fails if they are refused anything.
NEEDED_EVERYWHERE = {
    "csinodes.storage.k8s.io": READ,
    "events": "create patch",
    "persistentvolumeclaims": READ,
    "persistentvolumeclaims/status": "patch",
    "persistentvolumes": f"{READ} create patch delete",
    "storageclasses.storage.k8s.io": READ,
    "volumeattachments.storage.k8s.io": f"{READ} patch",
    "volumeattachments/status.storage.k8s.io": "patch",
    "volumesnapshotclasses.snapshot.storage.k8s.io": READ,
    "volumesnapshotcontents.snapshot.storage.k8s.io": f"{READ} update patch",
    "volumesnapshotcontents/status.snapshot.storage.k8s.io": "update patch",
    "volumesnapshots.snapshot.storage.k8s.io": f"{READ} update",
}
NEEDED_AT_HOME = {"leases.coordination.k8s.io": "get create update", "secrets": "get"}


@pytest.fixture(scope="module")
def cluster(module_rig: Rig) -> Iterator[ControlPlane]:
    """With the driver installed."""
    with as_storage_host():
        cluster = ControlPlane(module_rig)
        cluster.kubectl("apply", *STRICTLY, "-k", MANIFESTS)
        # No controller runs that would make them.
        for namespace in ("default", "bass-csi"):
            cluster.kubectl("create", "serviceaccount", "default", "--namespace", namespace)
        yield cluster


def pod_of(cluster, workload):
    template = cluster.get(workload, "--namespace=bass-csi")["spec"]["template"]
    return {**template, "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}}


def rights(cluster, account, namespace):
    review = {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SelfSubjectRulesReview",
        "spec": {"namespace": namespace},
    }
    command = ("create", "--as", account, "--validate=false", "--output=json", "-f", "-")
    status = json.loads(cluster.kubectl(*command, stdin=json.dumps(review)).stdout)["status"]
    return {
        (f"{resource}.{group}".rstrip("."), verb)
        for rule in status["resourceRules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


def granted_rights(cluster, account, namespace):
    """Beyond those that every account has."""
    anyone = rights(cluster, "system:serviceaccount:default:default", namespace)
    return rights(cluster, account, namespace) - anyone


def pairs(table):
    return {(resource, verb) for resource, verbs in table.items() for verb in verbs.split()}


@pytest.mark.parametrize(
    "example",
    [*sorted(EXAMPLES.iterdir()), CHECKOUT / "packaging/container/kubernetes.yaml"],
    ids=lambda path: path.name,
)
def test_an_example_is_valid(cluster, example):
    cluster.kubectl("create", *STRICTLY, "--dry-run=server", "-f", example)


def test_installing_leaves_no_manifest_out(cluster):
    for manifest in set(MANIFESTS.glob("*.yaml")) - {MANIFESTS / "kustomization.yaml"}:
        cluster.kubectl("get", "-f", manifest)


@pytest.mark.parametrize("workload", ["daemonset/node", "deployment/controller"])
def test_the_pods_are_admitted(cluster, workload):
    """A workload is accepted even if none of its pods will be."""
    command = ("create", *STRICTLY, "--dry-run=server", "--namespace=bass-csi", "-f", "-")
    cluster.kubectl(*command, stdin=json.dumps(pod_of(cluster, workload)))


def test_the_controller_may_do_what_its_sidecars_need_and_no_more(cluster):
    account = pod_of(cluster, "deployment/controller")["spec"]["serviceAccountName"]
    assert f"system:serviceaccount:bass-csi:{account}" == CONTROLLER_ACCOUNT
    at_home = NEEDED_EVERYWHERE | NEEDED_AT_HOME
    assert granted_rights(cluster, CONTROLLER_ACCOUNT, "bass-csi") == pairs(at_home)
    assert granted_rights(cluster, CONTROLLER_ACCOUNT, "default") == pairs(NEEDED_EVERYWHERE)


def test_the_node_plugin_may_do_nothing(cluster):
    pod = pod_of(cluster, "daemonset/node")["spec"]
    assert pod["automountServiceAccountToken"] is False
    account = f"system:serviceaccount:bass-csi:{pod.get('serviceAccountName', 'default')}"
    assert granted_rights(cluster, account, "bass-csi") == set()
