"""What the pages read. No query's cost grows with the number of finished actions."""

import asyncio
import json
import time
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from pointsman.ledger import entries as e
from pointsman.ledger.fold import Subject, fold, position_of
from pointsman.rules.actions import ActionRecord
from pointsman.rules.governance import Governance
from pointsman.rules.reviews import Person, Verdict, Vote, objection
from pointsman.rules.tasks import TaskRecord, track_of
from pointsman.rules.text import shorten
from pointsman.service.view_types import Json as View
from pointsman.store.store import Store
from pointsman.store.transaction import Transaction, decode_values

PAGE = 40
_RECENT_ENTRIES = 10_000
_LONGEST_HISTORY = 500
_GLANCED_BYTES = 20_000
_SLICE = 2000
_PATIENCE_S = 1.0
_NAMING = {  # the fields that are searched
    *("id", "subject", "type", "kind", "state", "verdict", "scope"),
    *("agent", "tool", "name", "resource", "person", "by", "title", "reason", "label"),
}


class Seat(NamedTuple):
    passes_as: list[str]
    vetoes_as: list[str]
    barred: bool = False  # the agent acts for this person


def seat_of(person: Person, subject: Subject, governance: Governance) -> Seat:
    if subject.review is None or subject.state != "held":
        return Seat([], [])
    review = replace(subject.review, grade="gentle")  # whether the person can sign is another question

    def roles(verdict: Verdict) -> list[str]:
        votes = (Vote(review.id, review.digest, person.name, role, verdict) for role in person.roles)
        return [
            each.role for each in votes if not objection(each, review, governance.people, governance.origin)
        ]

    return Seat(roles("pass"), roles("turn_back"), review.bars(person.name))


def plain(value: Any) -> View:
    told: View = msgspec.to_builtins(value)
    return told


def containing(text: str) -> str:
    """A pattern for `LIKE ? ESCAPE '!'` that finds the text inside stored JSON."""
    stored = json.dumps(text, ensure_ascii=False)[1:-1]
    return "%" + stored.replace("!", "!!").replace("%", "!%").replace("_", "!_") + "%"


def summary(tx: Transaction, subject: Subject) -> View:
    """A line in a list. Nobody signs for it, so its values are neither whole nor checked."""
    row: View = {"id": subject.id, "state": subject.state, "time": subject.requested}
    row |= {"reason": shorten(subject.reason, 200), "index": position_of(subject.id)}
    if (review := subject.review) and subject.state == "held":
        row["review"] = {"grade": review.grade, "deadline": review.deadline}
    if isinstance(subject, ActionRecord):
        call = subject.call
        row |= {"kind": "action", "agent": call.agent, "tool": call.tool.name, "resource": call.resource}
        return row | {"person": call.person, "contradicted": subject.contradicted, "undone": subject.undone}
    if isinstance(subject, TaskRecord):
        row |= {"kind": "task", "title": subject.title, "agent": subject.agent, "grade": subject.grade}
        return row | {"track": track_of(subject, tx.governance)}
    return row | {"kind": "change", "change": plain(subject.change), "by": subject.by}


def with_glance(tx: Transaction, subject: Subject) -> View:
    """A summary, with the first few arguments."""
    row = summary(tx, subject)
    if isinstance(subject, ActionRecord):
        for (sealed,) in tx.query(
            "SELECT sealed FROM entries WHERE tenant = ? AND position = ? AND length(sealed) < ?",
            *(subject.values_at, _GLANCED_BYTES),
        ):
            args = decode_values(sealed)["args"].shown()
            others = [(name, value) for name, value in args.items() if value != row["resource"]]
            row["glance"] = [
                (shorten(name, 24), shorten(json.dumps(value, ensure_ascii=False), 44))
                for name, value in others[:3]
            ]
    return row


def waiting_count(tx: Transaction) -> int:
    return int(tx.query("SELECT count(*) FROM subjects WHERE tenant = ? AND waiting = 1")[0][0])


def inbox(tx: Transaction, page: int, person: Person) -> list[View]:
    """What is unknown or blocked comes first, then reviews, the oldest first."""
    order = "ORDER BY CASE state WHEN 'held' THEN 1 ELSE 0 END, position LIMIT ? OFFSET ?"
    return [
        with_glance(tx, each) | {"mine": bool(seat_of(person, each, tx.governance).passes_as)}
        for each in tx.select(f"waiting = 1 {order}", PAGE, page * PAGE)
    ]


def _recent_actions(tx: Transaction, most: int, condition: str, *parameters: Any) -> list[Subject]:
    return tx.select(
        f"position >= ? AND kind = 'a' AND {condition} ORDER BY position DESC LIMIT ?",
        *(tx.size - _RECENT_ENTRIES, *parameters, most),
    )


def lately(tx: Transaction) -> list[View]:
    return [with_glance(tx, each) for each in _recent_actions(tx, 6, "waiting = 0")]


def haltable(tx: Transaction) -> list[str]:
    """The scopes that a person is likely to want."""
    governance, recent = tx.governance, _recent_actions(tx, 100, "state <> 'denied'")
    calls = [each.call for each in recent if isinstance(each, ActionRecord)]
    agents = {*governance.agents, *(call.agent for call in calls)}
    tools = {call.tool.name for call in calls}
    return [*(f"agent:{name}" for name in sorted(agents)), *(f"tool:{name}" for name in sorted(tools))]


def similar(tx: Transaction, action_id: str) -> list[View]:
    """Recent calls of the same tool, those on the same object first."""
    call, like = tx.action(action_id).call, "body LIKE ? ESCAPE '!'"
    tool, resource = containing(call.tool.name), containing(call.resource)
    found = _recent_actions(tx, 200, f"{like} AND {like}", tool, resource)
    found += _recent_actions(tx, 20, like, tool)
    others = {
        each.id: each
        for each in found
        if isinstance(each, ActionRecord) and each.call.tool == call.tool and each.id != action_id
    }
    ranked = sorted(others.values(), key=lambda each: (each.call.resource != call.resource, -each.requested))
    return [with_glance(tx, each) for each in ranked[:5]]


def event(index: int, entry: e.Entry) -> View:
    return plain(entry) | {"index": index}


def history(tx: Transaction, subject_id: str) -> list[View]:
    """The oldest first. Of a task that is shown whole, each event says on which track it left it."""
    entries: list[tuple[int, e.Entry]] = []
    for each in tx.history(subject := tx.subject(subject_id)):
        entries.insert(0, each)
        if len(entries) == _LONGEST_HISTORY:
            break
    events = [event(*each) for each in entries]
    if isinstance(subject, TaskRecord) and entries[0][1].prev is None:
        task: Any = None
        for told, (index, entry) in zip(events, entries, strict=True):
            task = fold(task, entry, index)
            told["track"] = task.track
    return events


def tasks(tx: Transaction, before: int | None) -> list[View]:
    listed = tx.select("kind = 't' AND position < ? ORDER BY position DESC LIMIT ?", before or tx.size, PAGE)
    return [summary(tx, each) for each in listed]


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
    while end and len(rows) < PAGE and time.monotonic() - began < _PATIENCE_S:
        start, most = max(end - _SLICE, 0), PAGE - len(rows)
        rows += await store.read(partial(_slice, wanted=wanted, start=start, end=end, most=most))
        end = rows[-1]["index"] if len(rows) == PAGE else start
        await asyncio.sleep(0)
    return Found(rows, end)


def _slice(tx: Transaction, wanted: Search, start: int, end: int, most: int) -> list[View]:
    # The database narrows by the stored text. It folds the case of ASCII alone, and also matches digests.
    patterns = [containing(word.lower()) for word in wanted.words if word.isascii()]
    column = "entry" if wanted.every_entry else "body"
    where = "position >= ? AND position < ?" + f" AND lower({column}) LIKE ? ESCAPE '!'" * len(patterns)
    parameters: list[Any] = [start, end, *patterns]
    if wanted.state and not wanted.every_entry:
        where, parameters = f"{where} AND state = ?", [*parameters, wanted.state]
    where += f" ORDER BY position DESC LIMIT {_SLICE if wanted.words else most}"
    if wanted.every_entry:
        found = tx.query(f"SELECT position, entry FROM entries WHERE tenant = ? AND {where}", *parameters)
        rows = (event(index, e.decode(text)) for index, text in found)
    else:
        rows = (summary(tx, subject) for subject in tx.select(where, *parameters))
    fitting = [row for row in rows if _fits(row, wanted.words)][:most]
    return fitting if wanted.every_entry else [with_glance(tx, tx.subject(r["id"])) for r in fitting]


def _fits(row: View, words: list[str]) -> bool:
    text = " ".join(_names(row)).casefold()
    return all(word.casefold() in text for word in words)


def _names(row: View) -> Iterator[str]:
    for key, value in row.items():
        if isinstance(value, dict):
            yield from _names(value)
        elif key in _NAMING and isinstance(value, str):
            yield value
