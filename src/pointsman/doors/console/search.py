"""Searching the ledger backwards, a slice at a time, so that agents' calls go on meanwhile."""

import asyncio
import time
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from pointsman.doors.console import queries
from pointsman.engine.views import View
from pointsman.ledger import entries as e
from pointsman.store.store import Store
from pointsman.store.transaction import Transaction

_SLICE = 2000
_PATIENCE_S = 1.0
_NAMING = {  # the fields that are searched
    *("id", "subject", "type", "kind", "state", "verdict", "scope"),
    *("agent", "tool", "name", "resource", "person", "by", "title", "reason", "label"),
}


class Search(NamedTuple):
    words: list[str]
    state: str = ""
    every_entry: bool = False  # otherwise one row for each action, task and change


class Found(NamedTuple):
    rows: list[View]
    before: int  # where to go on; 0 once all has been searched


async def search(store: Store, wanted: Search, before: int | None) -> Found:
    rows: list[View] = []
    end, began = store.size if before is None else min(before, store.size), time.monotonic()
    while end and len(rows) < queries.PAGE and time.monotonic() - began < _PATIENCE_S:
        start, most = max(end - _SLICE, 0), queries.PAGE - len(rows)
        rows += await store.read(partial(_slice, wanted=wanted, start=start, end=end, most=most))
        end = rows[-1]["index"] if len(rows) == queries.PAGE else start
        await asyncio.sleep(0)
    return Found(rows, end)


def _slice(tx: Transaction, wanted: Search, start: int, end: int, most: int) -> list[View]:
    # The database narrows by the stored text. It folds the case of ASCII alone, and also matches digests.
    patterns = [queries.containing(word.lower()) for word in wanted.words if word.isascii()]
    column = "entry" if wanted.every_entry else "body"
    where = "position >= ? AND position < ?" + f" AND lower({column}) LIKE ? ESCAPE '!'" * len(patterns)
    parameters: list[Any] = [start, end, *patterns]
    if wanted.state and not wanted.every_entry:
        where, parameters = f"{where} AND state = ?", [*parameters, wanted.state]
    where += f" ORDER BY position DESC LIMIT {_SLICE if wanted.words else most}"
    if wanted.every_entry:
        found = tx.query(f"SELECT position, entry FROM entries WHERE tenant = ? AND {where}", *parameters)
        rows = (queries.event(index, e.decode(text)) for index, text in found)
    else:
        rows = (queries.summary(tx, subject) for subject in tx.select(where, *parameters))
    fitting = [row for row in rows if _fits(row, wanted.words)][:most]
    return fitting if wanted.every_entry else [queries.with_glance(tx, tx.subject(r["id"])) for r in fitting]


def _fits(row: View, words: list[str]) -> bool:
    text = " ".join(_names(row)).casefold()
    return all(word.casefold() in text for word in words)


def _names(row: View) -> Iterator[str]:
    for key, value in row.items():
        if isinstance(value, dict):
            yield from _names(value)
        elif key in _NAMING and isinstance(value, str):
            yield value
