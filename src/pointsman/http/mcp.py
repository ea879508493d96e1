"""MCP over streamable HTTP. It keeps no sessions, so any replica can take any request."""

import asyncio
from typing import Any

from mcp.server.context import ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from starlette.types import Message, Receive, Scope, Send

from pointsman.http.agents import agent_of
from pointsman.http.perimeter import Auth, problem, read_body
from pointsman.mcp.screening import screened
from pointsman.mcp.server import Caller, McpServer
from pointsman.rules.limits import LIMITS
from pointsman.service.runtime import Runtime

_LEFT_TO_THE_PERIMETER = TransportSecuritySettings(enable_dns_rebinding_protection=False)


def _identify(context: ServerRequestContext[Any]) -> Caller:
    request: Any = context.request
    caller: Caller = request.scope["pointsman.caller"]
    return caller


class McpEndpoint:
    def __init__(self, auth: Auth) -> None:
        self._auth = auth
        self._managers: dict[str, asyncio.Future[StreamableHTTPSessionManager]] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        who = await self._auth.admit(scope, "agent")
        if scope["method"] != "POST":
            refusal = problem(
                "method_not_allowed", "This server keeps no sessions. Use POST.", headers={"Allow": "POST"}
            )
            return await refusal(scope, receive, send)
        body, _, fault = screened(await read_body(receive, LIMITS.request_bytes))
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def again() -> Message:
            return unread.pop() if unread else await receive()

        caller = Caller(agent_of(who), fault)
        manager = await asyncio.shield(self._manager(who.runtime))
        return await manager.handle_request({**scope, "pointsman.caller": caller}, again, send)

    def _manager(self, runtime: Runtime) -> asyncio.Future[StreamableHTTPSessionManager]:
        async def run() -> None:
            manager = StreamableHTTPSessionManager(
                McpServer(runtime, _identify).server,
                stateless=True,
                max_request_body_size=LIMITS.request_bytes,
                security_settings=_LEFT_TO_THE_PERIMETER,
            )
            async with manager.run():
                self._managers[runtime.tenant].set_result(manager)
                await asyncio.Future()

        if runtime.tenant not in self._managers:
            self._managers[runtime.tenant] = asyncio.get_running_loop().create_future()
            runtime.spawn(run())
        return self._managers[runtime.tenant]
