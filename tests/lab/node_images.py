"""The images that the manifests and examples name, made without a registry."""

import re
from pathlib import Path

from tests.lab import Rig
from tests.lab.checkout import CHECKOUT
from tests.lab.control_plane import MANIFESTS
from tests.lab.manual import recipe
from tests.lab.node import PAUSE_IMAGE
from tests.lab.podman import BASE_IMAGE, PLUGIN_IMAGE, Podman

SIDECARS = CHECKOUT / "build/sidecars"
BASS_IMAGE = "registry.example.com/bass:0.1.0"


def sidecar_programs() -> dict[str, str]:
    """By the name of the image."""
    manifests = "".join(path.read_text() for path in MANIFESTS.glob("*.yaml"))
    return dict(re.findall(r"image: (registry\.k8s\.io/sig-storage/(\S+):\S+)", manifests))


def build_node_images(rig: Rig) -> Path:
    """Returns an archive of them."""
    podman = Podman(rig)
    podman.build(recipe("containers.md", "Build the image"))
    podman.build(recipe("kubernetes.md", "Build the plugin's image"))
    podman.run(f"podman tag bass {BASS_IMAGE}")
    pause = f'FROM {BASE_IMAGE}\nCMD ["sleep", "infinity"]'
    podman.build(f"podman build -t {PAUSE_IMAGE} - <<<'{pause}'")
    for image, program in sidecar_programs().items():
        entrypoint = f"""--change 'ENTRYPOINT ["/{program}"]'"""
        podman.run(f"tar -C {SIDECARS} -c {program} | podman import {entrypoint} - {image}")

    archive = rig.directory("images") / "images.tar"
    images = " ".join((BASE_IMAGE, PAUSE_IMAGE, BASS_IMAGE, PLUGIN_IMAGE, *sidecar_programs()))
    podman.run(f"podman save --multi-image-archive --output {archive} {images}", timeout=600)
    return archive
