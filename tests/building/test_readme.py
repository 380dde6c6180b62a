"""The README's commands, as they stand, on a fresh machine. long_readme.py has the slow ones."""

import signal

import pytest

from tests.lab import run
from tests.lab.example_storage import export_example_lun
from tests.lab.fresh_machine import FreshMachine
from tests.lab.manual import as_storage_host, readme_blocks


@pytest.mark.timeout(1200)
def test_build_probe_and_mount(rig):
    _, (build, probe), (mount, watch) = readme_blocks()
    machine = FreshMachine(rig)
    for directory in ("var/lib/graphite", "srv/data"):
        (machine.root / directory).mkdir()
    run("mount", "--bind", rig.disk(), machine.root / "var/lib/graphite")
    machine.boot()
    assert machine.run("command -v cc clang pkg-config bpftool", check=False).stdout == ""

    machine.run(build)

    probing = machine.start(probe)
    probing.wait_until(lambda: "Watching" in probing.output(), "the probe", timeout=90)
    machine.run("echo sample >/var/lib/graphite/metric.wsp")
    assert machine.interrupt(probing) == 0
    assert "metric.wsp" in probing.output()

    image = rig.image()
    with as_storage_host():
        export_example_lun(rig, image)
        machine.run(mount)
    watching = machine.start(watch)
    watching.wait_until(lambda: watching.output().count("\n") > 1, "a line of rates")
    assert machine.interrupt(watching) == -signal.SIGINT
    machine.run("echo hello >/srv/data/greeting && build/bassctl umount /srv/data")
    assert image.read_file("greeting") == b"hello\n"
