"""Send stored results to the archive, and keep trying until it has taken each."""

import logging
import socket
import threading
from collections.abc import Sequence
from pathlib import Path

import pydicom
from pydicom import uid
from pynetdicom import AE, build_context, evt
from pynetdicom.association import Association
from pynetdicom.status import STATUS_SUCCESS, STATUS_WARNING, code_to_category

from wardround.node import limits
from wardround.node.journal import Journal
from wardround.node.ledger import DISK_ERRORS
from wardround.node.outbox import Outbox, Parcel
from wardround.node.settings import Destination, Settings

_TRANSFER_SYNTAXES = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)
_RETRY_SECONDS, _CONNECT_SECONDS = 3, 10


class _ConnectionErrors(logging.Handler):
    """pynetdicom tells why it could not connect only to its logger."""

    last = ""

    def emit(self, record: logging.LogRecord) -> None:
        self.last = record.getMessage().removeprefix("TCP Initialisation Error: ")


class Sender:
    def __init__(
        self, settings: Settings, destination: Destination, outbox: Outbox, journal: Journal
    ) -> None:
        self._destination, self._tls = destination, settings.sending_tls
        self._outbox, self._journal = outbox, journal
        self._errors = _ConnectionErrors(logging.ERROR)
        self._entity = AE(settings.title)
        self._entity.connection_timeout = _CONNECT_SECONDS
        self._entity.dimse_timeout = self._entity.network_timeout = limits.IDLE_SECONDS

    def run(self, stop: threading.Event) -> None:
        logger = logging.getLogger("pynetdicom.transport")
        logger.addHandler(self._errors)
        try:
            while not stop.is_set():
                self._outbox.changed.clear()
                try:
                    if parcels := self._outbox.due():
                        self._send_all(parcels, stop)
                    else:
                        self._outbox.changed.wait(0.2)
                except DISK_ERRORS as error:  # which include those of the network
                    self._journal.trouble(
                        "archive",
                        f"Results cannot be sent to {self._destination} ({error}). They are kept, "
                        "and tried again.",
                    )
                    stop.wait(_RETRY_SECONDS)
        finally:
            logger.removeHandler(self._errors)

    def _send_all(self, parcels: Sequence[Parcel], stop: threading.Event) -> None:
        association = self._associate({parcel.sop_class for parcel in parcels})
        accepted = {context.abstract_syntax for context in association.accepted_contexts}
        try:
            for parcel in parcels:
                if parcel.sop_class not in accepted:
                    self._postpone(parcel, "its class is not accepted")
                elif stop.is_set():
                    return
                elif not association.is_established:
                    raise ConnectionError("it has broken off")
                elif file := self._outbox.file_of(parcel):
                    self._send(association, parcel, file)
        finally:
            association.release()

    def _associate(self, sop_classes: set[str]) -> Association:
        """Raise ConnectionError unless the archive has answered, if only to refuse each class."""
        title, host, port = self._destination
        self._errors.last = ""
        association = self._entity.associate(
            host,
            port,
            [build_context(kind, list(_TRANSFER_SYNTAXES)) for kind in sop_classes],
            title,
            tls_args=(self._tls, host) if self._tls else None,
            evt_handlers=[(evt.EVT_CONN_OPEN, _tune_socket)],
        )
        if association.is_rejected:
            assert association.acceptor.primitive
            raise ConnectionError(f"it refuses: {association.acceptor.primitive.reason_str}")
        if not association.is_established and not association.rejected_contexts:
            raise ConnectionError(self._errors.last or "it gives no DICOM answer")
        return association

    def _send(self, association: Association, parcel: Parcel, file: Path) -> None:
        if not file.exists():
            self._outbox.strike(parcel)
            self._journal.warn(f"{file} was removed before it was sent.")
            return
        try:
            status = association.send_c_store(pydicom.dcmread(file)).get("Status")
        except Exception as error:  # one damaged file must not stop the others
            self._postpone(parcel, f"sending raised {type(error).__name__}")
            return
        if status is None:
            self._postpone(parcel, "no answer came")
        elif code_to_category(status) not in (STATUS_SUCCESS, STATUS_WARNING):
            self._postpone(parcel, f"status {status:04X}")
        else:
            self._journal.trouble_ended("archive", f"{self._destination} takes results again.")
            self._journal.trouble_ended(parcel.sop_class)
            if self._outbox.strike(parcel):
                self._journal.say(f"{parcel.folder} is sent.")

    def _postpone(self, parcel: Parcel, reason: str) -> None:
        self._outbox.postpone(parcel)
        self._journal.trouble(
            parcel.sop_class,
            f"{self._destination} has not taken a result of {uid.UID(parcel.sop_class).name}: "
            f"{reason}. It is kept, and tried again.",
        )


def _tune_socket(event: evt.Event) -> None:
    connection = event.assoc.dul.socket
    assert connection and connection.socket
    # Without a timeout, an archive that stops reading would block the sender for ever.
    connection.socket.settimeout(limits.IDLE_SECONDS)
    connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
