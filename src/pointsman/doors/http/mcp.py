"""MCP over streamable HTTP. It keeps no sessions, so any replica can take any request."""

import asyncio
from typing import Any

from mcp.server.context import ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from starlette.types import Message, Receive, Scope, Send

from pointsman.core.limits import LIMITS
from pointsman.doors.http.doorman import Doorman
from pointsman.doors.http.limits import read_body
from pointsman.doors.http.problems import problem
from pointsman.doors.mcp.screening import screened
from pointsman.doors.mcp.server import Caller, McpDoor
from pointsman.site import Site

_LEFT_TO_THE_PERIMETER = TransportSecuritySettings(enable_dns_rebinding_protection=False)


def _identify(context: ServerRequestContext[Any]) -> Caller:
    request: Any = context.request
    caller: Caller = request.scope["pointsman.caller"]
    return caller


class McpEndpoint:
    def __init__(self, doorman: Doorman) -> None:
        self._doorman = doorman
        self._managers: dict[str, asyncio.Future[StreamableHTTPSessionManager]] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        who = await self._doorman.admit(scope, "agent")
        if scope["method"] != "POST":
            refusal = problem(
                "method_not_allowed", "This server keeps no sessions. Use POST.", headers={"Allow": "POST"}
            )
            return await refusal(scope, receive, send)
        body, _, fault = screened(await read_body(receive, LIMITS.request_bytes))
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def again() -> Message:
            return unread.pop() if unread else await receive()

        caller = Caller(who.name, who.person, fault, who.tools)
        manager = await asyncio.shield(self._manager(who.site))
        return await manager.handle_request({**scope, "pointsman.caller": caller}, again, send)

    def _manager(self, site: Site) -> asyncio.Future[StreamableHTTPSessionManager]:
        async def run() -> None:
            manager = StreamableHTTPSessionManager(
                McpDoor(site, _identify).server,
                stateless=True,
                max_request_body_size=LIMITS.request_bytes,
                security_settings=_LEFT_TO_THE_PERIMETER,
            )
            async with manager.run():
                self._managers[site.store.tenant].set_result(manager)
                await asyncio.Future()

        if site.store.tenant not in self._managers:
            self._managers[site.store.tenant] = asyncio.get_running_loop().create_future()
            site.ctx.spawn(run())
        return self._managers[site.store.tenant]
