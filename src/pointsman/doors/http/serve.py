"""Running the application on a port."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from starlette.types import ASGIApp

from pointsman.config.server import LOOPBACK
from pointsman.core.errors import BadInput
from pointsman.doors.tls import context_for
from pointsman.hub import Hub

_LAST_ANSWERS_S = 2
_IDLE_S = 75  # longer than clients and balancers keep a connection, so that none is closed as they use it


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the command decides what a signal means


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except (OSError, OverflowError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise BadInput(f"Cannot listen on {host}, port {port}: {cause}. Try --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@asynccontextmanager
async def running(app: ASGIApp, listener: socket.socket, tls: ssl.SSLContext | None) -> AsyncIterator[None]:
    options = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=_IDLE_S,
        timeout_graceful_shutdown=_LAST_ANSWERS_S,
    )
    options.load()
    options.ssl = tls
    server = _Server(options)
    task = asyncio.create_task(server.serve([listener]))
    try:
        while not server.started and not task.done():
            await asyncio.sleep(0.01)
        yield
    finally:
        server.should_exit = True
        await task


@asynccontextmanager
async def serving(hub: Hub, host: str, port: int) -> AsyncIterator[int]:
    """Gives the port, which is any free one for 0. Leaving drains: calls under way get their answers."""
    from pointsman.doors.http.app import application  # the smaller servers have no use for it

    if host not in LOOPBACK and not hub.url:
        raise BadInput(
            f"To listen on {host}, set `public_url` to the address by which people reach this server."
        )
    given = hub.config.expanded("tls")
    tls = context_for(given, hub.config.folder) if given else None
    listener = listen(host, port)
    port = listener.getsockname()[1]
    # A name, because a passkey cannot belong to an address.
    hub.url = hub.url or f"{'https' if tls else 'http'}://localhost:{port}"
    async with running(application(hub), listener, tls):
        try:
            yield port
        finally:
            await asyncio.gather(*(site.engine.drain() for site in hub.sites.values()))
