"""`pointsman proxy`: MCP on standard input and output, for one agent and its client's roots.

An upstream asks for roots as it starts, which is before the client is there to answer. Until it has them, its
tools wait: an action that was approved while the proxy was down would otherwise fail for want of them.
"""

import asyncio
import os
import select
import signal
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import anyio.to_thread
import mcp_types as types
from mcp.server.context import CallNext, ServerRequestContext
from mcp.server.lowlevel import NotificationOptions
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.subscriptions import event_from_wire
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from pointsman.mcp.conversation import Conversation
from pointsman.mcp.screening import screened
from pointsman.mcp.server import Caller, McpServer
from pointsman.rules.actions import Place
from pointsman.rules.errors import BadInput, PointsmanError
from pointsman.rules.text import millis
from pointsman.service.agents import AgentService
from pointsman.service.runtime import Runtime
from pointsman.upstreams.mcp_client import McpUpstream, folders_of
from pointsman.upstreams.mcp_tool import as_json

_CLIENT_SPEAKS_WITHIN_S = 5
_PASSED_ON = (
    types.ToolListChangedNotification,
    types.PromptListChangedNotification,
    types.ResourceListChangedNotification,
    types.ResourceUpdatedNotification,
    types.LoggingMessageNotification,
)


class Input:
    """It takes standard input for itself, so that no tool can read a message away."""

    def __init__(self) -> None:
        self._loop, self._wire = asyncio.get_running_loop(), os.dup(sys.stdin.fileno())
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), sys.stdin.fileno())
        self._reader, self._ended = asyncio.StreamReader(limit=sys.maxsize), False
        self.readline = self._reader.readline
        try:
            self._loop.add_reader(self._wire, lambda: self._take(self._read()))
        except (NotImplementedError, OSError):  # Windows, or a file: neither can be watched
            threading.Thread(target=self._read_all, daemon=True).start()  # a read cannot be cancelled

    def end(self) -> None:
        self._ended = True
        self._reader.feed_eof()
        with suppress(NotImplementedError):
            self._loop.remove_reader(self._wire)

    def _take(self, data: bytes) -> None:
        if not data:
            self.end()
        elif not self._ended:
            self._reader.feed_data(data)

    def _read(self) -> bytes:
        try:
            return os.read(self._wire, 1 << 16)
        except OSError:
            return b""

    def _read_all(self) -> None:
        with suppress(RuntimeError):  # the loop has closed
            while data := self._read():
                self._loop.call_soon_threadsafe(self._take, data)
            self._loop.call_soon_threadsafe(self.end)


class Output:
    """It takes standard output for itself, so that what a tool prints goes to standard error."""

    def __init__(self) -> None:
        self._wire = os.dup(sys.stdout.fileno())
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    async def write(self, text: str) -> None:
        """A client that is slow to read must not stop the loop, on which leases are renewed."""
        data = text.encode()
        if self._takes_at_once(len(data)):
            self._write_all(data)
        else:
            await anyio.to_thread.run_sync(self._write_all, data)

    async def flush(self) -> None:
        pass

    def _takes_at_once(self, size: int) -> bool:
        if sys.platform == "win32":
            return False
        return size <= select.PIPE_BUF and bool(select.select([], [self._wire], [], 0)[1])

    def _write_all(self, data: bytes) -> None:
        while data:
            data = data[os.write(self._wire, data) :]


class ClientRoots:
    def __init__(self, runtime: Runtime) -> None:
        self._spawn, self._upstreams = runtime.spawn, list(runtime.upstreams.values())
        self._older_session: Any = None
        self._roots: types.ListRootsResult | None = None
        self._ask_in_a_call = False
        self._places, self._known = runtime.places, asyncio.Event()
        self._folder, self._places.here = os.path.realpath(os.curdir), None  # until its roots are known
        for upstream in self._upstreams:
            upstream.roots.source = self._current
            upstream.roots.settled.clear()
        self._no_client = asyncio.get_running_loop().call_later(_CLIENT_SPEAKS_WITHIN_S, self._give_up)

    def meet(self, session: Any, modern: bool) -> None:
        self._no_client.cancel()
        has_roots = session.client_capabilities.roots is not None
        self._settle([each for each in self._upstreams if not (has_roots and each.roots.asked.is_set())])
        if not has_roots or not self._upstreams:
            self._arrive()
        elif modern:
            self._leave()
            self._ask_in_a_call = True
        else:
            self._leave()
            self._older_session = session
            self._spawn(self._hand_over())

    async def before_call(self, conversation: Conversation) -> None:
        """A client of the newer generation can be asked only during a call."""
        if self._ask_in_a_call:
            self._roots = await conversation.ask(types.ListRootsRequest()) or self._roots
            if self._ask_in_a_call:  # unless another call was quicker
                self._ask_in_a_call = False
                self._spawn(self._hand_over())
        await self._known.wait()

    async def changed(self, _request: Any, _params: Any) -> None:
        self._leave()
        await self._hand_over(everyone=True)

    async def _current(self) -> types.ListRootsResult | None:
        return self._roots

    async def _hand_over(self, everyone: bool = False) -> None:
        """Upstreams get exactly the roots that calls are recorded with."""
        try:
            if self._older_session:
                with suppress(Exception):  # the client may have gone
                    self._roots = await asyncio.wait_for(
                        self._older_session.list_roots(), _CLIENT_SPEAKS_WITHIN_S
                    )
            told = [each for each in self._upstreams if everyone or each.roots.asked.is_set()]
            await asyncio.gather(*map(self._renew, told))
        finally:
            self._settle(self._upstreams)
            self._arrive()

    def _give_up(self) -> None:
        self._settle(self._upstreams)
        self._arrive()

    def _arrive(self) -> None:
        self._places.here = Place(folder=self._folder, roots=folders_of(self._roots))
        self._known.set()

    def _leave(self) -> None:
        self._places.here = None
        self._known.clear()

    async def _renew(self, upstream: McpUpstream) -> None:
        if upstream.client and not upstream.modern:
            await upstream.roots.renew(upstream.client)

    def _settle(self, upstreams: list[McpUpstream]) -> None:
        for upstream in upstreams:
            upstream.roots.settled.set()


class StdioProxy:
    def __init__(self, agent: AgentService) -> None:
        self._agent = agent
        self._runtime = runtime = agent.runtime
        self._problems: dict[Any, BadInput] = {}  # by request ID
        self._met = False
        self._older_session: Any = None  # which can be told at any time; a newer client listens on the bus
        self._bus, self._roots = InMemorySubscriptionBus(), ClientRoots(runtime)
        self._server = McpServer(runtime, self._identify, self._roots.before_call)
        server = self._server.server
        server.middleware.append(self._meet_client)
        server.add_request_handler(
            "subscriptions/listen", types.SubscriptionsListenRequestParams, self._listen
        )
        server.add_notification_handler(
            "notifications/roots/list_changed", types.NotificationParams, self._roots.changed
        )
        for upstream in runtime.upstreams.values():
            upstream.notify = self._tell

    async def serve(self) -> None:
        """Until the client goes, or a signal comes. Either way, calls under way are finished first."""
        loop, spawn, server = asyncio.get_running_loop(), self._runtime.spawn, self._server.server
        stdin = Input()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(lambda: spawn(self._drain(stdin))))
        spawn(self._follow_governance())
        options = server.create_initialization_options(NotificationOptions(True, True, True))
        files: Any = self._messages(stdin), Output()
        try:
            async with stdio_server(*files) as (incoming, outgoing):
                await server.run(incoming, outgoing, options)
        except* ConnectionError:
            pass  # the client has gone

    async def _drain(self, stdin: Input) -> None:
        await self._runtime.drain()
        await asyncio.sleep(0.2)  # for the last answers to be written
        stdin.end()

    async def _messages(self, stdin: Input) -> AsyncIterator[str]:
        while line := await stdin.readline():
            message, request_id, problem = screened(line)
            if problem:
                self._problems[request_id] = problem
            yield message.decode(errors="replace")

    def _identify(self, request: ServerRequestContext[Any]) -> Caller:
        return Caller(self._agent, self._problems.pop(request.request_id, None))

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
            await self._server.passthrough.subscribe(uri)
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
        shown, lease_ms = self._runtime.governance, millis(self._runtime.config.spec.lease)
        while True:
            await asyncio.sleep(min(1, lease_ms / 10_000))
            before, shown = shown, self._runtime.governance
            if (before.pins, before.policy) != (shown.pins, shown.policy):
                await self._tell(types.ToolListChangedNotification())
            with suppress(PointsmanError):
                await self._agent.alive()
