"""An action as lines."""

from collections.abc import Iterator

from pointsman.cli.output import View, field
from pointsman.cli.render.parts import pretty, review_lines, time_left
from pointsman.core.differences import difference
from pointsman.core.text import shorten

CONTRADICTED = "Late evidence contradicts what had been decided."
_OUTCOMES = {
    "open": "no word yet",
    "ok": "succeeded",
    "accepted": "accepted, not finished",
    "errored": "an error that does not rule out an effect",
    "failed": "an error that does not rule out an effect",
    "lost": "no reply",
    "refused": "an error; no effect",
    "unsent": "never sent",
    "absent": "proved to have had no effect",
}


def action_lines(view: View) -> Iterator[str]:
    marks = [name for name in ("recovered", "undone", "contradicted", "erased") if view[name]]
    if view["state"] == "failed" and view["effect"] == "not_ruled_out":
        marks.append("effect not ruled out")
    yield f"{view['id']}  {view['state']}" + (f" ({', '.join(marks)})" if marks else "")
    yield from field("Tool", f"{view['tool']} ({view['upstream']})")
    yield from field("Agent", view["agent"] + (f", for {view['person']}" if view["person"] else ""))
    for name in ("resource", "task", "step", "repeats", "undoes"):
        yield from field(name.capitalize(), view[name])
    if place := view["place"]:
        others = [root for root in place["roots"] if root != place["folder"]]
        yield from field("Folder", [place["folder"], *(f"root: {root}" for root in others)])
    yield from field("Arguments", "not kept" if view["args"] is None else pretty(view["args"]))
    for name, label in (("context", "Context"), ("watch", "Watched")):
        yield from field(label, pretty(view[name]) if name in view else None)
    if view["masked"] and view["state"] == "held":
        yield from field(
            "Masked", f"{', '.join(view['masked'])}; `pointsman show {view['id']} --reveal` shows them"
        )
    yield from field("Changed", view["difference"])
    if view["forced"]:
        yield from field("Forced", "It overwrites whatever has changed since.")
    for twin in view["twins"]:
        heading = f"{twin['id']}  {twin['state']}  {twin['tool']}, by {twin['agent']}, {twin['requested']}"
        yield from field("Twin", [heading, *(pretty(twin["args"]) if twin["args"] is not None else ())])
    if before := view["before"]:
        now = {name: view[name] for name in ("args", "context", "watch") if name in view}
        yield from field("Changed", difference(before, now))
    yield from field("Edited by", view["edited_by"])
    yield from field("Why", view["reason"])
    if view["observed"]:
        yield from field("Observed", f"an enforcing policy would have ruled {view['observed']}")
    if view["state"] == "held":
        undo = f"with {view['undo']}" if view["undo"] else "none: it cannot be undone from here"
        yield from field("Undo", undo)
    yield from review_lines(view)
    if view["state"] == "ready":
        yield from field("Waiting", f"It {once_ready(view)}")
    yield from _attempts(view)


def once_ready(view: View) -> str:
    if view["elsewhere"]:
        return "runs elsewhere, so its agent must now ask again."
    limit = f", if that is within {time_left(view['review'])}" if view["review"] else ""
    where = f" in {view['place']['folder']}" if view["place"] else ""
    return f"runs, once, as soon as a proxy or server with {view['tool']} is up{where}{limit}."


def _attempts(view: View) -> Iterator[str]:
    yield from field("Attempts", [f"{a['started']}  {_OUTCOMES[a['outcome']]}" for a in view["attempts"]])
    if view["state"] in ("in_doubt", "unknown_manual"):
        yield from field("Key", view["key"])
    yield from field("Lookup", view["look"] and f"{view['look']['began']}  {view['look']['finding']}")
    if view["error"]:
        yield from field("Error", shorten(view["error"], 2000))
    elif view["result"] is not None:
        yield from field("Result", [shorten(line, 2000) for line in pretty(view["result"])[:40]])
    if view["contradicted"]:
        yield from field("Warning", f"{CONTRADICTED} Check for a double effect.")
