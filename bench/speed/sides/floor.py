"""The least that never-twice can cost: one durable commit before the call, and one after."""

import sqlite3
from contextlib import asynccontextmanager, closing


@asynccontextmanager
async def tasks(location, tool):
    with closing(sqlite3.connect(location, isolation_level=None)) as database:
        database.executescript(
            "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA fullfsync=ON; CREATE TABLE log (entry)"
        )

        async def call(key):
            database.execute("INSERT INTO log VALUES ('intent')")
            result = tool(key)
            database.execute("INSERT INTO log VALUES ('outcome')")
            return result

        yield call
