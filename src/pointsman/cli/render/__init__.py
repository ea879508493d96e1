"""Views as lines for a terminal."""

from collections.abc import Iterator

from pointsman.cli.output import View, compact, field
from pointsman.cli.render.actions import CONTRADICTED, action_lines, once_ready
from pointsman.cli.render.changes import proposal_lines
from pointsman.cli.render.parts import awaited, halt_words, shortage, time_left
from pointsman.cli.render.tasks import task_lines
from pointsman.cli.session import Session
from pointsman.core.text import shorten


def render(view: View) -> Iterator[str]:
    yield from {"action": action_lines, "task": task_lines, "change": proposal_lines}[view["kind"]](view)


def with_next(session: Session, view: View) -> list[str]:
    return [*render(view), *field("Next", session.next_commands(view))]


def state_words(view: View) -> str:
    verb = "has" if view["state"] in ("succeeded", "failed", "expired") else "is"
    return f"{view['id']} {verb} {view['state'].replace('_', ' ')}."


def after_vote(session: Session, view: View) -> list[str]:
    state, commands = view["state"], session.next_commands(view)
    if state == "held":
        return [f"Your vote is counted. {view['id']} waits for {awaited(view['review'])}."]
    if state == "ready":
        return [f"Approved. {view['id']} {once_ready(view)}"]
    if view["kind"] == "task" and state == "running":
        return [f"Approved. Any gateway with its tools runs it, as does: {commands[-1]}"]
    detail = view.get("error") or ("" if state in ("succeeded", "enacted") else view["reason"])
    return [
        f"{state_words(view)} {shorten(detail, 500)}".strip(),
        *(f"Next: {each}" for each in commands[:1]),
    ]


def pending_lines(session: Session, views: list[View]) -> Iterator[str]:
    if not views:
        yield "Nothing needs a person."
    for number, view in enumerate(views):
        if number:
            yield ""
        yield f"{view['id']}  {view['state']}  {_headline(view)}"
        if review := view["state"] == "held" and view.get("review"):
            yield f"  {review['grade']}: waits for {awaited(review)}, {time_left(review)} left"
            yield from (f"  {line}" for line in shortage(view))
        if view["kind"] in ("action", "task") and view["reason"]:
            yield f"  {shorten(view['reason'], 300)}"
        if look := view.get("look"):
            yield f"  Last lookup: {look['finding']}"
        if view.get("contradicted"):
            yield f"  {CONTRADICTED}"
        commands = session.next_commands(view)
        yield from (f"  > {command}" for command in commands[: 1 if view["state"] == "held" else 3])


def _headline(view: View) -> str:
    if view["kind"] == "action":
        return f"{view['agent']}: {view['tool']} {shorten(compact(view['args']), 160)}"
    if view["kind"] == "halt":
        return halt_words(view)
    return str(view.get("title", "its definition is new or has changed, so calls are refused"))
