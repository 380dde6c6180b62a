"""A QEMU guest as a Kubernetes node: systemd, containerd, a kubelet and the package `bass`."""

import json
import shutil
from pathlib import Path

from tests.lab import GIB, Image, Rig, run
from tests.lab.control_plane import NODE, PROGRAMS, ControlPlane
from tests.lab.guest import BUILD, HOST_ADDRESS, Guest

ROOT = BUILD / "node/root.img"
PAUSE_IMAGE = "localhost/pause:latest"
CERTIFICATE = "/etc/kubernetes/apiserver.crt"

CONTAINERD_CONFIG = f"""\
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE_IMAGE}"
cni.bin_dir = "/usr/lib/cni"
containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.runc.options.SystemdCgroup = true
"""
POD_NETWORK = {
    "cniVersion": "0.4.0",
    "name": "pods",
    "type": "ptp",
    "ipMasq": True,
    "ipam": {"type": "host-local", "subnet": "203.0.113.0/24", "routes": [{"dst": "0.0.0.0/0"}]},
}
KUBELET_CONFIG = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "cgroupDriver": "systemd",
    "resolvConf": "",
    "enableServer": False,
    "makeIPTablesUtilChains": False,
    # Emulation is slow, so it gets more patience and less to do.
    "runtimeRequestTimeout": "15m",
    "localStorageCapacityIsolation": False,
}
KUBELET_SERVICE = f"""\
[Unit]
After=containerd.service guest-network.service
[Service]
ExecStartPre=ip route replace default via {HOST_ADDRESS}
ExecStart=kubelet --config /etc/kubernetes/kubelet --kubeconfig /etc/kubernetes/kubeconfig \\
    --hostname-override {NODE} --housekeeping-interval 1m
Restart=always
[Install]
WantedBy=multi-user.target
"""
# The journal is copied to the console, which costs an emulated guest dearly.
QUIET_SERVICE = "[Service]\nStandardOutput=append:/var/log/%N.log\n"
INSTALL = """
dpkg --install /tmp/bass.deb
systemctl enable kubelet
containerd --config /dev/null &
until ctr version; do sleep 0.1; done
ctr --namespace k8s.io images import /tmp/images.tar
kill $! && wait
rm /tmp/bass.deb /tmp/images.tar
"""


def prepare_root(rig: Rig, cluster: ControlPlane, images: Path) -> Path:
    """Installs everything from outside, which is many times as fast as under emulation."""
    disk = Image(ROOT).copy(rig.directory("node") / "root.img")
    run("resize2fs", "-f", disk.path, f"{8 * GIB // 1024}K")
    (package,) = (BUILD / "deb").glob("bass_*.deb")
    copies = {
        "/etc/kubernetes/kubeconfig": cluster.kubeconfig(f"system:node:{NODE}", CERTIFICATE),
        CERTIFICATE: cluster.certificate,
        "/tmp/bass.deb": package,
        "/tmp/images.tar": images,
        "/usr/local/bin/kubelet": PROGRAMS / "kubelet",
    }
    texts = {
        "etc/cni/net.d/pods.conf": json.dumps(POD_NETWORK),
        "etc/containerd/config.toml": CONTAINERD_CONFIG,
        "etc/kubernetes/kubelet": json.dumps(KUBELET_CONFIG),
        "etc/systemd/system/kubelet.service": KUBELET_SERVICE,
        "etc/systemd/system/kubelet.service.d/quiet.conf": QUIET_SERVICE,
        "etc/systemd/system/containerd.service.d/quiet.conf": QUIET_SERVICE,
    }
    disk.write_files({name: text.encode() for name, text in texts.items()})
    with disk.mounted() as root:
        for name, source in copies.items():
            shutil.copy(source, f"{root}{name}")
        namespaces = ("--mount", "--net", "--pid", "--kill-child", "--mount-proc")
        run("unshare", *namespaces, "--root", root, "sh", "-ec", INSTALL, timeout=900)
    return disk.path


def start_node(rig: Rig, cluster: ControlPlane, images: Path) -> Guest:
    """`images` is an archive of all that its pods will need, and of PAUSE_IMAGE."""
    root = prepare_root(rig, cluster, images)
    guest = Guest("6.12", rig.directory("guest"), root=root, memory_mib=3072)
    rig.defer(guest.kill)
    guest.boot()
    for condition in ("create", "condition=Ready"):
        cluster.kubectl("wait", f"node/{NODE}", f"--for={condition}", "--timeout=10m")
    return guest
