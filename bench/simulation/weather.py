"""Which faults strike, and when. Every history has a storm, and then calm in which all must come right."""

import asyncio
from collections import Counter

STORM_S, LONGEST_PAUSE_S = 2.5, 3.5


class Weather:
    def __init__(self, rng, scheduler, on_crash=None, outage=False, flaky=False):
        """With nothing to do on a crash, it is calm throughout."""
        self._rng, self._scheduler, self._on_crash = rng, scheduler, on_crash
        self.ends = STORM_S if on_crash else 0.0
        self.struck = Counter()
        self._crashes, self._pauses, self._store = (rng.choice((0, 0, 0.02, 0.08)) for _ in range(3))
        self._store = 0.2 if flaky else self._store
        self._messages = rng.choice((0.2, 0.5, 0.8))
        start = rng.uniform(0, STORM_S) if outage else STORM_S
        self._outage = (start, start + rng.uniform(0, 1.5))

    @property
    def stormy(self):
        return self._scheduler.now < self.ends

    async def step(self, process, risk):
        """A point at which a process may be killed or paused, and others get a turn. `risk` is relative."""
        if not self.stormy:
            return
        luck = self._rng.random() / risk
        if luck < self._crashes:
            self.struck["crash"] += 1
            self._on_crash(process)
        elif luck < self._crashes + self._pauses:
            self.struck["pause"] += 1
            process.paused_until = process.time() + self._rng.uniform(0, LONGEST_PAUSE_S)
        await asyncio.sleep(self._rng.random() * 0.02 if risk >= 1 else 0)

    def must_wait(self):
        """Mostly, because only a write that waits has steps at which its process can be struck."""
        return self._rng.random() < 0.75

    def store_fault(self, writes):
        if not self.stormy:
            return ""
        if self._outage[0] <= self._scheduler.now < self._outage[1]:
            return self._one_of(("store unreachable",))
        if writes and self._rng.random() < 2 * self._store:
            return self._one_of(("store unreachable", "commit failed", "commit unacknowledged"))
        return ""

    def message_fault(self, kinds):
        return self._one_of(kinds) if self.stormy and self._rng.random() < self._messages else ""

    def _one_of(self, kinds):
        self.struck[kind := self._rng.choice(kinds)] += 1
        return kind
