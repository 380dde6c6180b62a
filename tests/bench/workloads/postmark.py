"""PostMark's transactions, without the making of its files before and their deletion after."""

import contextlib
import fcntl
import os
import signal
import struct
import termios
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from tests.bench.workload import Site, Work, Workload
from tests.lab import LabError, Process, run

# It prints the name of its script, which must therefore be the same each time.
POSTMARK = ("stdbuf", "-o0", "postmark", "/dev/stdin")
PIPE_BYTES = 4096
STEP_LIMIT_SECONDS = 3600
TRANSACTIONS, DELETION = "Performing transactions", "Deleting files"


@dataclass(kw_only=True)
class PostMark(Workload):
    """The paper's mix: files of 1 to 5 KB, a quarter as many as transactions; 9 appends to 1 read.

    PostMark announces each step. Its output is a pipe with just the room for what comes before
    the next step, so there it waits. It never gets to delete its files, which would leave nothing
    to flush or to check.
    """

    _outputs: dict[int, str] = field(default_factory=dict)  # by number of transactions
    _postmark: Process = field(init=False)
    _pipe: tuple[int, int] = field(init=False)

    @contextlib.contextmanager
    def session(self, site: Site) -> Iterator[None]:
        scratch = site.rig.directory("postmark")
        script = (
            f"set number {max(site.count // 4, 1)}\nset transactions {site.count}\n"
            "set size 1024 5120\nset bias read 1\nrun\nquit\n"
        )
        if site.count not in self._outputs:
            self._outputs[site.count] = run(
                *POSTMARK, stdin=script, cwd=scratch, timeout=600
            ).stdout
        (scratch / "script").write_text(script)
        with contextlib.ExitStack() as stack:
            self._pipe = os.pipe()
            for end in self._pipe:
                stack.callback(os.close, end)
            self._leave_room(self._outputs[site.count].index(TRANSACTIONS))
            streams = {
                "stdin": stack.enter_context((scratch / "script").open()),
                "stdout": self._pipe[1],
            }
            self._postmark = site.rig.spawn(*site.wrapper, *POSTMARK, cwd=site.root, **streams)
            stack.callback(self._postmark.kill)
            self._wait_for_full_pipe()
            os.kill(self._postmark.pid, signal.SIGSTOP)
            os.waitid(os.P_PID, self._postmark.pid, os.WSTOPPED)
            yield

    def run(self, site: Site) -> Work:
        output = self._outputs[site.count]
        os.read(self._pipe[0], PIPE_BYTES)
        self._leave_room(output.index(DELETION) - output.index(TRANSACTIONS))
        started = time.perf_counter()
        os.kill(self._postmark.pid, signal.SIGCONT)
        self._wait_for_full_pipe()
        return Work(site.count, time.perf_counter() - started)

    def _leave_room(self, length: int) -> None:
        os.write(self._pipe[1], bytes(PIPE_BYTES - length))
        fcntl.fcntl(self._pipe[1], fcntl.F_SETPIPE_SZ, PIPE_BYTES)

    def _wait_for_full_pipe(self) -> None:
        full, deadline = struct.pack("i", PIPE_BYTES), time.monotonic() + STEP_LIMIT_SECONDS
        while fcntl.ioctl(self._pipe[0], termios.FIONREAD, bytes(4)) != full:
            if (
                not self._postmark.running()
                or self._postmark.output()
                or time.monotonic() > deadline
            ):
                raise LabError(f"PostMark did not stop where expected\n{self._postmark.output()}")
            time.sleep(0.005)
