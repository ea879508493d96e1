"""One room, through the client-server API."""

import json
from collections.abc import AsyncIterator
from typing import Any

import httpx2

from pointsman.config.matrix import MatrixSpec
from pointsman.connection import path_part
from pointsman.core.text import shorten, visible
from pointsman.observers.targets import TIMEOUT_S, Undelivered

Event = dict[str, Any]
_POLL_S = 25
_TYPES = ["m.room.message", "m.reaction", "m.room.encrypted"]
_ADVICE = {
    401: "Check `matrix.token`.",
    403: "Invite the account to `matrix.room`, and let it post there.",
    404: "Check `matrix.homeserver` and `matrix.room`.",
}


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
