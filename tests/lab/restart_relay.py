"""Runs a new bassd, and carries the messages of its restart. See `Installation.hold_at`."""

import os
import select
import socket
import sys
import time
from pathlib import Path

SUCCESSOR_FD = 3
MOST_FDS = 253


def pass_on(source: socket.socket, sink: socket.socket) -> None:
    """One parcel. Each of its messages says how many descriptors are still to come."""
    following = b"some"
    while any(following):
        following, fds, _, _ = socket.recv_fds(source, 4, MOST_FDS)
        if not following:
            raise ConnectionResetError
        socket.send_fds(sink, [following], fds)
        for fd in fds:
            os.close(fd)


def relay(old: socket.socket, new: socket.socket, held: int, mark: Path, pid: int) -> None:
    for number in range(sys.maxsize):
        source = select.select([old, new], [], [])[0][0]
        if number == held:
            mark.write_text(str(pid))
            while mark.exists():
                time.sleep(0.005)
        pass_on(source, new if source is old else old)


def main(held: str, mark: str, *command: str) -> None:
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    pid = os.getpid()
    if os.fork():
        os.dup2(theirs.fileno(), SUCCESSOR_FD)
        os.execv(command[0], command)
    theirs.close()
    try:
        relay(socket.socket(fileno=SUCCESSOR_FD), ours, int(held), Path(mark), pid)
    except ConnectionError:
        sys.exit()


if __name__ == "__main__":
    main(*sys.argv[1:])
