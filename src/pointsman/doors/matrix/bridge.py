"""Joining a tenant to its room. The gateway serves on whatever becomes of the homeserver."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pointsman.config.matrix import MatrixSpec
from pointsman.config.server import check_url
from pointsman.core.errors import Mistake
from pointsman.core.text import suggestion
from pointsman.hub import Hub


@asynccontextmanager
async def in_room(hub: Hub) -> AsyncIterator[None]:
    if hub.config.spec.matrix is None:
        yield
        return
    from pointsman.doors.matrix.relay import Relay  # a server with no room loads no HTTP client
    from pointsman.observers.notifier import Notifier

    spec = _settings(hub)
    relay = Relay(hub.sites[spec.tenant], spec)
    notifier = Notifier(relay.site.ctx, "Posting to Matrix", relay, hub.url)
    await notifier.enlist()
    posting, listening = asyncio.create_task(notifier.run()), asyncio.create_task(relay.listen())
    try:
        yield
    finally:
        listening.cancel()
        await asyncio.wait([listening])
        await notifier.stop(posting)


def _settings(hub: Hub) -> MatrixSpec:
    spec: MatrixSpec = hub.config.expanded("matrix")
    with hub.config.file.located():
        # Whoever can change what the homeserver says can vote.
        check_url(("matrix", "homeserver"), spec.homeserver, secure=True)
        if not (token := spec.token.strip()) or not (token.isascii() and token.isprintable()):
            raise Mistake(("matrix", "token"), "that is not an access token.")
        if not spec.room.startswith(("!", "#")):
            raise Mistake(("matrix", "room"), "give a room's ID (!…) or alias (#…), in quotes.")
        if spec.tenant not in hub.sites:
            raise Mistake(("matrix", "tenant"), f"there is none. {suggestion(spec.tenant, hub.sites)}")
    return spec
