"""Users, namespaces, and what a mount says when it cannot reach or use an image."""

import base64
import os
import shutil
from pathlib import Path

import pytest

from tests.lab import Mount, run
from tests.lab.bass import Bassctl
from tests.lab.ceph import POOL
from tests.lab.cold_file import CHANGED, COLD, cold_image, held_change
from tests.lab.commands import refused_mount
from tests.lab.files import write_synced


def test_a_user_of_one_namespace_can_do_all_there_and_nothing_elsewhere(cluster, rig, image):
    cluster.rbd("namespace", "create", f"{POOL}/tenant")
    conf = cluster.add_user("tenant", f"profile rbd pool={POOL} namespace=tenant")
    own = cluster.store(cold_image(rig), pool=f"{POOL}/tenant")
    options = (f"ceph-conf={conf}", "ceph-user=client.tenant", "log-level=debug")

    killed = rig.mount(own.url, *options)
    killed.kill()
    killed.umount(force=True)
    with rig.mount(own.url, *options) as mount, held_change(mount.path):
        mount.restart()
        seen = [rig.logs(), str(mount.status())]
        for pid in mount.pids:
            seen += [Path(f"/proc/{pid}/{name}").read_text() for name in ("cmdline", "environ")]
    assert cluster.key("tenant") not in "".join(seen)
    assert own.export(rig.directory()).read_file("cold") == CHANGED
    assert "does not let client.tenant open" in refused_mount(rig, image.url, *options)


def test_a_user_who_may_only_read_can_mount_with_ro(cluster, rig, image):
    conf = cluster.add_user("reader", f"profile rbd-read-only pool={POOL}")
    options = (f"ceph-conf={conf}", "ceph-user=reader")
    assert "does not let client.reader" in refused_mount(rig, image.url, *options)
    with rig.mount(image.url, *options, "ro") as mount:
        assert (mount.path / "cold").read_bytes() == COLD


def test_ceph_conf_is_found_as_ceph_finds_it(cluster, rig, image):
    bassctl = Bassctl({**rig.env, "CEPH_CONF": str(cluster.conf)})
    with Mount(bassctl, image.url, rig.directory("mount")) as mount:
        assert (mount.path / "cold").read_bytes() == COLD


def test_a_name_with_odd_characters(cluster, rig, image):
    name = "it's ä 100%"
    cluster.rbd("rename", image.spec, f"{POOL}/{name}")
    with rig.mount(f"rbd://{POOL}/it's ä 100%25", image.conf) as mount:
        assert mount.status()["source"] == f"rbd://{POOL}/it%27s%20ä%20100%25"
        mount.restart()
        assert (mount.path / "cold").read_bytes() == COLD


def test_what_does_not_exist_is_named(rig, image):
    assert "no pool 'absent'" in refused_mount(rig, "rbd://absent/image", image.conf)
    for url in (f"rbd://{POOL}/absent", f"rbd://{POOL}/absent/image", f"{image.url}@absent"):
        assert f"{url} does not exist" in refused_mount(rig, url, image.conf)
    line = refused_mount(rig, image.url, f"ceph-conf={rig.path}/absent")
    assert "absent: No such file" in line


def test_a_key_that_is_wrong_or_missing(cluster, rig, image):
    right = base64.b64decode(cluster.key("admin"))
    wrong = base64.b64encode(right[:-8] + bytes(8)).decode()
    keyring, conf = rig.path / "keyring", rig.path / "ceph.conf"
    conf.write_text(cluster.conf.read_text().replace(f"{cluster.directory}/admin.", f"{rig.path}/"))
    assert "keyring" in refused_mount(rig, image.url, f"ceph-conf={conf}")
    keyring.write_text(f"[client.admin]\nkey = {wrong}\n")
    line = refused_mount(rig, image.url, f"ceph-conf={conf}")
    assert "does not accept client.admin" in line and wrong not in line
    assert "client.nobody" in refused_mount(rig, image.url, image.conf, "ceph-user=nobody")


def test_a_keyring_given_as_the_conf_is_not_repeated(cluster, rig, image):
    line = refused_mount(rig, image.url, f"ceph-conf={cluster.directory}/admin.keyring")
    assert "mon_host" in line and cluster.key("admin") not in line + rig.logs()


def test_a_monitor_that_does_not_answer(cluster, rig, image):
    cluster.monitor.network.refuse()
    assert "no Ceph monitor has answered" in refused_mount(rig, image.url, image.conf)


def run_advice(cluster, line):
    command = line.split("run '", 1)[1].rsplit("'", 1)[0]
    run("sh", "-c", command, env={"CEPH_CONF": str(cluster.conf)})


def test_an_image_without_the_exclusive_lock_is_refused_with_the_remedy(cluster, rig):
    image = cluster.store(cold_image(rig), "--image-feature=layering")
    assert rig.bassctl("check", image.url, "-o", image.conf, check=False).returncode == 1
    line = refused_mount(rig, image.url, image.conf, "takeover")
    assert f"rbd feature enable {image.spec} exclusive-lock" in line
    run_advice(cluster, line)
    rig.mount(image.url, image.conf).umount()


def test_a_cache_that_the_image_asks_for_is_refused_with_the_remedy(cluster, rig, image):
    cluster.rbd("config", "image", "set", image.spec, "rbd_cache", "true")
    line = refused_mount(rig, image.url, image.conf)
    assert "would not be durable" in line
    run_advice(cluster, line)
    rig.mount(image.url, image.conf).umount()


@pytest.fixture
def without_librbd(rig):
    """In this process's mount namespace, the library is an empty file."""
    listing = run(shutil.which("ldconfig") or "/sbin/ldconfig", "-p").stdout.split()
    library = os.path.realpath(next(word for word in listing if word.endswith("/librbd.so.1")))
    run("mount", "--bind", "/dev/null", library)
    yield
    run("umount", library)


def test_without_librbd_iscsi_works_and_rbd_names_the_package(rig, volume, without_librbd):
    with rig.mount(volume) as mount:
        write_synced(mount, "new", b"stored")
    assert volume.image.read_file("new") == b"stored"
    assert "install the package librbd1" in refused_mount(rig, f"rbd://{POOL}/image")
