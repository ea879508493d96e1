"""An attempt that this process has under way, and the wait for the first word on it."""

import asyncio
from functools import partial

from pointsman.core.actions import ActionRecord
from pointsman.core.tools import Reply
from pointsman.engine.alarms import Alarms

Word = tuple[ActionRecord, Reply]  # a reply or a timeout, once it is recorded


class Sending:
    __slots__ = ("_waiting", "answered", "began", "job", "timeout_s", "word")

    def __init__(self, job: asyncio.Task[None], began: float, timeout_s: float) -> None:
        self.job, self.began, self.timeout_s = job, began, timeout_s  # times are the event loop's
        self.answered = False
        self.word: Word | None = None
        self._waiting: list[asyncio.Future[None]] = []

    def tell(self, word: Word | None) -> None:
        """None if the attempt was abandoned. Only the first word counts."""
        if not self.answered:
            self.answered, self.word = True, word
            for waiter in self._waiting:
                _wake(waiter)

    async def first_word(self, alarms: Alarms, wait_s: float) -> Word | None:
        """A caller that gives up does not cancel the attempt."""
        if not self.answered and wait_s > 0:
            self._waiting.append(waiter := self.job.get_loop().create_future())
            alarm = alarms.set(wait_s, wake := partial(_wake, waiter))
            try:
                await waiter
            finally:
                del alarm[wake]
        return self.word


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)
