"""Posting a tenant's events to its Matrix room, and hearing the orders that answer them."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import httpx2
import msgspec

from pointsman.chat.orders import order_in
from pointsman.chat.posts import ABOUT, content_of, post_for
from pointsman.client import path_part
from pointsman.config.settings import MatrixSpec, check_url
from pointsman.rules.errors import Mistake, PointsmanError
from pointsman.rules.text import shorten, suggestion, visible
from pointsman.service.chat import About, ChatService, Order
from pointsman.service.notifications import HEADLINES, TIMEOUT_S, Undelivered
from pointsman.service.tenants import Tenants
from pointsman.service.view_types import EventView, Notification

log = logging.getLogger("pointsman")
_POLL_S = 25
_TYPES = ["m.room.message", "m.reaction", "m.room.encrypted"]
_ADVICE = {
    401: "Check `matrix.token`.",
    403: "Invite the account to `matrix.room`, and let it post there.",
    404: "Check `matrix.homeserver` and `matrix.room`.",
}
_LONGEST_PAUSE_S = 30


Event = dict[str, Any]


class MatrixFault(Undelivered):
    def __init__(self, words: str, status: int = 0) -> None:
        super().__init__(words)
        self.status = status


class Room:
    def __init__(self, spec: MatrixSpec) -> None:
        self._spec, self.id, self.account = spec, "", ""
        self._http = httpx2.AsyncClient(
            base_url=spec.homeserver.rstrip("/") + "/_matrix/client/v3",
            headers={"Authorization": f"Bearer {spec.token.strip()}"},
            timeout=TIMEOUT_S,
        )

    async def close(self) -> None:
        await self._http.aclose()

    async def _ask(self, method: str, path: str, **options: Any) -> Event:
        try:
            response = await self._http.request(method, path, **options)
            told = dict(response.json())
        except httpx2.HTTPError as error:
            raise MatrixFault(f"The homeserver did not answer ({type(error).__name__}).") from None
        except (ValueError, TypeError):
            raise MatrixFault("The answer is not from a homeserver. Check `matrix.homeserver`.") from None
        if not response.is_success:
            said, status = visible(shorten(str(told.get("error")), 200)).rstrip("."), response.status_code
            raise MatrixFault(f"The homeserver said: {said}. {_ADVICE.get(status, '')}".strip(), status)
        return told

    async def _get(self, path: str) -> Event | None:
        """None for what is not there."""
        try:
            return await self._ask("GET", f"/rooms/{path_part(self.id)}{path}")
        except MatrixFault as fault:
            if fault.status in (400, 403, 404):
                return None
            raise

    async def join(self) -> None:
        self.account = (await self._ask("GET", "/account/whoami"))["user_id"]
        self.id = (await self._ask("POST", f"/join/{path_part(self._spec.room)}", json={}))["room_id"]
        if await self._get("/state/m.room.encryption"):
            raise MatrixFault("The room is end-to-end encrypted. Name one that is not in `matrix.room`.")

    async def send(self, transaction: str, content: Event) -> None:
        """The homeserver takes a `transaction` once, for as long as it remembers it."""
        await self._ask("PUT", f"/rooms/{path_part(self.id)}/send/m.room.message/{transaction}", json=content)

    async def event(self, event_id: str) -> Event | None:
        return await self._get(f"/event/{path_part(event_id)}")

    async def _sync(self, **params: Any) -> Event:
        nothing: Event = {"types": []}
        room = {"rooms": [self.id], "timeline": {"types": _TYPES}, "state": nothing, "ephemeral": nothing}
        wanted = json.dumps({"room": room, "presence": nothing, "account_data": nothing})
        return await self._ask(
            "GET", "/sync", params=params | {"filter": wanted}, timeout=_POLL_S + TIMEOUT_S
        )

    async def now(self) -> str:
        return str((await self._sync())["next_batch"])

    async def news(self, since: str) -> AsyncIterator[tuple[list[Event], str]]:
        """For ever: the next events in order, and the place after them."""
        while True:
            told = await self._sync(since=since, timeout=1000 * _POLL_S)
            timeline = told.get("rooms", {}).get("join", {}).get(self.id, {}).get("timeline", {})
            until, events = told["next_batch"], timeline.get("events", [])
            yield await self._between(since, until) if timeline.get("limited") else events, until
            since = until

    async def _between(self, start: str | None, end: str) -> list[Event]:
        """After an absence, a sync holds only the latest few."""
        events: list[Event] = []
        while start:
            params = {"from": start, "to": end, "dir": "f", "limit": 100}
            page = await self._ask("GET", f"/rooms/{path_part(self.id)}/messages", params=params)
            events += page["chunk"]
            start = page.get("end") if page.get("end") != start else None
        return events


class RoomRelay:
    on, roles = tuple(HEADLINES), ()

    def __init__(self, service: ChatService, spec: MatrixSpec) -> None:
        self._service, self._spec, self._room = service, spec, Room(spec)
        self.identity = ("matrix", spec.room)
        self._listening = asyncio.Event()  # nothing is posted whose answers would not be heard

    async def close(self) -> None:
        await self._room.close()

    def wants(self, event: EventView) -> bool:
        return True

    async def deliver(self, event: Notification) -> None:
        if not self._listening.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._listening.wait(), 5)
        if not self._listening.is_set():
            raise MatrixFault("the room is not joined")
        if news := await self._service.announcement(event):
            await self._room.send(news.name, post_for(event, news, self._spec.agents))

    async def listen(self) -> None:
        complaint, pause_s = "", 0.5
        while True:
            try:
                await self._room.join()
                since = await self._bookmark() or await self._bookmark(await self._room.now())
                self._listening.set()
                async for events, place in self._room.news(since):
                    for order in filter(None, map(order_in, events)):
                        await self._hear(order)
                    if events:
                        await self._bookmark(place)
                    complaint, pause_s = "", 0.5
            except Exception as error:
                if str(error) != complaint:
                    unforeseen = not isinstance(error, MatrixFault | PointsmanError)
                    log.warning("Matrix: %s It is retried until it works.", error, exc_info=unforeseen)
                complaint = str(error)
            await asyncio.sleep(pause_s := min(2 * pause_s, _LONGEST_PAUSE_S))

    async def _bookmark(self, place: str = "") -> str:
        return await self._service.bookmark(self._room.account, self._room.id, place)

    async def _about(self, order: Order) -> About | None:
        """Only this gateway's own message says what an answer is about: anyone can write a look-alike."""
        ledger = self._service.origin
        if not order.target:
            return About(ledger=ledger)
        target = await self._room.event(order.target)
        if target is None or target.get("sender") != self._room.account:
            return None
        try:
            about = msgspec.convert(target["content"].get(ABOUT), About)
        except msgspec.ValidationError:
            return None
        return about if about.ledger == ledger else None

    async def _hear(self, order: Order) -> None:
        if order.sender in (self._room.account, *self._spec.agents.values()):
            return
        if (about := await self._about(order)) is None:
            return
        if not (answer := await self._service.carry_out(order, about)):
            return
        content = content_of([visible(answer)], About(ledger=about.ledger, id=about.id, scope=about.scope))
        content["msgtype"] = "m.notice"  # which other bots leave unanswered
        content["m.relates_to"] = {"m.in_reply_to": {"event_id": order.target or order.event}}
        try:
            await self._room.send(await self._service.answer_name(order), content)
        except MatrixFault as fault:  # the next order may be a halt, and must not wait for this
            log.warning("Matrix: an order was recorded, but not answered. %s", fault)


@asynccontextmanager
async def in_room(tenants: Tenants) -> AsyncIterator[None]:
    if tenants.config.spec.matrix is None:
        yield
        return
    spec = _settings(tenants)
    service = ChatService(tenants.runtimes[spec.tenant])
    relay = RoomRelay(service, spec)
    async with AsyncExitStack() as stack:
        await service.tell(relay, tenants.url, stack)
        listening = asyncio.create_task(relay.listen())
        try:
            yield
        finally:
            listening.cancel()
            await asyncio.wait([listening])


def _settings(tenants: Tenants) -> MatrixSpec:
    spec: MatrixSpec = tenants.config.expanded("matrix")
    with tenants.config.file.located():
        # Whoever can change what the homeserver says can vote.
        check_url(("matrix", "homeserver"), spec.homeserver, secure=True)
        if not (token := spec.token.strip()) or not (token.isascii() and token.isprintable()):
            raise Mistake(("matrix", "token"), "that is not an access token.")
        if not spec.room.startswith(("!", "#")):
            raise Mistake(("matrix", "room"), "give a room's ID (!…) or alias (#…), in quotes.")
        if spec.tenant not in tenants.runtimes:
            raise Mistake(("matrix", "tenant"), f"there is none. {suggestion(spec.tenant, tenants.runtimes)}")
    return spec
