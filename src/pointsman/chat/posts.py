"""What the room is told. No text is read as markup, and only `m.mentions` can wake anyone."""

import html
import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any

import msgspec

from pointsman.rules.text import shorten, visible, visible_json
from pointsman.service.chat import About, Announcement
from pointsman.service.effect_text import BAR, EffectLine, change_lines, quoted_lines, value_lines
from pointsman.service.notifications import HEADLINES, standing
from pointsman.service.view_types import EffectView, Notification, ReviewView, SubjectView

ABOUT = "pointsman.about"
_DETAIL_CHARACTERS = 8000  # an event holds 64 KiB
_EVENT_BYTES = 56_000
_DESCRIPTION_CHARACTERS = 400
_DIFF_BLOCK = '<pre><code class="language-diff">{}</code></pre>'
_PARAGRAPH = "<p>{}</p>"
_IN_DIFF = (f"+{BAR}", f"-{BAR}", "@@ ", "\\ ")
_DETAILS = ("context", "watch", "facts", "before", "plan", "files", "change")


def content_of(lines: Iterable[str], about: About, mentions: Iterable[str] = ()) -> dict[str, Any]:
    woken = sorted(set(mentions))[:50]
    body = "\n".join(filter(None, [*lines, " ".join(woken)]))
    mentioned = {"m.mentions": {"user_ids": woken}, ABOUT: msgspec.to_builtins(about)}
    return {"msgtype": "m.text", "body": body} | mentioned


def _line(text: str) -> str:
    return shorten(visible(text), 1000)


def headline(event: Notification, news: Announcement) -> str:
    state = f" ({event['id']}, {event['state']})" if event["id"] else ""
    held, what = news.held, event["summary"]
    if held and held["kind"] == "action" and held["preview"]["has_summary"]:
        what = f"{held['agent']}: {held['preview']['summary']}"
    return _line(f"{HEADLINES['held' if held else event['event']]}: {what}{state}")


def post_for(event: Notification, news: Announcement, agents: Mapping[str, str]) -> dict[str, Any]:
    """The message's content. `agents` has the Matrix ID of each agent that is in the room."""
    kind, about, held = event["event"], news.about, news.held
    lines = [headline(event, news)]
    reason = [_line(f"Reason: {event['reason']}")] * bool(event["reason"])
    if held and (review := held["review"]):
        (details, *asking), whole = _review_lines(held, review)
        lines += [details, *reason, *asking]
        about = msgspec.structs.replace(about, review=review["id"], digest=review["digest"], whole=whole)
    else:
        lines += [*reason, _line(standing(event))]
    lines.append(_line(" ".join([*event.get("cites", ()), *event.get("hashes", ())])))
    if about.blocked_at is not None:
        lines.append("React 🙋 or reply `take over` to let it go on.")
    if kind == "unknown" and event["id"]:
        lines.append(f"Find out what happened, then: pointsman resolve {event['id']}")
    mentions = [*news.people, *(agents[name] for name in news.agents if name in agents)]
    return _coloured(content_of([*lines, event["url"] or ""], about, mentions))


def _review_lines(view: SubjectView, review: ReviewView) -> tuple[list[str], bool]:
    """Also whether they show all that the review covers."""
    details = "\n".join(detail_lines(view))
    whole = len(details) <= _DETAIL_CHARACTERS
    if whole and review["grade"] != "steep":
        how = "React ✅ or reply `approve` to approve it."
    else:
        why = "It takes signed votes" if whole else "It is too long to show here"
        how = f"{why}, so approve it in the console, or with: pointsman approve {view['id']}"
    return [
        details if whole else _line(view["preview"]["undo"]["words"]) if view["kind"] == "action" else "",
        f"Grade {review['grade']}. Waits for {', '.join(review['waiting_for'])} until {review['deadline']}.",
        how,
        "❌ or `reject` rejects it. 🛑 or `halt` stops the work.",
    ], whole


def detail_lines(view: SubjectView) -> Iterator[str]:
    if view["kind"] == "action":
        effect = view["preview"]
        yield from _effect_lines(effect)
        yield f"Arguments of {visible(view['tool'])}:"
        yield from _written(value_lines(view["args"], effect["covers"]), "  ")
        yield from [f"To see them exactly: pointsman show {view['id']} --full"] * bool(effect["covers"])
        if words := effect["description"]:
            cut = " (cut short; `pointsman show --full` has it all)" * (len(words) > _DESCRIPTION_CHARACTERS)
            yield f"The tool, in its server's own words{cut}:"
            yield from _written(quoted_lines(shorten(words, _DESCRIPTION_CHARACTERS)), "  ")
    for number, step in enumerate(view["steps"] if view["kind"] == "task" else (), 1):
        yield f"Step {number}: {visible(step['preview']['summary'])}"
        yield from _effect_lines(step["preview"])
    if view["kind"] == "change" and (taken := view["change"].get("takes_back")):
        yield from ("It takes back, newest first:", *(f"  {visible(line)}" for line in taken))
        return
    yield from (f"{name}: {visible_json(value)}" for name in _DETAILS if (value := view.get(name)))


def _effect_lines(effect: EffectView) -> Iterator[str]:
    """The room is not told the lines of a file that stay as they are."""
    yield from _written(change_lines(effect, unchanged=False))
    yield visible(effect["undo"]["words"])


def _written(lines: Iterable[EffectLine], indent: str = "") -> Iterator[str]:
    return (indent + line.margin + line.text for line in lines)


def _coloured(content: dict[str, Any]) -> dict[str, Any]:
    """The same text, with each diff in a block that clients colour. All of it is escaped."""
    parts = []
    for block, lines in groupby(content["body"].split("\n"), key=_block_for):
        text = html.escape("\n".join(lines), quote=False)
        parts.append(block.format(text.replace("\n", "<br>") if block == _PARAGRAPH else text))
    has_diff = any(_block_for(line) == _DIFF_BLOCK for line in content["body"].split("\n"))
    formatted = content | {"format": "org.matrix.custom.html", "formatted_body": "".join(parts)}
    return formatted if has_diff and len(json.dumps(formatted)) < _EVENT_BYTES else content


def _block_for(line: str) -> str:
    return _DIFF_BLOCK if line.startswith(_IN_DIFF) else "<pre>{}</pre>" if line[:1] == " " else _PARAGRAPH
