"""The folders that an MCP server is told it may work in."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import mcp_types as types
from mcp import Client

_ASKS_WITHIN_S = 2
_TAKEN_UP_S = 0.2  # the protocol has no word for "the new roots are in force"


async def _none() -> None:
    return None


class Roots:
    def __init__(self) -> None:
        self.source: Callable[[], Awaitable[types.ListRootsResult | None]] = _none  # a door sets this
        self.asked = asyncio.Event()
        self.settled = asyncio.Event()  # no tool is called while a door has this cleared
        self.settled.set()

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
