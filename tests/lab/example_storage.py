"""The storage that the manual's examples name. Only inside `as_storage_host`."""

import uuid

from tests.lab import Chap, Image, Rig, Target, run
from tests.lab.ceph import Cluster
from tests.lab.host import Port
from tests.lab.manual import STORAGE_HOST


def export_example_lun(rig: Rig, image: Image, chap: Chap | None = None) -> None:
    port = Port(STORAGE_HOST)
    port.release()
    port.number = 3260
    target = Target(rig.directory("target"), port, chap)
    rig.defer(target.kill)
    target.iqn = "iqn.2026-01.com.example:data"
    target.add_lun(1, image.path)
    target.restart()


class StorageHostRig(Rig):
    """Its servers can be reached from containers and guests, which have a loopback of their own."""

    def port(self, address: str = STORAGE_HOST) -> Port:
        return super().port(address)


class ExampleCeph(Cluster):
    """It has the pool "kubernetes", and a user of that name who may use no other."""

    def __init__(self, rig: StorageHostRig) -> None:
        super().__init__(rig)
        self.add_pool("kubernetes")
        self.add_user("kubernetes", "profile rbd pool=kubernetes")

    def _start_monitor(self, fsid: uuid.UUID) -> None:
        run(*self.inside, "ip", "address", "add", STORAGE_HOST, "dev", "lo")
        super()._start_monitor(fsid)

    def secret(self) -> dict[str, str]:
        return {"monitors": f"[v2:{self.monitor.port}]", "key": self.key("kubernetes")}
