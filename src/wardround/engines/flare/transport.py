"""Send messages with FLARE's communicator, which provides mutual TLS and framing.

FLARE's higher layers are left out for safety. They forward messages from site to site, rebuild
objects that a peer describes, and open connections that a peer names.
"""

import asyncio
import ipaddress
import logging
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from nvflare.fuel.f3.comm_error import CommError
from nvflare.fuel.f3.communicator import Communicator
from nvflare.fuel.f3.drivers.aio_tcp_driver import AioTcpDriver
from nvflare.fuel.f3.drivers.connector_info import Mode
from nvflare.fuel.f3.endpoint import Endpoint, EndpointState
from nvflare.fuel.f3.message import AppIds, Message

from wardround.core.task import Json
from wardround.engines.flare.kits import COORDINATOR, Kit, identity_of
from wardround.engines.flare.tls import certified_name, tls_context

# We explain faults ourselves. Without a handler, FLARE's log would also go to the terminal.
logging.getLogger("nvflare").addHandler(logging.NullHandler())


class _Driver(AioTcpDriver):  # type: ignore[misc]
    """FLARE's asyncio driver, changed to use our TLS, try once, keep its error and stop at once.

    FLARE's threaded driver shakes hands while accepting, so a silent port scan would block it.
    """

    def __init__(self, kit: Kit, on_end: Callable[[], None]) -> None:
        super().__init__()
        self.ssl_context = tls_context(kit)
        self.ended = threading.Event()
        self.failure: Exception | None = None
        self._on_end = on_end
        self._task: asyncio.Task[Any] | None = None

    async def _async_run(self, mode: Mode) -> None:
        self._task = asyncio.current_task()
        try:
            if not self.connector.stopped.is_set():
                await super()._async_run(mode)
        except Exception as error:
            self.failure = error
        finally:
            self.connector.stopped.set()
            self.ended.set()
            self._on_end()

    async def _tcp_connect(self, host: str, port: int) -> None:
        reader, writer = await asyncio.open_connection(host, port, ssl=self.ssl_context)
        if certified_name(writer) != COORDINATOR:
            writer.transport.abort()
            raise ssl.SSLError("the certificate is not the coordinator's")
        await self._create_connection(reader, writer)

    async def _tcp_listen(self, host: str, port: int) -> None:
        accept = self._create_connection
        self.server = await asyncio.start_server(accept, host, port, ssl=self.ssl_context)
        async with self.server:
            await self.server.serve_forever()

    def close_connection(self, conn: Any) -> None:
        conn.writer.transport.abort()
        super().close_connection(conn)

    def shutdown(self) -> None:
        def abort() -> None:  # a graceful close would wait for a peer that may be gone
            for connection in list(self.connections.values()):
                connection.writer.transport.abort()
            if self._task:
                self._task.cancel()

        self.aio_ctx.get_event_loop().call_soon_threadsafe(abort)


class Transport:
    """The coordinator's listening port, or one connection of a site to it.

    Both callbacks run on FLARE's threads. `on_message` is given the peer's identity, which is
    the name in its certificate. `on_change` is called when a peer comes or goes.
    """

    def __init__(
        self,
        kit: Kit,
        on_message: Callable[[str, Json, bytes], None],
        on_change: Callable[[], None],
    ) -> None:
        self._on_message, self._on_change = on_message, on_change
        self._driver = _Driver(kit, on_change)
        self._communicator = Communicator(Endpoint(identity_of(kit.record.site)))
        self._communicator.register_message_receiver(AppIds.DEFAULT, self)
        self._communicator.register_monitor(self)
        listens = kit.record.site is None
        role = "server" if listens else "client"
        parameters = {
            "scheme": "satcp",
            "connection_security": "mtls",
            "host": listening_address(kit.record.host) if listens else kit.record.host,
            "port": kit.record.port,
            "path": "",
            "ca_cert": str(kit.trusted_file),
            f"{role}_cert": str(kit.identity_file),
            f"{role}_key": str(kit.identity_file),
        }
        mode = Mode.PASSIVE if listens else Mode.ACTIVE
        self._communicator.add_connector_advanced(self._driver, mode, parameters, secure=True)

    def start(self) -> None:
        self._communicator.start()

    def close(self) -> None:
        self._communicator.stop()

    @property
    def ended(self) -> bool:
        return self._driver.ended.is_set()

    @property
    def failure(self) -> Exception | None:
        """Why the port or the connection could not be opened."""
        return self._driver.failure

    def wait_until_listening(self) -> bool:
        while self._driver.server is None:
            if self._driver.ended.wait(0.01):
                return False
        return True

    def reaches(self, peer: str) -> bool:
        endpoint = self._communicator.find_endpoint(peer)
        return endpoint is not None and endpoint.state == EndpointState.READY

    def send(self, peer: str, fields: Json, content: bytes = b"") -> None:
        """Send without guarantee of delivery. A site repeats any call that gets no answer."""
        with suppress(CommError):
            self._communicator.send(Endpoint(peer), AppIds.DEFAULT, Message(fields, content))

    def process_message(self, peer: Endpoint, connection: Any, app: int, message: Message) -> None:
        if peer.name == certified_name(connection.writer):  # a peer can claim any name
            self._on_message(peer.name, message.headers, message.payload or b"")

    def state_change(self, peer: Endpoint) -> None:
        self._on_change()


def listening_address(host: str) -> str:
    """Listen on all interfaces, as `host` may name a firewall. A loopback host stays local."""
    if host.lower() == "localhost":
        return "127.0.0.1"
    with suppress(ValueError):
        if ipaddress.ip_address(host).is_loopback:
            return host
    return ""
