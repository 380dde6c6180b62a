"""Many restarts, while fsstress runs and a writer checks all that it has written."""

import errno
import itertools
import re

import pytest

from tests.lab import GIB
from tests.lab.load import Load, mount_for_workload
from tests.lab.marks import long
from tests.lab.workload import Workload

# What a lost connection, an unknown node or a wrong handle would give.
FAULTS = (errno.EIO, errno.ENOTCONN, errno.ECONNABORTED, errno.ESTALE, errno.EBADF)
CHANGES = ("memory=16M", "absorb=always", "bpf=off", "memory=64M", "absorb=auto", "bpf=on")


@pytest.mark.timeout(900)
@pytest.mark.parametrize("restarts", [30, long(100)])
def test_nobody_notices(rig, restarts):
    image = rig.image(size=2 * GIB)
    workload = Workload(image, seed=14)
    workload.prefers_flush = False
    mount = mount_for_workload(rig, rig.volume(image))
    load = Load(workload, mount)
    (mount.path / "stress").mkdir()
    # Not sync(2), which would wait for every other file system of the machine.
    options = ("-d", mount.path / "stress", "-p3", "-n400", "-l0", "-s1", "-c", "-v", "-fsync=0")
    stress = rig.spawn("fsstress", *options)

    changes = itertools.cycle(CHANGES)
    for number in range(1, restarts + 1):
        # Ten of them change an option.
        mount.restart(*([] if number % (restarts // 10) else [next(changes)]))
        load.advance(1)
        assert stress.running(), stress.output()[-2000:]
    load.finish()
    stress.kill()

    results = re.findall(r"(?m)^\d+/\d+: \w+ .* (-?\d+)$", stress.output())
    assert results.count("0") > restarts
    assert re.search(r"(?m)^\d+/\d+: write .*\] 0$", stress.output())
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
