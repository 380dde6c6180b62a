"""The storage host: a private tgtd, and bass-target beside it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tests.lab.host import Port, abort_mounts_under
from tests.lab.processes import BUILD, Argument, LabError, Process, Result, run, wait_for

# With tgt's defaults, every write over 8 KiB takes a second round trip.
LARGE_BURSTS = {
    "MaxRecvDataSegmentLength": 1048576,
    "FirstBurstLength": 1048576,
    "MaxBurstLength": 1048576,
    "InitialR2T": "No",
}


@dataclass(frozen=True)
class Chap:
    """Mutual if the target has a name and a password too."""

    username: str
    password: str
    target_username: str = ""
    target_password: str = ""


@dataclass(frozen=True)
class Lun:
    path: Path
    block_size: int
    params: Mapping[str, Argument]


class Target:
    """One iSCSI target. `start` exports `luns` under `iqn` and `tid`, which may change first."""

    def __init__(
        self, directory: Path, port: Port, chap: Chap | None = None, large_bursts: bool = True
    ) -> None:
        self.port = port
        self.iqn = f"iqn.2016-10.example.bass:lab-{port.number}"
        self.chap = chap
        self.tid = 1
        self.luns: dict[int, Lun] = {}
        self._settings = LARGE_BURSTS if large_bursts else {}
        self._log = directory / "tgtd.log"
        self.env = {"TGT_IPC_SOCKET": str(directory / "control")}
        self.start()

    def url(self, lun: int = 1, through: Port | None = None) -> str:
        return f"iscsi://{through or self.port}/{self.iqn}/{lun}"

    def admin(self, mode: str, op: str, *arguments: Argument, check: bool = True) -> Result:
        """Runs tgtadm."""
        command = ("tgtadm", "-C", self.port.number, "--lld", "iscsi", "--mode", mode, "--op", op)
        return run(*command, *arguments, env=self.env, check=check)

    def add_lun(self, number: int, path: Path, block_size: int = 512, **params: Argument) -> None:
        """`params` are tgt's, such as thin_provisioning=1, readonly=1 or product_id="X"."""
        self.luns[number] = Lun(path, block_size, params)
        self._export(number)

    def add_mailbox(self, number: int, mailbox: "Mailbox") -> None:
        self.add_lun(number, mailbox.path, product_id="BASS-MAILBOX")

    def update_lun(self, number: int, **params: Argument) -> None:
        """Changes tgt's parameters until the next restart."""
        text = ",".join(f"{name}={value}" for name, value in params.items())
        self.admin("logicalunit", "update", self._tid_flag, "--lun", number, "--params", text)

    def remove_lun(self, number: int) -> None:
        self.admin("logicalunit", "delete", self._tid_flag, "--lun", number)
        del self.luns[number]

    def start(self) -> None:
        command = ("tgtd", "-f", "-C", self.port.number, "--iscsi", f"portal={self.port}")
        self.process = Process(*command, log=self._log, env=self.env)
        try:
            self._configure()
        except BaseException:
            self.kill()
            raise

    def kill(self) -> None:
        self.process.kill()

    def restart(self) -> None:
        self.kill()
        self.start()

    @property
    def _tid_flag(self) -> str:
        return f"--tid={self.tid}"

    def _configure(self) -> None:
        self.process.wait_until(lambda: self.admin("portal", "show", check=False).stdout, "tgtd")
        if f"{self.port}," not in self.admin("portal", "show").stdout:
            raise LabError(f"tgtd could not listen on {self.port}\n{self.process.output()}")
        self.admin("target", "new", self._tid_flag, "--targetname", self.iqn)
        for name, value in self._settings.items():
            self.admin("target", "update", self._tid_flag, "--name", name, "--value", str(value))
        if self.chap:
            self._add_account(self.chap.username, self.chap.password)
        if self.chap and self.chap.target_username:
            self._add_account(self.chap.target_username, self.chap.target_password, "--outgoing")
        for number in self.luns:
            self._export(number)
        self.admin("target", "bind", self._tid_flag, "--initiator-address", "ALL")

    def _add_account(self, user: str, password: str, *direction: str) -> None:
        self.admin("account", "new", "--user", user, "--password", password)
        self.admin("account", "bind", self._tid_flag, "--user", user, *direction)

    def _export(self, number: int) -> None:
        lun = self.luns[number]
        store = ("--backing-store", lun.path, "--blocksize", lun.block_size)
        params = dict(lun.params)
        # tgt takes this one only as it opens the store.
        flags = ("--bsoflags", flag) if (flag := params.pop("bsoflags", "")) else ()
        self.admin("logicalunit", "new", self._tid_flag, "--lun", number, *store, *flags)
        if params:
            self.update_lun(number, **params)


class Mailbox:
    """bass-target, serving the file `path` for the backing store `volume`.

    `wrapper` comes before the program on its command line, and `flags` after it.
    """

    def __init__(
        self,
        directory: Path,
        volume: Path,
        env: Mapping[str, str],
        build: Path = BUILD,
        wrapper: Sequence[Argument] = (),
        flags: Sequence[str] = (),
    ) -> None:
        self.path = directory / "mailbox"
        self.volume = volume
        self.build = build
        self._log = directory / "bass-target.log"
        self._env = env
        self._wrapper, self._flags = wrapper, flags
        self.start()

    def start(self) -> None:
        """A tgtd that has the old file open must be restarted to see the new one."""
        abort_mounts_under(self.path)
        command = (*self._wrapper, self.build / "bass-target", *self._flags, self.volume, self.path)
        self.process = Process(*command, log=self._log, env=self._env)
        self.process.wait_until(self._is_served, "the mailbox")

    def stop(self) -> None:
        self.process.stop()
        abort_mounts_under(self.path)

    def kill(self) -> None:
        self.process.kill()

    def _is_served(self) -> bool:
        return self.path.exists() and self.path.stat().st_size > 0


def remove_when_idle(target: Target, lun: int) -> None:
    """tgt lets go of a LUN only while it has no command."""
    removal = ("logicalunit", "delete", "--tid=1", "--lun", lun)
    wait_for(lambda: target.admin(*removal, check=False).returncode == 0, f"LUN {lun} to be idle")
