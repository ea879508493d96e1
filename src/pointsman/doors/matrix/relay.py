"""Posting a tenant's events to its room, and hearing the orders that answer them."""

import asyncio
from contextlib import suppress
from typing import Any

import msgspec

from pointsman.config.matrix import MatrixSpec
from pointsman.core.errors import BadInput, LedgerFault, PointsmanError, Refused
from pointsman.core.text import visible
from pointsman.doors.matrix.obeying import first_hearing, obey
from pointsman.doors.matrix.orders import Order, order_in
from pointsman.doors.matrix.posts import ABOUT, About, content_of, post_for
from pointsman.doors.matrix.room import MatrixFault, Room
from pointsman.engine.context import log
from pointsman.observers.targets import HEADLINES
from pointsman.site import Site
from pointsman.store.transaction import Transaction

_LONGEST_PAUSE_S = 30


class Relay:
    on = tuple(HEADLINES)

    def __init__(self, site: Site, spec: MatrixSpec) -> None:
        self.site, self._spec, self._room = site, spec, Room(spec)
        self.identity = ("matrix", spec.room)
        self._listening = asyncio.Event()  # nothing is posted whose answers would not be heard

    async def close(self) -> None:
        await self._room.close()

    async def deliver(self, event: dict[str, Any]) -> None:
        if not self._listening.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._listening.wait(), 5)
        if not self._listening.is_set():
            raise MatrixFault("the room is not joined")
        try:
            post = await self.site.store.read(lambda tx: post_for(tx, event, self._spec.agents))
        except LedgerFault as error:  # one damaged record must not silence the room
            log.error("%s", error)
            return
        if post:
            await self._room.send(*post)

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
        """How far the room has been read. Reading some of it again does no harm."""

        def keep(tx: Transaction) -> str:
            name = tx.keyed("matrix", self._room.account, self._room.id)
            if place:
                replacing = "ON CONFLICT (tenant, name) DO UPDATE SET place = excluded.place"
                tx.query(f"INSERT INTO bookmarks VALUES (?, ?, ?) {replacing}", name, place)
            rows = tx.query("SELECT place FROM bookmarks WHERE tenant = ? AND name = ?", name)
            return str(rows[0][0]) if rows else ""

        return await self.site.store.write(keep)

    async def _about(self, order: Order) -> About | None:
        """Only this gateway's own message says what an answer is about: anyone can write a look-alike."""
        ledger = self.site.store.governance.origin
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
        store = self.site.store
        try:
            answer = await store.write(lambda tx: obey(tx, order, about) if first_hearing(tx, order) else "")
        except (Refused, BadInput, LedgerFault) as refusal:
            answer = str(refusal) if await store.write(lambda tx: first_hearing(tx, order)) else ""
        if not answer:
            return
        content = content_of([visible(answer)], About(ledger=about.ledger, id=about.id, scope=about.scope))
        content["msgtype"] = "m.notice"  # which other bots leave unanswered
        content["m.relates_to"] = {"m.in_reply_to": {"event_id": order.target or order.event}}
        try:
            name = await store.read(lambda tx: tx.keyed("answer", order.event))
            await self._room.send(name, content)
        except MatrixFault as fault:  # the next order may be a halt, and must not wait for this
            log.warning("Matrix: an order was recorded, but not answered. %s", fault)
