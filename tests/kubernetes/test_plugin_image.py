"""The CSI plugin's image, built as docs/kubernetes.md says. long_kubelet.py puts it to work."""

import pytest

from tests.lab.manual import recipe
from tests.lab.podman import PLUGIN_IMAGE, Podman


@pytest.mark.timeout(1800)
def test_it_has_the_plugin_and_the_programs_that_it_calls(rig):
    podman = Podman(rig)
    podman.build(recipe("kubernetes.md", "Build the plugin's image"))
    start = "podman run --rm --network=none"
    assert podman.run(f"{start} {PLUGIN_IMAGE} --version").stdout.startswith("bass-csi ")
    for program in ("mount", "nsenter", "rbd"):
        podman.run(f"{start} --entrypoint {program} {PLUGIN_IMAGE} --version")
