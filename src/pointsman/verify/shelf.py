"""What a replay must remember. Only the latest is in memory, so a ledger of any length fits."""

import sqlite3
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import msgspec

T = TypeVar("T")


class Shelf(Generic[T]):
    """A mapping that `spill` moves to a temporary file, which only SQLite can open and which it removes."""

    def __init__(self, kind: Any) -> None:
        self._recent: dict[Any, T] = {}
        self._decode = msgspec.json.Decoder(kind).decode
        self._file: sqlite3.Connection | None = None

    def get(self, key: int | str) -> T | None:
        value = self._recent.get(key)
        if value is None and self._file:
            row = self._file.execute("SELECT value FROM shelf WHERE key = ?", (key,)).fetchone()
            return self._decode(row[0]) if row else None
        return value

    def put(self, key: int | str, value: T) -> None:
        self._recent[key] = value

    def spill(self) -> None:
        if not self._recent:
            return
        if self._file is None:
            self._file = sqlite3.connect("", check_same_thread=False)
            self._file.execute("PRAGMA journal_mode=OFF")
            self._file.execute("PRAGMA cache_size=-16000")
            kind = "INTEGER" if isinstance(next(iter(self._recent)), int) else "TEXT"
            self._file.execute(f"CREATE TABLE shelf (key {kind} PRIMARY KEY, value)")
        rows = zip(self._recent, map(msgspec.json.encode, self._recent.values()), strict=True)
        with self._file:
            self._file.executemany("INSERT OR REPLACE INTO shelf VALUES (?, ?)", rows)
        self._recent.clear()

    def __iter__(self) -> Iterator[tuple[Any, T]]:
        """In the order of the keys."""
        if self._file is None:
            return iter(sorted(self._recent.items()))
        self.spill()
        rows = self._file.execute("SELECT key, value FROM shelf ORDER BY key")
        return ((key, self._decode(value)) for key, value in rows)

    def close(self) -> None:
        if self._file:
            self._file.close()
