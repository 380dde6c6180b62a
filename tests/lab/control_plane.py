"""Kubernetes' own servers. Only in a network of our own: see `as_storage_host`."""

import json
import os
import secrets
from pathlib import Path
from typing import Any

from tests.lab import Rig, run
from tests.lab.checkout import CHECKOUT
from tests.lab.manual import STORAGE_HOST
from tests.lab.processes import Argument, Result

PROGRAMS = Path(os.environ.get("KUBERNETES_BIN") or CHECKOUT / "build/kubernetes/bin")
SNAPSHOT_DEFINITIONS = CHECKOUT / "build/snapshot-definitions"
MANIFESTS = CHECKOUT / "packaging/kubernetes"
EXAMPLES = MANIFESTS / "examples"
NODE = "node1"
SERVICES = "198.51.100.0/24"
# Pods look for the API server at the first address of a service. There it needs no kube-proxy.
API_ADDRESS = "198.51.100.1"
USERS = {"admin": "system:masters", f"system:node:{NODE}": "system:nodes"}
CONTROLLER_ACCOUNT = "system:serviceaccount:bass-csi:controller"
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "rules": [{"level": "Metadata", "users": [CONTROLLER_ACCOUNT]}],
}


class ControlPlane:
    """etcd and an API server that knows of volume snapshots."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._directory = rig.directory("kubernetes")
        self.certificate = self._directory / "apiserver.crt"
        self._tokens = {user: secrets.token_hex() for user in USERS}
        self._admin = self.kubeconfig("admin")
        run("ip", "address", "add", API_ADDRESS, "dev", "lo")
        rig.spawn(PROGRAMS / "etcd", "--data-dir", self._directory / "etcd")
        self._start_api_server()
        self.kubectl("create", "-f", SNAPSHOT_DEFINITIONS)
        self.kubectl("wait", "--for=condition=Established", "crd", "--all", "--timeout=5m")

    def _start_api_server(self) -> None:
        tokens = (f"{self._tokens[user]},{user},{user},{group}\n" for user, group in USERS.items())
        (self._directory / "tokens").write_text("".join(tokens))
        (self._directory / "audit-policy").write_text(json.dumps(AUDIT_POLICY))
        run("openssl", "genrsa", "-out", self._directory / "accounts.key")
        server = self._rig.spawn(
            PROGRAMS / "kube-apiserver",
            *("--etcd-servers=http://127.0.0.1:2379", "--cert-dir=.", "--allow-privileged"),
            *(f"--bind-address={API_ADDRESS}", "--secure-port=443"),
            *(f"--advertise-address={STORAGE_HOST}", f"--service-cluster-ip-range={SERVICES}"),
            *("--token-auth-file=tokens", "--authorization-mode=Node,RBAC"),
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            *("--audit-policy-file=audit-policy", "--audit-log-path=audit"),
            cwd=self._directory,
        )

        def ready() -> bool:
            return self.kubectl("get", "--raw=/readyz", check=False).returncode == 0

        server.wait_until(ready, "the API server", timeout=300)

    def start_controllers(self) -> None:
        """What a cluster needs in order to run pods."""
        common = (f"--kubeconfig={self._admin}", "--leader-elect=false", "--secure-port=0")
        self._rig.spawn(PROGRAMS / "kube-scheduler", *common)
        self._rig.spawn(
            PROGRAMS / "kube-controller-manager",
            *common,
            f"--root-ca-file={self.certificate}",
            f"--flex-volume-plugin-dir={self._directory}/flex",
            "--node-monitor-grace-period=1h",  # an emulated node is slow to report
        )

    def kubeconfig(self, user: str, certificate: str | None = None) -> Path:
        """`certificate` is where that user has its copy of the API server's."""
        cluster = {
            "server": f"https://{API_ADDRESS}",
            "certificate-authority": certificate or str(self.certificate),
        }
        config = {
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "lab", "user": {"token": self._tokens[user]}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            "current-context": "lab",
        }
        path = self._rig.directory("user") / "kubeconfig"
        path.write_text(json.dumps(config))
        return path

    @property
    def env(self) -> dict[str, str]:
        """For a script that calls kubectl."""
        return {
            "PATH": f"{PROGRAMS}:{os.environ['PATH']}",
            "KUBECONFIG": str(self._admin),
            "KUBECACHEDIR": str(self._directory / "cache"),
            "no_proxy": API_ADDRESS,
            "NO_PROXY": API_ADDRESS,
        }

    def kubectl(self, *arguments: Argument, **options: Any) -> Result:
        return run(PROGRAMS / "kubectl", *arguments, env=self.env, timeout=1200, **options)

    def get(self, *arguments: str) -> Any:
        return json.loads(self.kubectl("get", *arguments, "--output=json").stdout)

    def refusals(self) -> set[str]:
        """What the driver's controller has asked for, and was not allowed."""
        events = map(json.loads, (self._directory / "audit").read_text().splitlines())
        return {
            f"{event['verb']} {event['requestURI'].partition('?')[0]}"
            for event in events
            if event.get("responseStatus", {}).get("code") == 403
        }
