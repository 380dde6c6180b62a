"""Nothing that the daemons have from whoever started them binds the programs that they serve."""

import os
import resource
import signal

import pytest

from tests.lab import BUILD, MIB, Mount, run, wait_for
from tests.lab.bass import Bassctl
from tests.lab.cold_file import cold_image
from tests.lab.commands import start_daemon, status_of
from tests.lab.contents import marked
from tests.lab.files import write_synced

STRAY = (signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGTSTP, signal.SIGXFSZ)
UNPRIVILEGED = ("setpriv", "--bounding-set=-sys_resource")


def mount_under(rig, source, *wrapper, options=()):
    return Mount(Bassctl(rig.env, wrapper), source, rig.directory("mount"), *options)


def test_stray_signals_end_nothing(rig, volume):
    daemon, path = start_daemon(rig, volume.url)
    for number in STRAY:
        for pid in (*status_of(rig, path)["pids"], volume.mailbox.process.pid):
            os.kill(pid, number)
    wait_for(lambda: "SIGHUP" in daemon.output() or not daemon.running(), "the signal")
    (path / "file").write_bytes(marked(b"file"))
    for command in ("freeze", "thaw"):
        rig.bassctl(command, path)
    assert status_of(rig, path)["state"] == "ok"
    assert daemon.stop() == 0
    assert volume.image.read_file("file") == marked(b"file")


def test_the_mounters_file_size_limit_binds_nobody(rig):
    volume = rig.volume(cold_image(rig))
    with mount_under(rig, volume.url, "prlimit", f"--fsize={MIB}:") as mount:
        write_synced(mount, "cold", marked(b"beyond"), 2 * MIB + 1)
    assert volume.image.read_file("cold")[2 * MIB + 1 :] == marked(b"beyond")


def test_other_limits_and_priorities_are_shed(rig, volume):
    limits = ("--cpu=100:", f"--data={2**46}:", "--stack=262144:", "--nproc=9:", "--nofile=64:")
    hobbled = ("prlimit", *limits, "nice", "ionice", "-c3", "chrt", "-i", "0", "taskset", "1")
    with mount_under(rig, volume.url, *hobbled) as mount:
        for pid in mount.pids:
            for name in ("CPU", "DATA", "NPROC", "NOFILE"):
                soft, hard = resource.prlimit(pid, getattr(resource, f"RLIMIT_{name}"))
                assert soft == hard, name
            assert resource.prlimit(pid, resource.RLIMIT_STACK)[0] >= 8 * MIB
            assert os.getpriority(os.PRIO_PROCESS, pid) <= 0
            assert os.sched_getscheduler(pid) == os.SCHED_OTHER
            assert os.sched_getaffinity(pid) >= os.sched_getaffinity(0)
            assert "idle" not in run("ionice", "-p", pid).stdout


@pytest.mark.parametrize(("limit", "words"), [(f"--fsize={MIB}", "-f"), ("--cpu=100", "-t")])
def test_a_limit_that_cannot_be_lifted_is_refused_by_name(rig, volume, limit, words):
    bound = ("prlimit", limit, *UNPRIVILEGED)
    for command in (
        ("bassctl", "mount", volume.url, rig.directory()),
        ("bassctl", "check", volume.url),
        ("bass-target", volume.image.path, rig.directory() / "mailbox"),
    ):
        result = run(*bound, BUILD / command[0], *command[1:], env=rig.env, check=False, timeout=20)
        assert result.returncode == 1 and f"ulimit {words}" in result.stderr


def test_bass_target_sheds_its_file_size_limit(rig):
    image, target, path = rig.image(), rig.target(), rig.directory() / "mailbox"
    served = rig.spawn("prlimit", "--fsize=4096:", BUILD / "bass-target", image.path, path)
    served.wait_until(lambda: path.exists() and path.stat().st_size, "the mailbox")
    target.add_lun(1, image.path)
    target.add_lun(2, path, product_id="BASS-MAILBOX")
    with rig.mount(target.url()) as mount:
        write_synced(mount, "file", marked(b"file"))
        assert mount.feature("mailbox") == "on" and mount.stats()["target_errors"] == 0


def test_pages_of_another_size_are_refused(rig, volume):
    library = rig.path / "large_pages.so"
    source = "int getpagesize(void) { return 65536; }"
    run("clang", "-shared", "-xc", "-o", library, "-", stdin=source)
    env = {**rig.env, "LD_PRELOAD": str(library)}
    for command in (("mount", volume.url, rig.directory()), ("probe", rig.disk(), "--duration=1")):
        result = run(BUILD / "bassctl", *command, env=env, check=False)
        assert result.returncode == 1 and "pages of 64 KiB" in result.stderr
