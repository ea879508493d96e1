"""Timers that are nearly always cancelled. All that fall due in one tick share one of the event loop's."""

import asyncio
from collections.abc import Callable
from contextvars import Context

_TICK_S = 0.01
_LONGEST_S = 1e9
Ring = Callable[[], None]


class Alarms:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._by_tick: dict[int, dict[Ring, None]] = {}
        self._nobody = Context()  # or a timer would keep its first caller's context alive

    def set(self, seconds: float, ring: Ring) -> dict[Ring, None]:
        """It rings up to a tick or 1% late, never early. To cancel it, delete `ring` from the result."""
        seconds = min(seconds, _LONGEST_S)
        step = 1 << int(seconds / 2).bit_length()  # a timer stays until it is due, so long waits share few
        tick = (int((self._loop.time() + seconds) / _TICK_S) // step + 1) * step
        if (due := self._by_tick.get(tick)) is None:
            due = self._by_tick[tick] = {}
            self._loop.call_at(tick * _TICK_S, self._ring, tick, context=self._nobody)
        due[ring] = None
        return due

    def _ring(self, tick: int) -> None:
        for ring in list(self._by_tick.pop(tick)):
            ring()
