"""What the room is told. Messages are plain text, and only `m.mentions` can wake anyone."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import msgspec

from pointsman.ledger.fold import Subject
from pointsman.rules.actions import ActionRecord
from pointsman.rules.governance import EVERYTHING
from pointsman.rules.policy import ANYONE
from pointsman.rules.reviews import VIEWER, Person
from pointsman.rules.tasks import TaskRecord
from pointsman.rules.text import shorten, visible, visible_json
from pointsman.service import views
from pointsman.service.notifications import HEADLINES
from pointsman.service.view_types import Json as View
from pointsman.store.transaction import Transaction

ABOUT = "pointsman.about"
KEY = "matrix "
_DETAIL_CHARACTERS = 8000  # an event holds 64 KiB
_DETAILS = ("args", "context", "watch", "before", "plan", "files", "change")


class About(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Rides in each message, so that an answer to it means exactly what it showed."""

    ledger: str
    id: str = ""
    scope: str = EVERYTHING  # what a halt in answer stops
    review: str = ""
    digest: str = ""
    whole: bool = False  # it showed all that the review covers
    blocked_at: int | None = None


class Post(NamedTuple):
    name: str  # the same whenever this is sent
    content: dict[str, Any]


def content_of(lines: Iterable[str], about: About, mentions: Iterable[str] = ()) -> dict[str, Any]:
    woken = sorted(set(mentions))[:50]
    body = "\n".join(filter(None, [*lines, " ".join(woken)]))
    mentioned = {"m.mentions": {"user_ids": woken}, ABOUT: msgspec.to_builtins(about)}
    return {"msgtype": "m.text", "body": body} | mentioned


def _matrix_ids(people: Iterable[Person]) -> list[str]:
    return [key.removeprefix(KEY) for person in people for key in person.keys if key.startswith(KEY)]


def _line(text: str) -> str:
    return shorten(visible(text), 1000)


def post_for(tx: Transaction, event: Mapping[str, Any], agents: Mapping[str, str]) -> Post | None:
    """None for what nobody in the room waits for."""
    kind, subject = event["event"], tx.subject(event["id"]) if event["id"] else None
    about = About(ledger=event["ledger"], id=event["id"] or "", scope=_scope(tx, subject))
    state = f" ({event['id']}, {event['state']})" if subject else ""
    lines = [_line(f"{HEADLINES[kind]}: {event['summary']}{state}")]
    lines += [_line(f"Reason: {event['reason']}")] * bool(event["reason"])
    link = [event["url"] or ""]
    if kind == "held":
        if subject is None or subject.state != "held" or subject.review is None:
            return None
        return _review_post(tx, dict(views.view(tx, subject)), about, lines, link)
    if kind == "finished" and isinstance(subject, ActionRecord) and (not subject.review or subject.call.step):
        return None
    if kind in ("handoff", "finished"):
        names = (
            event["agents"] if kind == "handoff" else [event.get("agent") or getattr(subject, "agent", "")]
        )
        mentions = [agents[name] for name in names if name in agents]
        lines.append(_line(" ".join([*event.get("cites", ()), *event.get("hashes", ())])))
    else:
        mentions = _matrix_ids(each for each in tx.governance.people.values() if "owner" in each.roles)
    if kind == "blocked" and isinstance(subject, TaskRecord):
        about = msgspec.structs.replace(about, blocked_at=event["index"])
        lines.append("React 🙋 or reply `take over` to let it go on.")
    if kind == "unknown":
        lines.append(f"Find out what happened, then: pointsman resolve {event['id']}")
    return Post(tx.keyed("post", event["index"]), content_of(lines + link, about, mentions))


def _scope(tx: Transaction, subject: Subject | None) -> str:
    if isinstance(subject, ActionRecord):
        call = subject.call
        return f"task:{call.task}" if tx.task_named(call.task) else f"agent:{call.agent}"
    return f"task:{subject.id}" if isinstance(subject, TaskRecord) else EVERYTHING


def _review_post(tx: Transaction, view: View, about: About, lines: list[str], link: list[str]) -> Post:
    review = view["review"]
    details = "\n".join(f"{name}: {visible_json(view[name])}" for name in _DETAILS if view.get(name))
    whole, waiting = len(details) <= _DETAIL_CHARACTERS, set(review["waiting_for"])
    if whole and review["grade"] != "steep":
        how = "React ✅ or reply `approve` to pass it."
    else:
        why = "It takes signed votes" if whole else "It is too long to show here"
        how = f"{why}, so pass it in the console, or with: pointsman approve {view['id']}"
    lines += [
        details if whole else "",
        f"Grade {review['grade']}. Waits for {', '.join(review['waiting_for'])} until {review['deadline']}.",
        how,
        "❌ or `reject` turns it back. 🛑 or `halt` stops the work.",
    ]
    voters = [
        person
        for person in tx.governance.people.values()
        if {*person.roles, f"@{person.name}"} & waiting
        or (ANYONE in waiting and set(person.roles) - {VIEWER})
    ]
    about = msgspec.structs.replace(about, review=review["id"], digest=review["digest"], whole=whole)
    return Post(tx.keyed("review", review["id"]), content_of(lines + link, about, _matrix_ids(voters)))
