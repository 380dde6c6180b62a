"""With --on-host, between a host and a container that are both namespaces of the test's own.

A script stands in for systemd-run.
"""

from pathlib import Path

from tests.lab import BUILD, Rig, Volume, run
from tests.lab.csi import Plugin, static

HOST = """
mount --make-rshared "$1"
mount -t tmpfs programs /usr/local/sbin
ln -s "$2/bassctl" "$1/systemd-run" /usr/local/sbin/
echo ready
exec sleep inf
"""
SYSTEMD_RUN = """#!/bin/sh
while [ "$1" != -- ]; do shift; done
shift
SCOPE=own exec "$@"
"""
# It has neither the host's programs nor a network.
CONTAINER = ("unshare", "--mount", "--propagation=unchanged", "--net", "sh", "-ec")
WITHOUT_PROGRAMS = 'umount /usr/local/sbin; PATH=/usr/bin exec "$@"'


def test_a_mount_is_the_hosts_and_outlives_the_container(rig: Rig, volume: Volume) -> None:
    (rig.path / "systemd-run").write_text(SYSTEMD_RUN)
    (rig.path / "systemd-run").chmod(0o755)
    namespaces = ("unshare", "--pid", "--kill-child", "--mount-proc")
    host = rig.spawn(*namespaces, "sh", "-ec", HOST, "host", rig.path, BUILD)
    host.wait_until(lambda: "ready" in host.output(), "the host")
    of_host = f"/proc/{host.pid}/ns"
    enter = ("nsenter", f"--pid={of_host}/pid_for_children", f"--mount={of_host}/mnt")
    plugin = Plugin(rig, "--on-host", wrapper=(*enter, *CONTAINER, WITHOUT_PROGRAMS, "container"))

    data = static(volume.url)
    plugin.start_pod(data)
    reader = plugin.publish(data, "reader", readonly=True)
    plugin.process.kill()
    daemons = plugin.bassctl.daemons()
    assert daemons
    for pid in daemons:
        assert b"SCOPE=own" in Path(f"/proc/{pid}/environ").read_bytes()
    run(*enter, "touch", plugin.target_path(data) / "file")
    assert "Read-only" in run(*enter, "touch", reader / "file", check=False).stderr

    plugin.start()
    plugin.unpublish(data, "reader")
    plugin.end_pod(data)
    assert volume.image.read_file("file") == b""
