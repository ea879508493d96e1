"""`sql_query`, `sql_execute` and `sql_schema`, and the transactions behind a preview, a write and an undo."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import msgspec

from pointsman.rules.errors import PointsmanError, Refused
from pointsman.rules.previews import Busy, Keeper, Made, Sample, Tried, WouldFail, untried
from pointsman.rules.text import timestamp
from pointsman.rules.tools import OwnStatement, Reply, Tool
from pointsman.upstreams.registry import UpstreamStart
from pointsman.upstreams.sql import database as db
from pointsman.upstreams.sql.changes import Changes, Recorder, TableChange, Way, note_undone, sample, way_back
from pointsman.upstreams.sql.database import (
    Failed,
    GuardedDatabase,
    SqlTransaction,
    TooSlow,
    Unavailable,
    Unseen,
)

T = TypeVar("T")
_CONNECTIONS, _KEEP_S = 8, 20
_MOVED = "The rows changed between the last check and the write. Nothing was written. Make the call again."
_NAMES = {"postgres": ("PostgreSQL", "$1, $2"), "sqlite": ("SQLite", "?")}


def tools(url: str, start: UpstreamStart) -> list[Tool]:
    database = db.open_database(url, start.folder)
    threads = ThreadPoolExecutor(_CONNECTIONS, "sql")  # its own, since they wait for locks and for the store
    start.stack.callback(database.close)
    start.stack.callback(threads.shutdown, wait=False, cancel_futures=True)
    return [kind(database, threads, start) for kind in (_Query, Execute, _Schema)]


class _SqlTool:
    pinned = interruptible = False
    called: str
    description: str
    takes_sql = reads = True

    def __init__(self, database: GuardedDatabase, threads: ThreadPoolExecutor, start: UpstreamStart) -> None:
        self._database, self._threads, self.name = database, threads, start.named(self.called)
        product, placeholders = _NAMES[database.dialect]
        arguments = {
            "sql": {"type": "string", "minLength": 1, "description": f"In the dialect of {product}."},
            "params": {"type": ["array", "object", "null"], "description": f"Values for {placeholders}."},
        }
        schema = {"properties": arguments, "required": ["sql"]} if self.takes_sql else {"properties": {}}
        self.definition = {
            "name": self.called,
            "description": self.description.format(product=product, rows=db.MOST_ROWS),
            "inputSchema": {"type": "object", "additionalProperties": False, **schema},
            "annotations": {"readOnlyHint": self.reads},
        }

    async def reachable(self) -> bool:
        return True

    async def _within(self, seconds: float, work: Callable[[SqlTransaction], T], *, writes: bool) -> T:
        def run() -> T:
            with self._database.transaction(seconds, writes=writes) as tx:
                return work(tx)

        return await asyncio.get_running_loop().run_in_executor(self._threads, run)

    async def _read(self, work: Callable[[SqlTransaction], Any]) -> Reply:
        try:
            return Reply("ok", await self._within(db.QUERY_S, work, writes=False))
        except Failed as error:
            return Reply("error", error=str(error), acted="no")


class _Query(_SqlTool):
    called = "sql_query"
    description = "Read from the {product} database with one statement. It gives at most {rows} rows."

    async def call(self, args: dict[str, Any], relay: Any = None) -> Reply:
        return await self._read(lambda tx: tx.query(args["sql"], args.get("params")))


class _Schema(_SqlTool):
    called, takes_sql = "sql_schema", False
    description = "List the tables and views of the {product} database, with their columns and constraints."

    async def call(self, args: dict[str, Any], relay: Any = None) -> Reply:
        return await self._read(lambda tx: {"tables": tx.schema()})


class Execute(_SqlTool):
    called, reads = "sql_execute", False
    description = (
        "Change the {product} database. Several statements, with semicolons between them, run as one "
        "transaction. A person may have to approve the rows that it changes."
    )

    @property
    def statement(self) -> OwnStatement:
        async def read(since: int, until: int) -> Reply:
            period = timestamp(since), timestamp(until)
            return await self._read(
                lambda tx: [
                    each._asdict() for each in tx.markers(*period) if not each.key.startswith("undo ")
                ]
            )

        return OwnStatement(read, "row.key")

    async def call(self, args: dict[str, Any], relay: Any = None) -> Reply:
        return Reply("unsent", error="sql_execute runs only with `previewed: true` in its contract.")

    async def preview(self, args: dict[str, Any]) -> tuple[Tried, list[Sample]]:
        def work(tx: SqlTransaction) -> tuple[Tried, list[Sample]]:
            ran = tx.run(args["sql"], args.get("params"), recorder := Recorder())
            return recorder.finish(tx.reader, ran.varies)[:2]

        try:
            return await self._within(db.PREVIEW_S, work, writes=True)
        except Unseen as why:
            return untried(str(why)), []
        except TooSlow:
            return untried(f"It takes longer than the {db.PREVIEW_S} seconds that a preview may."), []
        except Unavailable as error:
            raise Busy(error.in_clear) from None
        except Failed as error:
            raise WouldFail(error.in_clear) from None

    async def commit(
        self, args: dict[str, Any], key: str, expected: Tried, exact: bool, keep: Keeper
    ) -> Reply | str:
        loop = asyncio.get_running_loop()

        async def kept(made: Made) -> str:
            return await keep(made)

        def work(tx: SqlTransaction) -> Reply | str:
            if (earlier := tx.claim(key)) is not None:
                return earlier
            made = _make(tx, args, expected, exact)
            try:
                receipt = asyncio.run_coroutine_threadsafe(kept(made), loop).result(_KEEP_S)
            except (PointsmanError, TimeoutError):
                return Reply(
                    "unsent", error="Its rows could not be kept in the store, so it was rolled back."
                )
            return _committed(tx, key, receipt, made.result)

        try:
            return await self._within(db.WRITE_S, work, writes=True)
        except (Failed, Unseen) as error:
            return Reply("error", error=_MOVED if isinstance(error, Unseen) else str(error), acted="no")

    async def receipt(self, key: str) -> str | None:
        try:
            return await self._within(db.QUERY_S, lambda tx: tx.claim(key), writes=True)
        except Failed as error:
            raise Busy(error.in_clear) from None

    async def conflicts(self, changes: bytes, undone: dict[Any, Any]) -> list[Sample]:
        def work(tx: SqlTransaction) -> list[Sample]:
            made = msgspec.msgpack.decode(changes, type=Changes)
            found = [way.conflicts for way in _ways_back(tx, made, undone) if way.conflicts.rows]
            found = found or _later_dependents(tx, made, undone)
            for each in () if found else made.tables:
                note_undone(each, undone.setdefault(each.table.quoted, {}))
            return [sample(each, tx.reader.shown) for each in found]

        try:
            return await self._within(db.WRITE_S, work, writes=False)
        except Unavailable as error:
            raise Busy(error.in_clear) from None
        except Failed as error:
            raise Refused(f"{error.in_clear}.") from None

    async def revert(self, key: str, changes: bytes, force: bool) -> Reply:
        def work(tx: SqlTransaction) -> Reply:
            if tx.claim(f"undo {key}") is not None:
                return Reply("ok", {"restored": True})
            ways = _ways_back(tx, made := msgspec.msgpack.decode(changes, type=Changes), {})
            for later in _later_dependents(tx, made, {}):
                raise Failed(f"Later rows of {later.table.name} depend on its rows. Remove those first")
            if not force and any(way.conflicts.rows for way in ways):
                raise Failed("Its rows have changed since")
            tx.restore(steps := [way.steps for way in ways if way.steps.rows])
            rows = sum(len(each.rows) for each in steps)
            return _committed(tx, f"undo {key}", "", {"restored": True, "rows_changed": rows})

        try:
            return await self._within(db.WRITE_S, work, writes=True)
        except Failed as error:
            return Reply("error", error=f"{error.in_clear}. Nothing was undone.", acted="no")


def _make(tx: SqlTransaction, args: dict[str, Any], expected: Tried, exact: bool) -> Made:
    if expected["preview"] is None:
        ran = tx.run(args["sql"], args.get("params"), None)
        return Made({"rows_changed": ran.rows, **ran.returned}, [], b"")
    ran = tx.run(args["sql"], args.get("params"), recorder := Recorder())
    tried, samples, tables = recorder.finish(tx.reader, ran.varies)
    if (tried if exact else {**tried, "state": expected["state"]}) != expected:
        raise Failed(_MOVED)
    result = {"rows_changed": expected["preview"]["rows"], "tables": expected["preview"]["tables"]}
    changes = b"" if tried["unkept"] else msgspec.msgpack.encode(Changes(tables, tx.zone))
    return Made(result | ran.returned, samples, changes)


def _committed(tx: SqlTransaction, key: str, receipt: str, result: dict[str, Any]) -> Reply:
    try:
        tx.commit(key, receipt, result["rows_changed"])
    except (Unavailable, TooSlow):
        return Reply("lost", error="The database did not say whether it committed.")
    return Reply("ok", result)


def _ways_back(tx: SqlTransaction, changes: Changes, undone: dict[Any, Any]) -> list[Way]:
    ways = []
    for each in changes.tables:
        was, (now, present) = each.table, tx.present(each, changes.zone)
        if (now.columns, now.types, now.key) != (was.columns, was.types, was.key):
            raise Failed(f"The columns of {was.name} have changed since, or the table is gone")
        if now.unkept:
            raise Failed(now.unkept.rstrip("."))
        ways.append(way_back(each, present, undone.get(was.quoted, {})))
    return ways


def _later_dependents(tx: SqlTransaction, changes: Changes, undone: dict[Any, Any]) -> list[TableChange]:
    """The rows that point at rows which the undo would delete, and that no undo deals with."""
    found = []
    for each in changes.tables:
        made = [after for before, after in each.rows if after and not before]
        for child, rows in tx.dependents(each.table, made) if made and each.table.key else ():
            key_of = child.key_of
            ours = (
                pair for other in changes.tables if other.table.quoted == child.quoted for pair in other.rows
            )
            dealt_with = {*(key_of(after) for _, after in ours if after), *undone.get(child.quoted, ())}
            if later := [row for row in rows if key_of(row) not in dealt_with]:
                found.append(TableChange(child, [(None, row) for row in later]))
    return found
