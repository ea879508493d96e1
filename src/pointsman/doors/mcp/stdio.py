"""`pointsman proxy`: the MCP door on standard input and output, for one agent."""

import asyncio
import signal
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import mcp_types as types
from mcp.server.context import CallNext, ServerRequestContext
from mcp.server.lowlevel import NotificationOptions
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.subscriptions import event_from_wire
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from pointsman.core.errors import BadInput, PointsmanError
from pointsman.doors.mcp import pipes
from pointsman.doors.mcp.roots import ClientRoots
from pointsman.doors.mcp.screening import screened
from pointsman.doors.mcp.server import Caller, McpDoor
from pointsman.site import Site
from pointsman.upstreams.mcp_tool import as_json

_PASSED_ON = (
    types.ToolListChangedNotification,
    types.PromptListChangedNotification,
    types.ResourceListChangedNotification,
    types.ResourceUpdatedNotification,
    types.LoggingMessageNotification,
)


class StdioProxy:
    def __init__(self, site: Site, agent: str, person: str) -> None:
        self._site, self._agent, self._person = site, agent, person
        self._problems: dict[Any, BadInput] = {}  # by request ID
        self._met = False
        self._older_session: Any = None  # which can be told at any time; a newer client listens on the bus
        self._bus, self._roots = InMemorySubscriptionBus(), ClientRoots(site)
        self._door = McpDoor(site, self._identify, self._roots.before_call)
        server = self._door.server
        server.middleware.append(self._meet_client)
        server.add_request_handler(
            "subscriptions/listen", types.SubscriptionsListenRequestParams, self._listen
        )
        server.add_notification_handler(
            "notifications/roots/list_changed", types.NotificationParams, self._roots.changed
        )
        for upstream in site.upstreams.values():
            upstream.notify = self._tell

    async def serve(self) -> None:
        """Until the client goes, or a signal comes. Either way, calls under way are finished first."""
        loop, ctx, server = asyncio.get_running_loop(), self._site.ctx, self._door.server
        stdin = pipes.Input()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(lambda: ctx.spawn(self._drain(stdin))))
        ctx.spawn(self._follow_governance())
        options = server.create_initialization_options(NotificationOptions(True, True, True))
        files: Any = self._messages(stdin), pipes.Output()
        try:
            async with stdio_server(*files) as (incoming, outgoing):
                await server.run(incoming, outgoing, options)
        except* ConnectionError:
            pass  # the client has gone

    async def _drain(self, stdin: pipes.Input) -> None:
        await self._site.engine.drain()
        await asyncio.sleep(0.2)  # for the last answers to be written
        stdin.end()

    async def _messages(self, stdin: pipes.Input) -> AsyncIterator[str]:
        while line := await stdin.readline():
            message, request_id, problem = screened(line)
            if problem:
                self._problems[request_id] = problem
            yield message.decode(errors="replace")

    def _identify(self, request: ServerRequestContext[Any]) -> Caller:
        return Caller(self._agent, self._person, self._problems.pop(request.request_id, None))

    async def _meet_client(self, ctx: ServerRequestContext[Any], call_next: CallNext) -> Any:
        """At its first message that shows what it can do."""
        if not self._met and ctx.session.client_capabilities is not None:
            self._met, modern = True, ctx.protocol_version in MODERN_PROTOCOL_VERSIONS
            self._older_session = None if modern else ctx.session
            self._roots.meet(ctx.session, modern)
        return await call_next(ctx)

    async def _listen(
        self, request: ServerRequestContext[Any], params: types.SubscriptionsListenRequestParams
    ) -> Any:
        for uri in params.notifications.resource_subscriptions or ():
            await self._door.passthrough.subscribe(uri)
        return await ListenHandler(self._bus)(request, params)

    async def _tell(self, notification: Any) -> None:
        if not isinstance(notification, _PASSED_ON):
            return
        if self._older_session:
            with suppress(Exception):  # the client may have gone
                await self._older_session.send_notification(notification)
        elif event := event_from_wire(notification.method, as_json(notification).get("params")):
            await self._bus.publish(event)

    async def _follow_governance(self) -> None:
        """Accepting a tool, or a policy with another `key_arg`, changes what the client is shown."""
        ctx = self._site.ctx
        shown = ctx.store.governance
        while True:
            await asyncio.sleep(min(1, ctx.lease_ms / 10_000))
            before, shown = shown, ctx.store.governance
            if (before.pins, before.policy) != (shown.pins, shown.policy):
                await self._tell(types.ToolListChangedNotification())
            with suppress(PointsmanError):
                await self._site.engine.alive(self._agent)
