"""Notifications, read from the ledger itself: what is recorded is told, in order and at least once."""

import asyncio
from collections.abc import Sequence
from typing import Any, Protocol
from urllib.parse import urlencode

from pointsman.core.errors import PointsmanError
from pointsman.engine.context import Context, log
from pointsman.engine.views.events import events_from
from pointsman.observers.targets import TIMEOUT_S, Undelivered
from pointsman.store.store import DEFAULT_TENANT
from pointsman.store.transaction import Transaction

_LONGEST_PAUSE_MS = 60_000
_LAST_CHANCES = 40
_SAVE_EVERY = 5000  # entries with nothing to tell


class Listener(Protocol):
    @property
    def on(self) -> Sequence[str]: ...
    @property
    def identity(self) -> Sequence[Any]:
        """A listener with another identity has another place in the ledger."""

    async def deliver(self, event: dict[str, Any]) -> None:
        """Raises Undelivered."""

    async def close(self) -> None: ...


class Notifier:
    """One target. Its place in the ledger is a row of the store, on which processes take turns."""

    def __init__(self, ctx: Context, label: str, target: Listener, public_url: str | None) -> None:
        self._store, self._label, self._target, self._url = ctx.store, label, target, public_url
        self._name = ""
        self._seen = 0  # no entry before this has anything left to tell
        self._failures = 0

    async def enlist(self) -> None:
        """A new target hears of what happens from now on."""

        def enlist(tx: Transaction) -> str:
            name = tx.keyed("notify", *self._target.identity)
            tx.query("INSERT INTO cursors VALUES (?, ?, ?, 0) ON CONFLICT DO NOTHING", name, tx.size)
            return name

        self._name = await self._store.write(enlist)

    async def run(self) -> None:
        try:
            while True:
                try:
                    pause_s = await self._step()
                except PointsmanError:
                    pause_s = 1.0
                if pause_s is None:
                    await self._store.grows(self._seen, 5)
                await asyncio.sleep(0.1 if pause_s is None else pause_s)
        finally:
            await self._target.close()

    async def stop(self, running: asyncio.Task[None]) -> None:
        """A short-lived process gets a moment to tell of what it has just done."""
        for _ in range(_LAST_CHANCES):
            if self._seen >= self._store.size or self._failures:
                break
            await asyncio.sleep(0.05)
        running.cancel()
        await asyncio.wait([running])

    def _cursor(self, tx: Transaction) -> tuple[int, int]:
        ((position, due),) = tx.query(
            "SELECT position, due FROM cursors WHERE tenant = ? AND name = ?", self._name
        )
        return position, due

    async def _move(self, expected: int, position: int, wait_ms: int, if_free: bool = False) -> bool:
        def move(tx: Transaction) -> bool:
            current, due = self._cursor(tx)
            if current != expected or (if_free and due > tx.now):
                return False
            update = "UPDATE cursors SET position = ?, due = ? WHERE tenant = ? AND name = ?"
            tx.connection.rows(update, position, tx.now + wait_ms, tx.tenant, self._name)
            return True

        return await self._store.write(move)

    async def _step(self) -> float | None:
        """Returns how long to pause, or None when all is told."""

        def look(tx: Transaction) -> tuple[int, int, list[dict[str, Any]], int]:
            position, due = self._cursor(tx)
            return (position, due - tx.now, *events_from(tx, max(position, self._seen)))

        position, wait_ms, events, end = await self._store.read(look)
        events = [event for event in events if event["event"] in self._target.on]
        if wait_ms > 0:
            return min(wait_ms / 1000, 1)
        for event in events:
            if not await self._move(position, position, 1000 * (TIMEOUT_S + 5), if_free=True):
                return 0.1
            if not await self._tell(event, position):
                return 0
            position = event["index"] + 1
        self._seen = end
        if end - position >= _SAVE_EVERY:
            await self._move(position, end, 0, if_free=True)
        return 0 if end < self._store.size else None

    async def _tell(self, event: dict[str, Any], position: int) -> bool:
        try:
            await self._target.deliver(event | {"url": self._link(event)})
        except Undelivered as error:
            if self._failures == 0:
                log.warning("%s failed (%s). It is retried until it works.", self._label, error)
            self._failures += 1
            await self._move(position, position, min(125 * 2 ** min(self._failures, 20), _LONGEST_PAUSE_MS))
            return False
        except asyncio.CancelledError:  # the next process need not wait for the lease
            await self._move(position, position, 0)
            raise
        self._failures = 0
        return await self._move(position, event["index"] + 1, 0)

    def _link(self, event: dict[str, Any]) -> str | None:
        tenant = "" if event["tenant"] == DEFAULT_TENANT else "?" + urlencode({"tenant": event["tenant"]})
        return self._url and self._url + (f"/reviews/{event['id']}" if event["id"] else "/") + tenant
