"""The client's roots, for the upstreams.

An upstream asks for roots as it starts, which is before the client is there to answer. Until it has them, its
tools wait: an action that was approved while the proxy was down would otherwise fail for want of them.
"""

import asyncio
import os
from contextlib import suppress
from typing import Any

import mcp_types as types

from pointsman.core.actions import Place
from pointsman.doors.mcp.conversation import Conversation
from pointsman.site import Site
from pointsman.upstreams.mcp import McpUpstream
from pointsman.upstreams.mcp_roots import folders_of

_CLIENT_SPEAKS_WITHIN_S = 5


class ClientRoots:
    def __init__(self, site: Site) -> None:
        self._ctx, self._upstreams = site.ctx, list(site.upstreams.values())
        self._older_session: Any = None
        self._roots: types.ListRootsResult | None = None
        self._ask_in_a_call = False
        self._places, self._known = site.ctx.places, asyncio.Event()
        self._folder, self._places.here = os.path.realpath(os.curdir), None  # until its roots are known
        for upstream in self._upstreams:
            upstream.roots.source = self._current
            upstream.roots.settled.clear()
        self._no_client = site.ctx.loop.call_later(_CLIENT_SPEAKS_WITHIN_S, self._give_up)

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
            self._ctx.spawn(self._hand_over())

    async def before_call(self, conversation: Conversation) -> None:
        """A client of the newer generation can be asked only during a call."""
        if self._ask_in_a_call:
            self._roots = await conversation.ask(types.ListRootsRequest()) or self._roots
            if self._ask_in_a_call:  # unless another call was quicker
                self._ask_in_a_call = False
                self._ctx.spawn(self._hand_over())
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
