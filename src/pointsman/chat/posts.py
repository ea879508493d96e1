"""What the room is told. Messages are plain text, and only `m.mentions` can wake anyone."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from pointsman.rules.text import shorten, visible, visible_json
from pointsman.service.chat import About, Announcement
from pointsman.service.notifications import HEADLINES
from pointsman.service.view_types import Notification, ReviewView, SubjectView

ABOUT = "pointsman.about"
_DETAIL_CHARACTERS = 8000  # an event holds 64 KiB
_DETAILS = ("args", "context", "watch", "before", "plan", "files", "change")


def content_of(lines: Iterable[str], about: About, mentions: Iterable[str] = ()) -> dict[str, Any]:
    woken = sorted(set(mentions))[:50]
    body = "\n".join(filter(None, [*lines, " ".join(woken)]))
    mentioned = {"m.mentions": {"user_ids": woken}, ABOUT: msgspec.to_builtins(about)}
    return {"msgtype": "m.text", "body": body} | mentioned


def _line(text: str) -> str:
    return shorten(visible(text), 1000)


def post_for(event: Notification, news: Announcement, agents: Mapping[str, str]) -> dict[str, Any]:
    """The message's content. `agents` has the Matrix ID of each agent that is in the room."""
    kind, about = event["event"], news.about
    state = f" ({event['id']}, {event['state']})" if event["id"] else ""
    lines = [_line(f"{HEADLINES[kind]}: {event['summary']}{state}")]
    lines += [_line(f"Reason: {event['reason']}")] * bool(event["reason"])
    if news.held and (review := news.held["review"]):
        asking, whole = _review_lines(news.held, review)
        lines += asking
        about = msgspec.structs.replace(about, review=review["id"], digest=review["digest"], whole=whole)
    lines.append(_line(" ".join([*event.get("cites", ()), *event.get("hashes", ())])))
    if about.blocked_at is not None:
        lines.append("React 🙋 or reply `take over` to let it go on.")
    if kind == "unknown" and event["id"]:
        lines.append(f"Find out what happened, then: pointsman resolve {event['id']}")
    mentions = [*news.people, *(agents[name] for name in news.agents if name in agents)]
    return content_of([*lines, event["url"] or ""], about, mentions)


def _review_lines(view: SubjectView, review: ReviewView) -> tuple[list[str], bool]:
    """Also whether they show all that the review covers."""
    details = "\n".join(f"{name}: {visible_json(value)}" for name in _DETAILS if (value := view.get(name)))
    whole = len(details) <= _DETAIL_CHARACTERS
    if whole and review["grade"] != "steep":
        how = "React ✅ or reply `approve` to approve it."
    else:
        why = "It takes signed votes" if whole else "It is too long to show here"
        how = f"{why}, so approve it in the console, or with: pointsman approve {view['id']}"
    return [
        details if whole else "",
        f"Grade {review['grade']}. Waits for {', '.join(review['waiting_for'])} until {review['deadline']}.",
        how,
        "❌ or `reject` rejects it. 🛑 or `halt` stops the work.",
    ], whole
