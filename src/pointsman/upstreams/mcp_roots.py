"""The folders that an MCP server is told it may work in."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import mcp_types as types
from mcp import Client

_ASKS_WITHIN_S = 2
_TAKEN_UP_S = 0.2  # the protocol has no word for "the new roots are in force"


def folders_of(roots: types.ListRootsResult | None) -> tuple[str, ...]:
    urls = [urlsplit(str(root.uri)) for root in (roots.roots if roots else ())]
    return tuple(
        os.path.realpath(url2pathname(f"//{url.netloc}{url.path}" if url.netloc else url.path))
        for url in urls
    )


class Roots:
    def __init__(self) -> None:
        self.source: Callable[[], Awaitable[types.ListRootsResult | None]] = self._given  # or a door's
        self.folders: tuple[str, ...] = ()  # for a process that has no client
        self.asked = asyncio.Event()
        self.settled = asyncio.Event()  # no tool is called while a door has this cleared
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
