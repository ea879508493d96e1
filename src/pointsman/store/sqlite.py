"""SQLite, on the event loop: a hop to a writer thread would cost a lone call more than its commits."""

import asyncio
import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pointsman.core.errors import BadInput, StoreUnavailable
from pointsman.store.database import Connection, Row, T

_DURABLE = ("journal_mode=WAL", "synchronous=FULL", "fullfsync=ON", "secure_delete=ON")
_QUICK = ("cache_size=-16384", "wal_autocheckpoint=4000")  # keys land on pages all over their table
_PATIENCE_S = 10.0


def wall_clock() -> int:
    return time.time_ns() // 1_000_000


class Sqlite:
    def __init__(self, path: Path, clock: Callable[[], int] = wall_clock) -> None:
        self._path, self._clock = path, clock
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not path.exists():  # closing a file that SQLite has open would drop its locks
                os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
            self._db = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
        except (OSError, sqlite3.Error) as error:
            raise BadInput(f"The store {path} cannot be opened: {error}. Check `store:`.") from None
        self._configured, self._version_heard = False, -1
        self._version_now: int | None = None

    def rows(self, statement: str, *parameters: Any) -> list[Row]:
        return self._db.execute(statement, parameters).fetchall()

    def run_many(self, statement: str, rows: Sequence[Row]) -> None:
        self._db.executemany(statement, rows)

    def has_table(self, name: str) -> bool:
        tables = {table for (table,) in self.rows("SELECT name FROM sqlite_master WHERE type = 'table'")}
        if tables and "pointsman_format" not in tables:  # some other program's database
            raise self._not_a_store()
        return name in tables

    def stamp(self) -> object:
        if self._version_now is None:  # other connections' commits, which a transaction does not see change
            self._version_now = self._data_version()
        return self._version_now, self._db.total_changes

    def _data_version(self) -> int:
        version: int = self._db.execute("PRAGMA data_version").fetchall()[0][0]
        return version

    def _not_a_store(self) -> BadInput:
        return BadInput(f"{self._path} is not a Pointsman store. Check `store:`.")

    async def transact(self, work: Callable[[Connection, int], T], lock: str | None) -> T:
        waited, pause = 0.0, 0.0005
        while True:
            try:
                return self._attempt(work, lock is not None)
            except sqlite3.DatabaseError as error:
                self._raise_unless_busy(error, waited)
            await asyncio.sleep(pause)
            waited, pause = waited + pause, min(2 * pause, 0.01)

    def write_at_once(self, work: Callable[[Connection, int], T]) -> T | None:
        try:
            return self._attempt(work, True)
        except sqlite3.DatabaseError as error:
            self._raise_unless_busy(error, 0)
            return None

    def _raise_unless_busy(self, error: sqlite3.DatabaseError, waited_s: float) -> None:
        name = getattr(error, "sqlite_errorname", "")
        if name == "SQLITE_NOTADB":
            raise self._not_a_store() from None
        if not name.startswith("SQLITE_BUSY") or waited_s > _PATIENCE_S:
            raise StoreUnavailable(
                f"The store {self._path} cannot be used: {error}. Try again once that is mended."
            ) from None

    def _attempt(self, work: Callable[[Connection, int], T], writes: bool) -> T:
        db = self._db
        if writes and not self._configured:  # not sooner: a store that is refused stays untouched
            for pragma in (*_DURABLE, *_QUICK):
                db.execute(f"PRAGMA {pragma}")
            self._configured = True
        self._version_now = None
        db.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
        try:
            result = work(self, self._clock())
            db.execute("COMMIT")
            return result
        finally:
            if db.in_transaction:
                db.execute("ROLLBACK")

    async def news(self, tenant: str, every_s: float) -> None:
        """Asking reads shared memory only, and costs far less than a transaction."""
        known = self._version_heard
        while self._version_heard == known:
            await asyncio.sleep(every_s)
            with suppress(sqlite3.Error):
                self._version_heard = self._data_version()

    async def purge(self) -> bool:
        try:
            return not self.rows("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]
        except sqlite3.OperationalError:
            return False

    def is_fault(self, error: Exception) -> bool:
        return type(error) in (sqlite3.OperationalError, sqlite3.DatabaseError)  # the latter: a damaged file

    async def close(self) -> None:
        self._db.close()
