"""A hundred restarts, while fsstress runs and a writer checks all that it has written."""

import errno
import re

import pytest

from tests.lab import GIB
from tests.lab.load import Load, mount_for_workload
from tests.lab.workload import Workload

RESTARTS = 100
# What a lost connection, an unknown node or a wrong handle would give.
FAULTS = (errno.EIO, errno.ENOTCONN, errno.ECONNABORTED, errno.ESTALE, errno.EBADF)
CHANGES = ("memory=16M", "absorb=always", "bpf=off", "memory=64M", "absorb=auto", "bpf=on")


@pytest.mark.timeout(900)
def test_nobody_notices(rig):
    image = rig.image(size=2 * GIB)
    workload = Workload(image, seed=14)
    workload.prefers_flush = False
    mount = mount_for_workload(rig, rig.volume(image))
    load = Load(workload, mount)
    (mount.path / "stress").mkdir()
    # Not sync(2), which would wait for every other file system of the machine.
    options = ("-d", mount.path / "stress", "-p3", "-n400", "-l0", "-s1", "-c", "-v", "-fsync=0")
    stress = rig.spawn("fsstress", *options)

    for number in range(RESTARTS):
        mount.restart(*([CHANGES[number // 10 % len(CHANGES)]] if number % 10 == 9 else []))
        load.advance(1)
        assert stress.running(), stress.output()[-2000:]
    load.finish()
    stress.kill()

    results = re.findall(r"(?m)^\d+/\d+: \w+ .* (-?\d+)$", stress.output())
    assert results.count("0") > RESTARTS
    codes = "|".join(map(str, FAULTS))
    assert (
        re.findall(
            rf"(?m)^\d+/\d+: (?!dedupe).*(?:\]|failed|\d|[a-f]) (?:{codes})$", stress.output()
        )
        == []
    )
    assert mount.status()["state"] == "ok" and mount.stats()["drain_errors"] == 0
    mount.umount()
    workload.verify()
