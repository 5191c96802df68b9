"""Stream a received object to disk, so that its size costs no memory.

pynetdicom holds an object in memory, or in the system's temporary folder, and limits neither its
size nor that of a packet. It has no hook for this, so `spool_objects` wraps two of its methods.
"""

import io
import os
from collections.abc import Buffer
from contextlib import ExitStack, suppress

from pydicom.uid import UID
from pynetdicom.association import Association
from pynetdicom.dimse_messages import DIMSEMessage
from pynetdicom.dsutils import create_file_meta, encode_file_meta
from pynetdicom.pdu_primitives import P_DATA

from wardround.node import limits
from wardround.node.folder import Folder
from wardround.node.scans import CANNOT_UNDERSTAND, OUT_OF_RESOURCES, RefusalError

_COMMAND_BYTES = 2**16
_DISK_FULL = "The node's disk is full"


class Spool(io.BytesIO):
    """Stands in for a message's buffer. After a failure it drops the rest, to answer the sender."""

    def __init__(self, folder: Folder, association: Association, message: DIMSEMessage) -> None:
        self.path, self.size = folder.unfinished(), 0
        self._folder, self._association = folder, association
        self._message: DIMSEMessage | None = message
        self._file: io.BufferedWriter | None = None
        self._refusal: tuple[int, str] | None = None
        self._cleanup = ExitStack()

    def write(self, data: Buffer, /) -> int:
        self.size += (length := len(memoryview(data)))
        if self._refusal:
            return length
        try:
            if self.size > limits.OBJECT_BYTES:
                self._refuse(CANNOT_UNDERSTAND, f"It is over {limits.OBJECT_BYTES >> 20} MB")
            elif self._folder.room() < length:
                self._refuse(OUT_OF_RESOURCES, _DISK_FULL)
            else:
                (self._file or self._open()).write(data)
        except OSError:
            self._refuse(OUT_OF_RESOURCES, _DISK_FULL)
        return length

    def finish(self) -> None:
        """Put the file on disk, or raise RefusalError or OSError."""
        if self._refusal or not self._file:
            raise RefusalError(*self._refusal or (CANNOT_UNDERSTAND, "It is empty"))
        self._file.flush()
        os.fsync(self._file.fileno())

    def discard(self) -> None:
        self._message = None
        with suppress(OSError):
            self._cleanup.close()

    def _refuse(self, status: int, reason: str) -> None:
        self._refusal = status, reason
        self.discard()

    def _open(self) -> io.BufferedWriter:
        assert self._message
        command, context_id = self._message.command_set, self._message.context_id
        (context,) = (c for c in self._association.accepted_contexts if c.context_id == context_id)
        meta = create_file_meta(
            sop_class_uid=UID(context.abstract_syntax or ""),
            sop_instance_uid=command.AffectedSOPInstanceUID,
            transfer_syntax=context.transfer_syntax[0],
        )
        self._cleanup.callback(self.path.unlink, missing_ok=True)
        self.path.touch(0o600)
        self._file = self._cleanup.enter_context(self.path.open("wb"))
        self._file.write(bytes(128) + b"DICM" + encode_file_meta(meta))
        return self._file


def spool_objects(association: Association, folder: Folder) -> list[Spool]:
    """Have each message's data set written to a `Spool`. Return the list that they are added to."""
    spools: list[Spool] = []
    messages, connection = association.dimse, association.dul.socket
    assert connection
    receive, read = messages.receive_primitive, connection.recv

    def receive_to_disk(primitive: P_DATA) -> None:
        try:
            if messages.message is None:
                messages.message = message = DIMSEMessage()
                spools.append(spool := Spool(folder, association, message))
                message.data_set = spool
            # A sender must wait for each answer, so more than a few mean that it does not.
            if len(spools) > 4 or messages.message.encoded_command_set.tell() > _COMMAND_BYTES:
                raise ValueError("Too much without an answer")
            receive(primitive)
        except Exception:  # pynetdicom would print a traceback, and leave the connection open
            association.dul.event_queue.put("Evt19")  # "invalid PDU", which aborts

    def read_within_limit(count: int) -> bytearray:
        if count > limits.PACKET_BYTES:
            raise OSError("The packet is longer than was agreed")
        return read(count)

    messages.receive_primitive = receive_to_disk  # type: ignore[method-assign]
    connection.recv = read_within_limit  # type: ignore[method-assign, assignment]
    return spools
