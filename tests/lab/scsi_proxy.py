"""A proxy that reads iSCSI: it watches the commands, and has chosen ones turned down."""

import contextlib
import socket
import struct
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from tests.lab.rig import DATA_LUN, MAILBOX_LUN, Rig, Volume

HEADER_SIZE = 48
SCSI_COMMAND, SCSI_RESPONSE, DATA_IN = 0x01, 0x21, 0x25
HAS_STATUS, FINAL, FROM_TARGET = 0x01, 0x80, 0x20
MISSING_LUN = 0xFE
INQUIRY, READ, WRITE_SAME, SERVICE_ACTION_IN, REPORT_LUNS = 0x12, 0x88, 0x93, 0x9E, 0xA0
TEST_UNIT_READY, MODE_SENSE, RESERVE_IN, RESERVE_OUT = 0x00, 0x1A, 0x5E, 0x5F
SERVED_ON_STANDBY = (INQUIRY, MODE_SENSE, SERVICE_ACTION_IN, REPORT_LUNS, RESERVE_IN, RESERVE_OUT)
TASK_MANAGEMENT, TASK_MANAGEMENT_RESPONSE, FUNCTION_NOT_SUPPORTED = 0x02, 0x22, 5
IDENTIFICATION_PAGE = 0x83
KINDS = {0x28: "read", 0x88: "read", 0x2A: "write", 0x8A: "write", 0x35: "flush", 0x91: "flush"}


@dataclass(frozen=True)
class Refusal:
    """A SCSI status; with CHECK CONDITION, also the sense key and the additional code."""

    status: int
    key: int = 0
    code: int = 0
    response: int = 0
    """iSCSI's own verdict. Unless it is 0, the status means nothing."""
    deferred: bool = False
    """The sense data is about an earlier command."""
    carried_out: bool = False
    """The target gets the command all the same."""

    def sense(self) -> bytes:
        fixed_format = struct.pack(">BxB4xB4xH4x", 0x70 + self.deferred, self.key, 10, self.code)
        return struct.pack(">H", len(fixed_format)) + fixed_format if self.key else b""


BUSY = Refusal(0x08)
TASK_SET_FULL = Refusal(0x28)
POWER_ON_RESET = Refusal(0x02, 0x06, 0x2900)
MODE_CHANGED = Refusal(0x02, 0x06, 0x2A01)
PARAMETERS_CHANGED = Refusal(0x02, 0x06, 0x2A00)
LUNS_CHANGED = Refusal(0x02, 0x06, 0x3F0E)
THIN_POOL_LOW = Refusal(0x02, 0x06, 0x3807)
BECOMING_READY = Refusal(0x02, 0x02, 0x0401)
ABORTED_COMMAND = Refusal(0x02, 0x0B, 0x0000)
MEDIUM_ERROR = Refusal(0x02, 0x03, 0x0C00)
RECOVERED_ERROR = Refusal(0x02, 0x01, 0x1701, carried_out=True)
STANDBY = Refusal(0x02, 0x02, 0x040B)
TARGET_FAILURE = Refusal(0x00, response=1)


@dataclass
class Command:
    """`kind` is read, write or flush on the data LUN, batch for the mailbox, or else other."""

    kind: str
    lun: int
    opcode: int
    sectors: range
    data: bytearray = field(repr=False)
    """What came in the same PDU. A rule may change it in place."""
    in_flight: list["Command"] = field(default_factory=list, repr=False)
    """The commands of its connection that had no answer yet."""
    refusal: Refusal | None = None


def _parse_command(header: bytearray, data: bytearray) -> Command:
    lun, opcode = header[9], header[32]
    kind = KINDS.get(opcode, "other")
    if lun == MAILBOX_LUN and kind == "write" and data[10:11] == b"\2":
        kind = "batch"
    elif lun != DATA_LUN:
        kind = "other"
    first, count = struct.unpack_from(">QI" if opcode & 0x80 else ">IxH", header, 34)
    return Command(kind, lun, opcode, range(first, first + count), data)


def _receive(source: socket.socket, length: int) -> bytearray:
    data = bytearray()
    while len(data) < length:
        if not (chunk := source.recv(length - len(data))):
            raise ConnectionResetError
        data += chunk
    return data


def _pdu(header: bytearray, data: bytes | bytearray) -> bytes:
    return bytes(header[:5] + len(data).to_bytes(3, "big") + header[8:] + data) + bytes(
        -len(data) % 4
    )


def _rewrite_answer(header: bytearray, data: bytearray, refusal: Refusal) -> bytes:
    """Sense data cannot ride on Data-In, so that gets a SCSI Response after it."""
    response = bytearray([SCSI_RESPONSE, FINAL, refusal.response, refusal.status])
    response += bytes(12) + header[16:20] + bytes(4) + header[24:36] + bytes(12)
    if header[0] & 0x3F != DATA_IN:
        return _pdu(response, refusal.sense())
    header[1] = FINAL
    return _pdu(header, data) + _pdu(response, refusal.sense())


def _name_port(page: bytearray, number: int) -> None:
    """Adds a relative target port to a device identification page."""
    page += struct.pack(">BBxBxxH", 0x51, 0x94, 4, number)
    struct.pack_into(">H", page, 2, len(page) - 4)


class ScsiProxy:
    """Mount `url`. `rule` sees each command, and may return what the target is to answer.

    A refused command goes to a LUN that does not exist and its answer is rewritten, so the target
    does nothing and the session's sequence numbers stay right.
    """

    def __init__(
        self, rig: Rig, volume: Volume, window: int | None = None, target_port: int = 0
    ) -> None:
        """With `window`, the target takes only so many commands at a time, as LIO does.

        With `target_port`, it gives its port that number; tgt gives none.
        """
        self._window, self.target_port = window, target_port
        self.refuses_resets = False
        self.reset_luns: list[int] = []
        self.rule: Callable[[Command], Refusal | None] = lambda _: None
        self.commands: list[Command] = []
        self.lead_to(volume)
        self.port = rig.port()
        self.url = volume.target.url(DATA_LUN, through=self.port)
        self._listener = socket.create_server((self.port.address, self.port.number))
        threading.Thread(target=self._accept, daemon=True).start()
        rig.defer(lambda: self._listener.shutdown(socket.SHUT_RDWR))

    def lead_to(self, volume: Volume) -> None:
        """For new connections."""
        self._upstream = (volume.network.port.address, volume.network.port.number)

    def seen(self, kind: str) -> list[Command]:
        return [command for command in self.commands if command.kind == kind]

    def _accept(self) -> None:
        with self._listener, contextlib.suppress(OSError):
            while True:
                initiator, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(initiator,), daemon=True).start()

    def _serve(self, initiator: socket.socket) -> None:
        unanswered: dict[bytes, Command] = {}
        with (
            initiator,
            contextlib.suppress(OSError),
            socket.create_connection(self._upstream) as target,
        ):
            replies = threading.Thread(target=self._pump, args=(target, initiator, unanswered))
            replies.daemon = True
            replies.start()
            self._pump(initiator, target, unanswered)
            replies.join()

    def _pump(
        self, source: socket.socket, sink: socket.socket, unanswered: dict[bytes, Command]
    ) -> None:
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                header = _receive(source, HEADER_SIZE)
                length = int.from_bytes(header[5:8], "big")
                data = _receive(source, length + -length % 4)[:length]
                sink.sendall(self._meddle(header, data, unanswered))
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def _meddle(
        self, header: bytearray, data: bytearray, unanswered: dict[bytes, Command]
    ) -> bytes:
        opcode, tag = header[0] & 0x3F, bytes(header[16:20])
        is_status = opcode == SCSI_RESPONSE or (opcode == DATA_IN and header[1] & HAS_STATUS)
        if self._window and opcode & FROM_TARGET:
            free = self._window - len(unanswered) + bool(is_status)
            expected = int.from_bytes(header[28:32], "big")
            header[32:36] = ((expected - 1 + free) % 2**32).to_bytes(4, "big")
        if opcode == TASK_MANAGEMENT:
            self.reset_luns.append(header[9])
        if opcode == TASK_MANAGEMENT_RESPONSE and self.refuses_resets:
            header[2] = FUNCTION_NOT_SUPPORTED
        is_inquiry = opcode == DATA_IN and unanswered[tag].opcode == INQUIRY
        if is_inquiry and self.target_port and data[1] == IDENTIFICATION_PAGE:
            _name_port(data, self.target_port)
        if opcode == SCSI_COMMAND:
            command = _parse_command(header, data)
            command.in_flight = list(unanswered.values())
            command.refusal = self.rule(command)
            if command.refusal and not command.refusal.carried_out:
                header[9] = MISSING_LUN
            unanswered[tag] = command
            self.commands.append(command)
        elif is_status:
            if refusal := unanswered.pop(tag).refusal:
                return _rewrite_answer(header, data, refusal)
        elif opcode == DATA_IN and (refusal := unanswered[tag].refusal):
            # tgt sends a buffer of zeros before it turns a read down.
            return _pdu(header, data) if refusal.carried_out else b""
        return _pdu(header, data)
