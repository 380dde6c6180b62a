"""Files that a program under `bassctl run` writes to."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tests.lab import Image, Mount, Rig
from tests.lab.absorbing import open_files
from tests.lab.contents import noise
from tests.lab.ring_program import Program
from tests.lab.system import PAGE

OLD = noise(64 * PAGE)
AT = 5 * PAGE + 100
NEW = b"in the ring"
NAMES = [f"file{number}" for number in range(10)]


class RingFile:
    """A file that the program has open, and what it should contain."""

    def __init__(
        self, program: Program, path: Path, content: bytes, flags: int = os.O_RDWR
    ) -> None:
        self.program, self.path, self.content = program, path, bytearray(content)
        self.fd: int = program(os.open, str(path), flags)

    def expect(self, data: bytes, offset: int) -> None:
        self.content += bytes(max(0, offset - len(self.content)))
        self.content[offset : offset + len(data)] = data

    def write(self, data: bytes, offset: int) -> bool:
        """Returns whether that went into the ring. Its windows must be left open."""
        before = self.program.bytes_in_windows()
        assert self.program(os.pwrite, self.fd, data, offset) == len(data)
        self.expect(data, offset)
        return self.program.bytes_in_windows() > before

    def commit(self, data: bytes, offset: int) -> None:
        """Afterwards these bytes are in the ring, and nowhere else."""
        self.write(bytes(len(data)), offset)  # may be needed to open a window
        assert self.write(data, offset), "the write has not gone into a ring"


def filled_image(rig: Rig, **options: Any) -> Image:
    image = rig.image(**options)
    image.write_files(dict.fromkeys(NAMES, OLD))
    return image


def filled_disk(rig: Rig) -> Path:
    return rig.disk(filled_image(rig))


@contextlib.contextmanager
def ring_file(rig: Rig, mount: Mount, name: str = NAMES[0], **options: Any) -> Iterator[RingFile]:
    program = Program(rig, **options)
    try:
        yield RingFile(program, mount.path / name, OLD)
    finally:
        program.end()


def write_many(file: RingFile, count: int, seed: int = 1) -> None:
    """Starts overwrites of 50 bytes, one after another as fast as the program can."""
    writes = [(noise(50, seed + n), n * 997 % (len(OLD) - 50)) for n in range(count)]
    for data, offset in writes:
        file.expect(data, offset)
    file.program.start(lambda fd: sum(os.pwrite(fd, *write) for write in writes), file.fd)


def reason(rig: Rig, mount: Mount, name: str = NAMES[0]) -> str:
    return str(open_files(rig, mount)[name]["ring_reason"])
