"""An MCP server as an upstream: one connection, made again when it breaks."""

import asyncio
import logging
import math
import warnings
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

import anyio
import mcp_types as types
from mcp import Client
from mcp.shared.exceptions import MCPDeprecationWarning
from mcp.shared.subscriptions import event_to_notification
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from pointsman.config.upstreams import UpstreamSpec
from pointsman.core.errors import BadInput
from pointsman.core.tools import Tool
from pointsman.upstreams.mcp_roots import Roots
from pointsman.upstreams.mcp_tool import McpTool
from pointsman.upstreams.mcp_transport import START_S, transport, why_not_started

log = logging.getLogger("pointsman")
warnings.filterwarnings("ignore", category=MCPDeprecationWarning)  # a proxy carries what others still use

_RETRY_S, _MOST_PAGES = 0.5, 1000


async def all_pages(fetch: Callable[..., Awaitable[Any]], field: str) -> list[Any]:
    items, cursor = [], None
    for _ in range(_MOST_PAGES):
        page = await fetch(cursor=cursor)
        items += getattr(page, field)
        if (cursor := page.next_cursor) is None:
            break
    return items


async def _ignore(_notification: Any) -> None:
    pass


class McpUpstream:
    def __init__(
        self,
        name: str,
        spec: UpstreamSpec,
        folder: Path,
        offer: Callable[[str, Sequence[Tool]], Awaitable[None]],
        errors: TextIO,
    ) -> None:
        self.name, self.spec, self._folder, self._offer, self._errors = name, spec, folder, offer, errors
        self.client: Client | None = None
        self.capabilities, self.instructions = types.ServerCapabilities(), ""
        self.roots = Roots()
        self.notify: Callable[[Any], Awaitable[None]] = _ignore  # a door sets this, to pass them on
        self._runner: asyncio.Task[None] | None = None
        self._started: asyncio.Future[str] | None = None  # why it failed, or nothing
        self._broken, self._stale, self._listed = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._retry_at = 0.0

    @property
    def modern(self) -> bool:
        return self.client is not None and self.client.protocol_version in MODERN_PROTOCOL_VERSIONS

    async def start(self) -> None:
        if failure := await self._connect():
            raise BadInput(f"The upstream `{self.name}` did not start: {failure}", "upstream_failed")

    async def reachable(self) -> bool:
        if self.client is not None:
            await self._listed.wait()  # a tool that it has just changed must not be called unseen
        elif asyncio.get_running_loop().time() >= self._retry_at and (failure := await self._connect()):
            log.warning("The upstream `%s` did not start again: %s", self.name, failure)
        return self.client is not None

    async def _connect(self) -> str:
        loop = asyncio.get_running_loop()
        if self._started is None or self._started.done():
            self._started = loop.create_future()
            self._runner = loop.create_task(self._run(self._started, self._runner))
        if failure := await asyncio.shield(self._started):
            self._retry_at = loop.time() + _RETRY_S
        return failure

    def disconnect(self, client: Client) -> None:
        if self.client is client:
            self.client = None
            self._broken.set()
            self._listed.set()

    async def close(self) -> None:
        self._retry_at, self.client = math.inf, None
        self._broken.set()
        if self._runner:
            if self._started and not self._started.done():
                self._runner.cancel()
            await asyncio.wait([self._runner])

    async def _run(self, started: asyncio.Future[str], previous: asyncio.Task[None] | None) -> None:
        if previous:
            await asyncio.wait([previous])
        self._broken, failure = asyncio.Event(), "it was stopped."
        try:
            with anyio.fail_after(START_S) as patience:
                async with self._new_client() as client, anyio.create_task_group() as group:
                    await self._list_tools(client)
                    patience.deadline, self.client = math.inf, client
                    self.capabilities = client.server_capabilities
                    self.instructions = client.instructions or ""
                    self._listed.set()
                    group.start_soon(self._follow_changes, client)
                    if self.modern:
                        group.start_soon(self.listen, client, ())
                    started.set_result("")
                    await self._broken.wait()
                    self.disconnect(client)
                    group.cancel_scope.cancel()
        except Exception as error:
            failure = why_not_started(self.spec, error)
        finally:
            self.client = None
            self._listed.set()
            if not started.done():
                started.set_result(failure)

    def _new_client(self) -> Client:
        return Client(
            transport(self.spec, self._folder, self._errors, self._server_ended),
            cache=None,
            validate_tool_results=False,  # by then the tool has acted
            list_roots_callback=self.roots.answer,
            message_handler=self._hear,
            client_info=types.Implementation(name="pointsman", version="1"),
        )

    def _server_ended(self) -> None:
        self.client = None
        asyncio.get_running_loop().call_later(0.05, self._broken.set)  # waiting calls hear of it first

    async def _list_tools(self, client: Client) -> None:
        self._stale.clear()
        tools = await all_pages(client.list_tools, "tools") if client.server_capabilities.tools else []
        await self._offer(self.name, [McpTool(self, tool) for tool in tools])

    async def _follow_changes(self, client: Client) -> None:
        while True:
            await self._stale.wait()
            with anyio.fail_after(START_S):
                await self._list_tools(client)
            if not self._stale.is_set():
                self._listed.set()
            await self.notify(types.ToolListChangedNotification())

    async def listen(self, client: Client, resources: Sequence[str]) -> None:
        """A server of the newer generation tells of changes only on a stream that is asked for."""
        lists = not resources
        with suppress(Exception):  # not every server has such a stream
            async with client.listen(
                tools_list_changed=lists,
                prompts_list_changed=lists,
                resources_list_changed=lists,
                resource_subscriptions=resources,
            ) as events:
                async for event in events:
                    await self._heard(event_to_notification(event, {}))

    async def _hear(self, message: Any) -> None:
        on_a_stream = self.modern and not isinstance(message, types.LoggingMessageNotification)
        if isinstance(message, types.ToolListChangedNotification) or not (
            on_a_stream or isinstance(message, Exception)
        ):
            await self._heard(message)

    async def _heard(self, notification: Any) -> None:
        if isinstance(notification, types.ToolListChangedNotification):
            self._listed.clear()
            self._stale.set()
        else:
            await self.notify(notification)
