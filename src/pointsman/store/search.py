"""A text index in the database's own search. It is derived, and shares no transaction with the ledger."""

import re
import unicodedata
from typing import NamedTuple

from pointsman.store.database import Connection, Database
from pointsman.store.sqlite import Sqlite

_HAN = "\u3400-\u9fff\uf900-\ufaff"
_WORDS = re.compile(rf"([{_HAN}]+)|([^\W_{_HAN}]+)")
_FILLERS = frozenset(
    {"a", "an", "and", "for", "in", "is", "it", "of", "on", "or", "the", "to", "was", "with"}
)
_MOST_TERMS = 64
_DELETED_AT_ONCE = 500


class _Dialect(NamedTuple):
    create: tuple[str, ...]
    insert: str
    search: str
    either: str


_SQLITE = _Dialect(
    (
        """CREATE VIRTUAL TABLE memory USING fts5(
        tenant UNINDEXED, task UNINDEXED, marker UNINDEXED, body UNINDEXED,
        terms, tokenize = 'porter unicode61')""",
    ),
    "INSERT INTO memory VALUES (?, ?, ?, ?, ?)",
    "SELECT body FROM memory WHERE memory MATCH ? AND tenant = ? ORDER BY rank, marker DESC LIMIT ?",
    " OR ",
)
_POSTGRES = _Dialect(
    (
        """CREATE TABLE memory (tenant TEXT NOT NULL, task TEXT NOT NULL, marker BIGINT NOT NULL,
        body TEXT NOT NULL, terms TSVECTOR NOT NULL, PRIMARY KEY (tenant, task))""",
        "CREATE INDEX memory_terms ON memory USING gin (terms)",
    ),
    "INSERT INTO memory VALUES (?, ?, ?, ?, to_tsvector('english', ?))",
    """SELECT body FROM memory, to_tsquery('english', ?) AS wanted WHERE tenant = ? AND terms @@ wanted
    ORDER BY ts_rank(terms, wanted) DESC, marker DESC LIMIT ?""",
    " | ",
)


class Document(NamedTuple):
    task: str
    marker: int  # of the task's last entry when this was written
    body: str
    text: str


def _terms(text: str, for_query: bool) -> list[str]:
    """Neither database splits Chinese, so it goes in as characters and pairs of them, spelled in digits."""
    terms = []
    for han, word in _WORDS.findall(unicodedata.normalize("NFKC", text).lower()):
        pairs = [han[at : at + 2] for at in range(len(han) - 1)]
        pieces = (pairs or [*han]) if for_query else [*han, *pairs]
        terms += ["zh" + "".join(f"{ord(character):05}" for character in piece) for piece in pieces]
        terms += [word] * (word != "" and word not in _FILLERS)
    return terms


def forget(connection: Connection, tenant: str, task: str) -> None:
    if connection.has_table("memory"):
        connection.rows("DELETE FROM memory WHERE tenant = ? AND task = ?", tenant, task)
        if isinstance(connection, Sqlite):  # which keeps a deleted row's words until it merges its index
            connection.rows("INSERT INTO memory (memory) VALUES ('optimize')")


class SearchIndex:
    def __init__(self, database: Database, tenant: str) -> None:
        self._database, self._tenant = database, tenant
        self._dialect = _SQLITE if isinstance(database, Sqlite) else _POSTGRES

    async def markers(self) -> dict[str, int]:
        def run(connection: Connection, _now: int) -> dict[str, int]:
            if not connection.has_table("memory"):
                return {}
            return dict(connection.rows("SELECT task, marker FROM memory WHERE tenant = ?", self._tenant))

        return await self._database.transact(run, None)

    async def update(self, documents: list[Document], dropped: list[str]) -> None:
        def run(connection: Connection, _now: int) -> None:
            for statement in () if connection.has_table("memory") else self._dialect.create:
                connection.rows(statement)
            stale = [*dropped, *(each.task for each in documents)]
            for start in range(0, len(stale), _DELETED_AT_ONCE):  # SQLite scans the table for each statement
                tasks = stale[start : start + _DELETED_AT_ONCE]
                among = ", ".join("?" * len(tasks))
                connection.rows(
                    f"DELETE FROM memory WHERE tenant = ? AND task IN ({among})", self._tenant, *tasks
                )
            for each in documents:
                terms = " ".join(_terms(each.text, for_query=False))
                connection.rows(self._dialect.insert, self._tenant, each.task, each.marker, each.body, terms)

        await self._database.transact(run, "pointsman:memory")

    async def search(self, query: str, most: int) -> list[str]:
        """The best first. Terms are only lower-case letters and digits, so a query has no operators."""
        wanted = self._dialect.either.join(list(dict.fromkeys(_terms(query, for_query=True)))[:_MOST_TERMS])

        def run(connection: Connection, _now: int) -> list[str]:
            if not wanted or not connection.has_table("memory"):
                return []
            return [body for (body,) in connection.rows(self._dialect.search, wanted, self._tenant, most)]

        return await self._database.transact(run, None)
