"""What the pages read. No query's cost grows with the number of finished actions."""

import json
from typing import Any

import msgspec

from pointsman.core.actions import ActionRecord
from pointsman.core.reviews import Person
from pointsman.core.tasks import TaskRecord, track_of
from pointsman.core.text import shorten
from pointsman.doors.console.seats import seat_of
from pointsman.engine.views import View
from pointsman.ledger import entries as e
from pointsman.ledger.fold import Subject, fold, position_of
from pointsman.store.transaction import Transaction, decode_values

PAGE = 40
_RECENT_ENTRIES = 10_000
_LONGEST_HISTORY = 500
_GLANCED_BYTES = 20_000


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
