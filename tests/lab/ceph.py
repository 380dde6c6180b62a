"""A private Ceph cluster, with cephx.

Its daemons live in a network namespace of their own. Outside, each has a `Network` on the same
address, so that clients there can be delayed, counted and cut off. The lab's own commands run
inside, and go on working meanwhile.
"""

import contextlib
import itertools
import json
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.lab.bass import Bassctl
from tests.lab.image import GIB, Image
from tests.lab.network import Network, Traffic
from tests.lab.processes import Argument, Process, Result, run, wait_for
from tests.lab.rig import Rig

POOL = "bass"
LOOPBACK = "127.0.0.1"

# What a client needs, and no more. The rest is Ceph's default.
CLIENT_CONF = """\
[global]
mon_host = [v2:{monitor}]
keyring = {keyring}
"""

# Short intervals make a new map, and so each command, take milliseconds instead of a second.
DAEMON_CONF = """\
[global]
fsid = {fsid}
mon_host = [v2:{monitor}]
keyring = {directory}/keyring
run_dir = {directory}
crash_dir = {directory}/crash
log_file = {directory}/$name.log
mon_cluster_log_file = {directory}/cluster.log
ms_bind_msgr1 = false
osd_crush_chooseleaf_type = 0
osd_crush_update_on_start = false
osd_class_update_on_start = false
osd_pool_default_size = {replicas}
osd_pool_default_pg_autoscale_mode = off
[mon]
mon_data = {directory}/monitor
mon_data_avail_crit = 0
mon_allow_pool_delete = true
auth_allow_insecure_global_id_reclaim = false
paxos_propose_interval = 0.01
paxos_min_wait = 0.001
[osd]
osd_data = {directory}/$name
osd_objectstore = {store}
memstore_device_bytes = {osd_bytes}
bluestore_block_size = {osd_bytes}
osd_memory_target = {GIB}
"""


class Daemon:
    """The monitor or an OSD. `network` is the clients' way to it."""

    def __init__(self, rig: Rig, namespace: Path, address: str) -> None:
        self._rig = rig
        self.port = rig.port(address)
        self.network: Network = rig.network(self.port, namespace)
        self.command: tuple[Argument, ...] = ()
        self.process: Process

    def start(self) -> None:
        self.process = self._rig.spawn(*self.command)

    def kill(self) -> None:
        self.process.kill()


@dataclass(frozen=True)
class RbdImage:
    cluster: "Cluster"
    spec: str  # POOL/[NAMESPACE/]IMAGE[@SNAPSHOT]
    fs: str = "ext4"

    @property
    def url(self) -> str:
        return f"rbd://{self.spec}"

    @property
    def conf(self) -> str:
        """The option with which the administrator mounts it."""
        return f"ceph-conf={self.cluster.conf}"

    def export(self, directory: Path) -> Image:
        """What the cluster holds now, as a file."""
        image = Image(directory / "exported.img", self.fs)
        self.cluster.rbd("export", "--no-progress", self.spec, image.path)
        return image

    def snapshot(self, name: str) -> "RbdImage":
        self.cluster.rbd("snap", "create", "--no-progress", f"{self.spec}@{name}")
        return RbdImage(self.cluster, f"{self.spec}@{name}", self.fs)

    def lockers(self) -> list[dict[str, str]]:
        return list(json.loads(self.cluster.rbd("lock", "ls", "--format=json", self.spec).stdout))


class Cluster:
    """It has the pool POOL, with a replica on each OSD. `conf` is the administrator's."""

    def __init__(
        self,
        rig: Rig,
        osds: int = 1,
        store: str = "memstore",
        osd_bytes: int = 4 * GIB,
        address: str = LOOPBACK,
    ) -> None:
        """The daemons listen on `address`, which the caller's network namespace must have."""
        self.directory = rig.directory("ceph")
        self._osd_bytes = osd_bytes
        self._numbers = itertools.count(1)
        self._daemon_conf = self.directory / "daemons.conf"
        holder = rig.spawn("unshare", "--net", "sh", "-c", "ip link set lo up; echo up; sleep inf")
        holder.wait_until(holder.output, "a network namespace")
        namespace = Path(f"/proc/{holder.pid}/ns/net")
        self.inside: tuple[Argument, ...] = ("nsenter", f"--net={namespace}")
        if address != LOOPBACK:
            run(*self.inside, "ip", "address", "add", address, "dev", "lo")
        self.monitor = Daemon(rig, namespace, address)
        self.osds = [Daemon(rig, namespace, address) for _ in range(osds)]

        fsid = uuid.uuid4()
        self._daemon_conf.write_text(
            DAEMON_CONF.format(
                fsid=fsid,
                monitor=self.monitor.port,
                directory=self.directory,
                replicas=osds,
                store=store,
                osd_bytes=osd_bytes,
                GIB=GIB,
            )
        )
        self._start_monitor(fsid)
        for number in range(osds):
            self._start_osd(number)
        self.conf = self._write_client("admin", self.key("admin"))
        self.add_pool(POOL)

    def _start_monitor(self, fsid: uuid.UUID) -> None:
        keyring, monmap = self.directory / "keyring", self.directory / "monmap"
        everything = [word for kind in ("mon", "osd", "mgr") for word in ("--cap", kind, "allow *")]
        run("ceph-authtool", "--create-keyring", keyring, "--gen-key", "-n", "mon.", *everything)
        run("ceph-authtool", keyring, "--gen-key", "-n", "client.admin", *everything)
        for number in range(len(self.osds)):
            run(
                *("ceph-authtool", keyring, "--gen-key", "-n", f"osd.{number}"),
                *("--cap", "mon", "allow profile osd", "--cap", "osd", "allow *"),
            )
        address = f"[v2:{self.monitor.port}]"
        run("monmaptool", "--create", "--fsid", str(fsid), "--addv", "a", address, monmap)
        program = (*self.inside, "ceph-mon", "-c", self._daemon_conf, "-i", "a")
        run(*program, "--mkfs", "--monmap", monmap, "--keyring", keyring)
        self.monitor.command = (*program, "-f")
        self.monitor.start()

    def _start_osd(self, number: int) -> None:
        osd, identity = self.osds[number], str(uuid.uuid4())
        (self.directory / f"osd.{number}").mkdir()
        self.ceph(
            stdin=f"osd create {identity} {number}\nosd crush add osd.{number} 1 root=default\n",
        )
        program = (*self.inside, "ceph-osd", "-c", self._daemon_conf, "-i", number)
        run(*program, "--mkfs", "--no-mon-config", "--osd-uuid", identity)
        osd.command = (*program, "-f", "--public-addr", f"v2:{osd.port}")
        osd.start()

    def ceph(self, *arguments: Argument, **options: Any) -> Result:
        """The program `ceph`, as the administrator. `options` are those of `run`."""
        return run(*self.inside, "ceph", "-c", self._daemon_conf, *arguments, **options)

    def rbd(self, *arguments: Argument, **options: Any) -> Result:
        return run(*self.inside, "rbd", "-c", self._daemon_conf, *arguments, **options)

    def add_pool(self, name: str) -> None:
        self.ceph("osd", "pool", "create", name, 8)
        self.rbd("pool", "init", name, timeout=120)

    def blocklist(self) -> dict[str, str]:
        """Each address, and until when."""
        return dict(json.loads(self.ceph("osd", "dump", "-f", "json").stdout)["blocklist"])

    def key(self, user: str) -> str:
        return self.ceph("auth", "get-key", f"client.{user}").stdout.strip()

    def add_user(self, name: str, osd_caps: str = f"profile rbd pool={POOL}") -> Path:
        """Returns a ceph.conf that has only this user's key."""
        self.ceph("auth", "add", f"client.{name}", "mon", "profile rbd", "osd", osd_caps)
        return self._write_client(name, self.key(name))

    def _write_client(self, name: str, key: str) -> Path:
        keyring, conf = self.directory / f"{name}.keyring", self.directory / f"{name}.conf"
        keyring.touch(0o600)
        keyring.write_text(f"[client.{name}]\nkey = {key}\n")
        conf.write_text(CLIENT_CONF.format(monitor=self.monitor.port, keyring=keyring))
        return conf

    def store(self, image: Image, *options: Argument, pool: str = POOL) -> RbdImage:
        """A new RBD image with that content. `options` are those of `rbd import`."""
        spec = f"{pool}/image-{next(self._numbers)}"
        self.rbd("import", "--no-progress", *options, image.path, spec)
        return RbdImage(self, spec, image.fs)

    @property
    def networks(self) -> list[Network]:
        return [daemon.network for daemon in (self.monitor, *self.osds)]

    def resume(self) -> None:
        for network in self.networks:
            network.resume()

    def bassctl_inside(self, rig: Rig) -> Bassctl:
        """For a host whose way to the cluster is none of `networks`."""
        return Bassctl(rig.env, self.inside)

    @contextlib.contextmanager
    def room_for(self, byte_count: int) -> Iterator[None]:
        """Meanwhile, the OSDs are full once they have taken that much more."""
        used = max(self._used_share(number) for number in range(len(self.osds)))
        self._set_full_ratio(used + byte_count / self._osd_bytes)
        try:
            yield
        finally:
            self._set_full_ratio(0.95)

    def _used_share(self, number: int) -> float:
        counters = json.loads(self.ceph("tell", f"osd.{number}", "perf", "dump").stdout)["osd"]
        return float(counters["stat_bytes_used"] / counters["stat_bytes"])

    def _set_full_ratio(self, full: float) -> None:
        """An OSD ignores one that is below the other two."""
        ratios = {"nearfull": full * 0.9, "backfillfull": full * 0.95, "full": full}
        self.ceph(stdin="".join(f"osd set-{name}-ratio {r:f}\n" for name, r in ratios.items()))

    def traffic(self) -> Traffic:
        each = [network.traffic() for network in self.networks]
        return Traffic(sum(one.sent for one in each), sum(one.received for one in each))

    def wait_until_up(self, count: int) -> None:
        wait_for(
            lambda: json.loads(self.ceph("osd", "stat", "-f", "json").stdout)["num_up_osds"]
            == count,
            f"{count} OSDs to be up",
            timeout=120,
        )
