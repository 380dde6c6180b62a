"""The storage that the manual's examples name. Only inside `as_storage_host`."""

from tests.lab import Chap, Image, Rig, Target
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


class ExampleCeph(Cluster):
    """It has the pool "kubernetes", and a user of that name who may use no other."""

    def __init__(self, rig: Rig) -> None:
        # Containers and guests have a loopback of their own.
        super().__init__(rig, address=STORAGE_HOST)
        self.add_pool("kubernetes")
        self.add_user("kubernetes", "profile rbd pool=kubernetes")

    def secret(self) -> dict[str, str]:
        return {"monitors": f"[v2:{self.monitor.port}]", "key": self.key("kubernetes")}
