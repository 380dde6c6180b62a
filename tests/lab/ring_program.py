"""A Python process under `bassctl run`, which makes the calls that a test sends it."""

import inspect
import marshal
import os
import pickle
import re
import select
import struct
import subprocess
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tests.lab import LabError, Rig
from tests.lab.background import PATIENCE
from tests.lab.processes import Argument
from tests.lab.ring import under_ring

WINDOW_IS_OPEN = 1 << 31  # in the first word of a ring; below it is the end of its entries

# It imports nothing of ours, so that any user can run it. `raw` is libc past the library.
SERVER = """
import builtins, ctypes, errno, importlib, marshal, os, pickle, sys, types
builtins.libc = ctypes.CDLL(None, use_errno=True)
builtins.raw = ctypes.CDLL("libc.so.6", use_errno=True)
def rebuild(code, modules, values, cells):
    names = {name: importlib.import_module(module) for name, module in modules.items()} | values
    return types.FunctionType(marshal.loads(code), names, closure=tuple(map(types.CellType, cells)))
while sys.stdin.buffer.peek():
    function, arguments = pickle.load(sys.stdin.buffer)
    try:
        answer = (function if callable(function) else rebuild(*function))(*arguments)
    except OSError as error:
        answer = errno.errorcode[error.errno]
    pickle.dump(answer, sys.stdout.buffer)
    sys.stdout.flush()
"""

# For the functions that are sent. In the program they are `ctypes.CDLL`s.
libc: Any = None
raw: Any = None


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _portable(function: Callable[..., Any]) -> object:
    """It may use modules, and any plain data that it can see."""
    if not isinstance(function, types.FunctionType):
        return function
    seen = {name: function.__globals__.get(name) for name in _names_in(function.__code__)}
    modules = {name: each.__name__ for name, each in seen.items() if inspect.ismodule(each)}
    values = {name: each for name, each in seen.items() if isinstance(each, int | bytes | str)}
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    return marshal.dumps(function.__code__), modules, values, cells


class Program:
    def __init__(
        self, rig: Rig, eager: bool = True, wrapper: Sequence[Argument] = (), **options: Any
    ) -> None:
        """`wrapper` runs `bassctl run`. `options` are Popen's."""
        command = (*wrapper, *under_ring(rig, eager), sys.executable, "-ISc", SERVER)
        self.process = rig.spawn(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options)
        self.pid = self.process.pid

    def __call__(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """What it returns there, or the name of its error, such as "EACCES"."""
        self.start(function, *arguments)
        return self.answer()

    def start(self, function: Callable[..., Any], *arguments: Any) -> None:
        requests = self.process.child.stdin
        assert requests
        pickle.dump((_portable(function), arguments), requests)
        requests.flush()

    def has_answered(self, timeout: float) -> bool:
        return bool(select.select([self.process.child.stdout], [], [], timeout)[0])

    def answer(self) -> Any:
        answers = self.process.child.stdout
        assert answers
        if not self.has_answered(PATIENCE):
            raise LabError(f"the program has not answered within {PATIENCE} s")
        try:
            return pickle.load(answers)
        except EOFError:
            raise LabError(f"exit {self.process.wait()}\n{self.process.output()}") from None

    def end(self) -> None:
        self.process.kill()
        for stream in (self.process.child.stdin, self.process.child.stdout):
            assert stream
            stream.close()

    def ring_addresses(self) -> list[int]:
        maps = Path(f"/proc/{self.pid}/maps").read_text()
        return [int(start, 16) for start in re.findall(r"^(\w+)-.*memfd:bass-ring", maps, re.M)]

    def bytes_in_windows(self) -> int:
        with open(f"/proc/{self.pid}/mem", "rb", buffering=0) as memory:
            words = [os.pread(memory.fileno(), 8, at) for at in self.ring_addresses()]
        return sum(struct.unpack("Q", word)[0] & (WINDOW_IS_OPEN - 1) for word in words)
