"""A change as lines."""

from collections.abc import Iterator

from pointsman.cli.output import View, field
from pointsman.cli.render.actions import action_lines
from pointsman.cli.render.parts import (
    difference,
    pretty,
    review_lines,
)


def change_lines(change: View) -> Iterator[str]:
    if change["kind"] == "activate":
        yield from field("Changes", difference(change.get("before", {}), change["policy"]))
    for each in change.get("definitions", ()):
        name = each["tool"] + (" (new)" if each["before"] is None else "")
        yield from field("Tool", [name, *difference(each["before"] or {}, each["after"])])
    yield from field("Trusted", change.get("trusted"))
    yield from field("Keys", change.get("keys"))
    if change.get("result"):
        yield from field("Result", pretty(change["result"]))
    if about := change.get("about"):
        yield from action_lines(about)
    if change["kind"] == "take_over":
        yield from field("Agent", change.get("agent"))


def proposal_lines(view: View) -> Iterator[str]:
    yield f"{view['id']}  {view['state']}  {view['title']}"
    yield from field("By", view["by"])
    yield from field("Why", view["reason"])
    yield from change_lines(view["change"])
    yield from field("Warnings", view.get("warnings"))
    yield from review_lines(view)
