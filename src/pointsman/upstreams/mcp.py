"""An MCP server as an upstream: one connection, made again when it breaks."""

import asyncio
import logging
import math
import warnings
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, TextIO

import anyio
import httpx2
import mcp_types as types
from mcp import Client
from mcp.shared.exceptions import MCPDeprecationWarning, MCPError, SessionNotFoundError
from mcp.shared.subscriptions import event_to_notification
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from pointsman.config.upstreams import UpstreamSpec
from pointsman.core.errors import BadInput
from pointsman.core.tools import Tool
from pointsman.upstreams.masking import Secrets, SecretsOf
from pointsman.upstreams.mcp_listing import Listing
from pointsman.upstreams.mcp_roots import Roots
from pointsman.upstreams.mcp_tool import McpTool
from pointsman.upstreams.mcp_transport import START_S, transport, why_not_started

log = logging.getLogger("pointsman")
warnings.filterwarnings("ignore", category=MCPDeprecationWarning)  # a proxy carries what others still use

_RETRY_S, _LATEST_RETRY_S, _MOST_PAGES = 0.5, 30, 1000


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
        secrets_of: SecretsOf = lambda _: (),
    ) -> None:
        self.name, self.spec, self._folder, self._offer, self._errors = name, spec, folder, offer, errors
        self.client: Client | None = None
        self.secrets = Secrets(secrets_of)
        self.capabilities, self.instructions = types.ServerCapabilities(), ""
        self.roots = Roots()
        self.notify: Callable[[Any], Awaitable[None]] = _ignore  # a door sets this, to pass them on
        self._runner: asyncio.Task[None] | None = None
        self._started: asyncio.Future[str] | None = None  # why it failed, or nothing
        self._broken = asyncio.Event()
        self._listing = Listing(self._list_again, remote=spec.url is not None)
        self._definitions: list[dict[str, Any]] | None = None  # as last offered
        self.listed = False  # whether the latest try to list the tools worked
        self._retry_at = 0.0

    @property
    def modern(self) -> bool:
        return self.client is not None and self.client.protocol_version in MODERN_PROTOCOL_VERSIONS

    async def start(self) -> None:
        if failure := await self._connect():
            raise BadInput(f"The upstream `{self.name}` did not start: {failure}", "upstream_failed")

    async def reachable(self) -> bool:
        if self.client is not None and await self._listing.confirm():
            return self.client is not None
        if self.client is not None:
            return False
        if asyncio.get_running_loop().time() >= self._retry_at and (failure := await self._connect()):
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
        self._listing, self._definitions = Listing(self._list_again, remote=self.spec.url is not None), None
        try:
            with anyio.fail_after(START_S) as patience:
                async with self._new_client() as client, anyio.create_task_group() as group:
                    await self._list_tools(client)
                    patience.deadline, self.client = math.inf, client
                    self.capabilities = client.server_capabilities
                    self.instructions = client.instructions or ""
                    group.start_soon(self._listing.follow)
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
            if not started.done():
                started.set_result(failure)

    def _new_client(self) -> Client:
        return Client(
            transport(
                self.spec,
                self._folder,
                self.secrets.pipe_to(self._errors),
                self._server_ended,
                self._listing.stream_is,
            ),
            cache=None,
            validate_tool_results=False,  # by then the tool has acted
            list_roots_callback=self.roots.answer,
            message_handler=self._hear,
            client_info=types.Implementation(name="pointsman", version="1"),
        )

    def _server_ended(self) -> None:
        self.client = None
        asyncio.get_running_loop().call_later(0.05, self._broken.set)  # waiting calls hear of it first

    async def _list_tools(self, client: Client) -> bool:
        """Whether they have changed."""
        found = await all_pages(client.list_tools, "tools") if client.server_capabilities.tools else []
        tools = [McpTool(self, tool) for tool in found]
        definitions = [tool.definition for tool in tools]
        if changed := definitions != self._definitions:
            self._definitions = None
            await self._offer(self.name, tools)
        self._definitions, self.listed = definitions, True
        return changed

    async def _list_again(self) -> bool:
        """A failure leaves the connection to the calls that are under way, unless the server is gone."""
        if (client := self.client) is None:
            return False
        try:
            with anyio.fail_after(START_S):
                changed = await self._list_tools(client)
        except Exception as error:
            if isinstance(error, SessionNotFoundError) or isinstance(error.__cause__, httpx2.ConnectError):
                self.disconnect(client)
            elif self.client is client:
                cause = str(error) if isinstance(error, BadInput) else type(error).__name__
                if self.listed:
                    log.warning("The upstream `%s` did not list its tools: %s", self.name, cause)
                self.listed = False
            return False
        if changed:
            await self.notify(types.ToolListChangedNotification())
        return True

    async def listen(self, client: Client, resources: Sequence[str]) -> None:
        """A server of the newer generation tells of changes only on a stream that is asked for."""
        pause_s, loop = _RETRY_S, asyncio.get_running_loop()
        while self.client is client:
            began = loop.time()
            try:
                await self._listen_once(client, resources)
            except Exception as error:
                if isinstance(error, MCPError) and error.code == types.METHOD_NOT_FOUND:
                    return  # not every server has such a stream
            pause_s = _RETRY_S if loop.time() - began > _LATEST_RETRY_S else min(2 * pause_s, _LATEST_RETRY_S)
            await asyncio.sleep(pause_s)

    async def _listen_once(self, client: Client, resources: Sequence[str]) -> None:
        lists, listing = not resources, self._listing
        async with client.listen(
            tools_list_changed=lists,
            prompts_list_changed=lists,
            resources_list_changed=lists,
            resource_subscriptions=resources,
        ) as events:
            if of_tools := bool(events.honored.tools_list_changed):
                listing.stream_is(open=True)
            try:
                async for event in events:
                    await self._heard(event_to_notification(event, {}))
            finally:
                if of_tools:
                    listing.stream_is(open=False)

    async def _hear(self, message: Any) -> None:
        on_a_stream = self.modern and not isinstance(message, types.LoggingMessageNotification)
        if isinstance(message, types.ToolListChangedNotification) or not (
            on_a_stream or isinstance(message, Exception)
        ):
            await self._heard(message)

    async def _heard(self, notification: Any) -> None:
        if isinstance(notification, types.ToolListChangedNotification):
            self._listing.doubt()
        elif isinstance(notification, types.LoggingMessageNotification):
            said = notification.params
            said.data, said.logger, said.meta = self.secrets.masked([said.data, said.logger, said.meta])
            await self.notify(notification)
        elif not isinstance(notification, types.ProgressNotification):  # that goes to its own caller
            await self.notify(notification)
