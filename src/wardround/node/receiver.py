"""Accept connections from the allowed callers, within the limits and with any TLS."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from socketserver import ThreadingMixIn
from typing import Any

from pynetdicom import AE
from pynetdicom.presentation import VerificationPresentationContexts
from pynetdicom.transport import AssociationServer, RequestHandler

from wardround.core.errors import InputError
from wardround.node import limits
from wardround.node.conversation import Conversation, Desk

# How long a caller may take to say who it is.
_GREETING_SECONDS = 15


@contextmanager
def receiving(desk: Desk) -> Iterator[int]:
    """Listen while the block runs, and yield the port."""
    settings, entity = desk.settings, AE(desk.settings.title)
    entity.maximum_pdu_size = limits.PACKET_BYTES
    entity.acse_timeout, entity.network_timeout = _GREETING_SECONDS, limits.IDLE_SECONDS
    # pynetdicom also counts connections that closed without a word, so the desk does the counting.
    entity.maximum_associations = 2**16
    address, contexts = (settings.address, settings.port), VerificationPresentationContexts
    try:
        server = _Server(entity, address, settings.title, contexts, request_handler=_Connection)
    except OSError as error:
        raise InputError(
            f"The node cannot listen at {settings.address}, port {settings.port}: "
            f"{error.strerror}. Choose a free --port above 1023, and a --host of this machine."
        ) from error
    server.desk, server.places = desk, threading.Semaphore(limits.CONNECTIONS)
    threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
    try:
        yield server.server_address[1]
    finally:
        # pynetdicom's own `shutdown` is only for a server that its `start_server` made.
        super(AssociationServer, server).shutdown()
        for association in entity.active_associations:
            if association.dul.socket and (connection := association.dul.socket.socket):
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
        server.server_close()  # which waits for the conversations to end


class _Server(ThreadingMixIn, AssociationServer):
    desk: Desk
    places: threading.Semaphore
    request_queue_size = limits.CONNECTIONS

    def verify_request(self, request: Any, client_address: Any) -> bool:
        """Turn a stranger away before reading anything from it."""
        if not self.desk.settings.allows(address := client_address[0]):
            self.desk.journal.trouble("stranger", f"Refused {address}: it is not in --allow.")
            return False
        return self.places.acquire(blocking=False)


class _Connection(RequestHandler):
    server: _Server

    def handle(self) -> None:
        desk, address = self.server.desk, self.client_address[0]
        try:
            self.request.settimeout(_GREETING_SECONDS)
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if not self.request.recv(1, socket.MSG_PEEK):  # a monitor that only tries the port
                return
            # pynetdicom would shake hands in the one thread that accepts all connections.
            if tls := desk.settings.receiving_tls:
                self.request = tls.wrap_socket(self.request, server_side=True)
            self.request.settimeout(limits.IDLE_SECONDS)
            Conversation(self._create_association(), address, desk).run()
        except OSError as error:
            desk.journal.warn(f"A connection from {address} failed: {error}.")
        finally:
            self.request.close()
            self.server.places.release()
