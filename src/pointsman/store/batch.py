"""Writes that share one commit. One that fails must not take the others with it."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct

from pointsman.core.errors import PointsmanError, StoreUnavailable
from pointsman.store.database import Connection, Database
from pointsman.store.marks import Progress
from pointsman.store.transaction import Leftover, Needs, Transaction

Begun = tuple[Transaction, Callable[[], Progress | None]]  # and how far it has come, at its end


class Write(Struct):
    work: Callable[[Transaction], Any]
    done: asyncio.Future[Any]
    needs: Needs | None
    result: Any = None
    error: Exception | None = None


class Spoiled(Exception):
    """A write failed after it had changed something, so its batch must run again without it."""


class Batch:
    def __init__(
        self, writes: list[Write], database: Database, begin: Callable[[Connection, int], Begun]
    ) -> None:
        self._all = self._left = writes
        self._database, self._begin = database, begin
        self._after_doubt: Sequence[Callable[[], None]] = ()
        self.leftover: Leftover | None = None
        self.progress: Progress | None = None

    def run(self, connection: Connection, now: int) -> Transaction:
        (tx, progress), writes = self._begin(connection, now), self._left
        if len(writes) > 1:
            tx.fetch_ahead([write.needs for write in writes if write.needs])
        for write in writes:
            mark = tx.writes + len(tx.after_commit)
            try:
                write.result, write.error = write.work(tx), None
            except Exception as error:
                if self._database.is_fault(error):
                    raise
                write.error = error
                if tx.writes + len(tx.after_commit) != mark or not isinstance(error, PointsmanError):
                    self._left = [other for other in writes if other is not write]
                    raise Spoiled from None
        tx.flush()
        self._after_doubt, self.progress, self.leftover = tx.after_doubt, progress(), tx.leftover()
        return tx

    def fail(self, error: Exception) -> None:
        for hook in self._after_doubt if isinstance(error, StoreUnavailable) else ():
            hook()
        for write in self._all:
            write.error = error

    def answer(self) -> None:
        for write in self._all:
            if write.done.done():
                continue
            if write.error:
                write.done.set_exception(write.error)
            else:
                write.done.set_result(write.result)
