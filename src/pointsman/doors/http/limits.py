"""How much a caller may send, and how often."""

import time
from collections.abc import Hashable

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope

from pointsman.core.errors import BadInput, Refused

_BURST_S = 10


class RateLimit:
    """Each caller may run ten seconds' worth of requests ahead of the rate."""

    def __init__(self, per_second: float) -> None:
        self._rate, self._sweep_at = per_second, 0.0
        self._paid_until: dict[Hashable, float] = {}

    def spend(self, caller: Hashable) -> None:
        now = time.monotonic()
        if now > self._sweep_at:
            self._paid_until = {each: until for each, until in self._paid_until.items() if until > now}
            self._sweep_at = now + _BURST_S
        ahead = max(self._paid_until.get(caller, now) - now, 0) + 1 / self._rate
        if ahead > _BURST_S:
            raise Refused(
                f"That is over the limit of {self._rate:g} requests a second. Slow down.", "too_many"
            )
        self._paid_until[caller] = now + ahead


def address_of(scope: Scope) -> str:
    return str((scope.get("client") or ("",))[0])


def too_large(most_bytes: int) -> BadInput:
    return BadInput(f"The request is over the limit of {most_bytes / 2**20:.3g} MiB.", "too_large")


async def read_body(receive: Receive, most_bytes: int) -> bytes:
    """Raises BadInput as soon as there is too much."""
    body = bytearray()
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        body += message.get("body", b"")
        if len(body) > most_bytes:
            raise too_large(most_bytes)
        if not message.get("more_body"):
            return bytes(body)
