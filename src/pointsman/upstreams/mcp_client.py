"""An MCP server as an upstream: one connection, made again when it breaks; its tools and roots."""

import asyncio
import logging
import math
import os
import time
import warnings
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO
from urllib.parse import urlsplit
from urllib.request import url2pathname

import anyio
import httpx2
import mcp_types as types
from mcp import Client
from mcp.shared.exceptions import MCPDeprecationWarning, MCPError, SessionNotFoundError
from mcp.shared.subscriptions import event_to_notification
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from pointsman.config.upstreams import UpstreamSpec
from pointsman.rules.errors import BadInput
from pointsman.rules.tools import Tool
from pointsman.upstreams.masking import SecretsOf, SentSecrets
from pointsman.upstreams.mcp_tool import McpTool
from pointsman.upstreams.mcp_transport import START_S, transport, why_not_started

# A stream can die without a word, so over a network even an open one is not trusted for longer.
_TRUSTED_S = 60
_ASKS_WITHIN_S = 2
_TAKEN_UP_S = 0.2  # the protocol has no word for "the new roots are in force"
log = logging.getLogger("pointsman")
_RETRY_S, _LATEST_RETRY_S, _MOST_PAGES = 0.5, 30, 1000


class Listing:
    """For one connection. `fetch` lists and offers the tools, and says whether it could."""

    def __init__(self, fetch: Callable[[], Awaitable[bool]], remote: bool) -> None:
        self._fetch, self._remote = fetch, remote
        self._hears_changes = not remote  # a pipe ends only with its server
        self._doubts = self._answered = 0
        self._listed_at = time.monotonic()
        self._one_at_a_time, self._doubted = asyncio.Lock(), asyncio.Event()

    def doubt(self) -> None:
        self._doubts += 1
        self._doubted.set()

    def stream_is(self, open: bool) -> None:
        """Whichever way it turns, a change may have fallen into the gap."""
        self._hears_changes = open
        self.doubt()

    async def confirm(self) -> bool:
        """Before a call. With no stream of changes, that takes a listing each time."""
        if not self._hears_changes or (self._remote and time.monotonic() - self._listed_at > _TRUSTED_S):
            self._doubts += 1
        return await self._catch_up()

    async def follow(self) -> None:
        """So that people hear of a change although nobody calls."""
        while True:
            await self._doubted.wait()
            self._doubted.clear()
            await self._catch_up()

    async def _catch_up(self) -> bool:
        needed = self._doubts
        if self._answered >= needed:
            return True
        async with self._one_at_a_time:
            if self._answered < needed:
                doubts, began = self._doubts, time.monotonic()
                if await self._fetch():
                    self._answered, self._listed_at = doubts, began
        return self._answered >= needed


def folders_of(roots: types.ListRootsResult | None) -> tuple[str, ...]:
    urls = [urlsplit(str(root.uri)) for root in (roots.roots if roots else ())]
    return tuple(
        os.path.realpath(url2pathname(f"//{url.netloc}{url.path}" if url.netloc else url.path))
        for url in urls
    )


class Roots:
    def __init__(self) -> None:
        self.source: Callable[[], Awaitable[types.ListRootsResult | None]] = self._given  # or the proxy's
        self.folders: tuple[str, ...] = ()  # for a process that has no client
        self.asked = asyncio.Event()
        self.settled = asyncio.Event()  # no tool is called while the proxy has this cleared
        self.settled.set()

    async def _given(self) -> types.ListRootsResult | None:
        roots = [types.Root.model_validate({"uri": Path(folder).as_uri()}) for folder in self.folders]
        return types.ListRootsResult(roots=roots) if roots else None

    async def taken_up(self) -> None:
        """Give a server that has just started the time to ask."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self.asked.wait(), _ASKS_WITHIN_S)
            await asyncio.sleep(_TAKEN_UP_S)

    async def answer(self, context: Any) -> types.ListRootsResult | types.ErrorData:
        roots = await self.source()
        self.asked.set()
        return roots or types.ErrorData(code=types.METHOD_NOT_FOUND, message="The client has no roots.")

    async def renew(self, client: Client) -> None:
        """Tell a server of the older generation that they have changed, and give it time to ask."""
        uses_roots = self.asked.is_set()
        self.asked.clear()
        await client.send_roots_list_changed()
        with suppress(TimeoutError):
            await asyncio.wait_for(self.asked.wait(), _ASKS_WITHIN_S if uses_roots else 0)
            await asyncio.sleep(_TAKEN_UP_S)


warnings.filterwarnings("ignore", category=MCPDeprecationWarning)  # a proxy carries what others still use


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
        self.secrets = SentSecrets(secrets_of)
        self.capabilities, self.instructions = types.ServerCapabilities(), ""
        self.roots = Roots()
        self.notify: Callable[[Any], Awaitable[None]] = _ignore  # the proxy sets this, to pass them on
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
