"""Views as lines for a terminal."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, Final

from pointsman.cli.output import compact, field
from pointsman.cli.session import Session
from pointsman.rules.errors import BadInput
from pointsman.rules.governance import scope_words
from pointsman.rules.text import difference, shorten, span
from pointsman.service.view_types import (
    ActionView,
    CallValues,
    ChangeView,
    HaltView,
    Json,
    PendingView,
    ProposalView,
    ReviewView,
    StepView,
    SubjectView,
    TaskView,
)

CONTRADICTED = "Late evidence contradicts what had been decided."
_MARKS: Final = ("recovered", "undone", "contradicted", "erased")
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


def pretty(value: Any) -> list[str]:
    """Whole, however long: a reviewer signs for all of it."""
    short = compact(value)
    return [short] if len(short) <= 80 else json.dumps(value, ensure_ascii=False, indent=2).split("\n")


def review_lines(view: SubjectView) -> Iterator[str]:
    if review := view["review"]:
        waits = f"; waits for {awaited(review)}; {time_left(review)} left"
        votes = [
            f"{vote['person']} ({vote['role']}): {vote['verdict'].replace('_', ' ')}"
            + ("" if vote["signed"] else ", attested only")
            + ("" if vote["counts"] else ", no longer counts")
            + (f". {vote['reason']}" if vote["reason"] else "")
            for vote in review["votes"]
        ]
        heading = review["grade"] + (waits if view["state"] == "held" else "")
        yield from field("Review", [heading, *votes, *shortage(view)])
    if view["kind"] != "change" and (halt := view["halted"]):
        yield from field("Halted", halt_words(halt))


def awaited(review: ReviewView) -> str:
    return ", ".join("any one person" if role == "*" else role for role in review["waiting_for"])


def time_left(review: ReviewView) -> str:
    return span(review["seconds_left"] * 1000)


def shortage(view: SubjectView) -> list[str]:
    if view["state"] != "held" or not view["review"] or view["review"]["can_pass"]:
        return []
    return ["Too few people are enrolled to approve it. Add them: pointsman people add NAME --role ROLE"]


def halt_words(halt: HaltView) -> str:
    return f"{scope_words(halt['scope'])}, by {halt['by']}: {halt['reason']}".removesuffix(": ")


def action_lines(view: ActionView) -> Iterator[str]:
    marks: list[str] = [name for name in _MARKS if view[name]]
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
    yield from field("Context", pretty(view["context"]) if "context" in view else None)
    yield from field("Watched", pretty(view["watch"]) if "watch" in view else None)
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
        now = {name: value for name, value in view.items() if name in CallValues.__annotations__}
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


def once_ready(view: ActionView) -> str:
    if view["elsewhere"]:
        return "runs elsewhere, so its agent must now ask again."
    limit = f", if that is within {time_left(view['review'])}" if view["review"] else ""
    where = f" in {view['place']['folder']}" if view["place"] else ""
    return f"runs, once, as soon as a proxy or server with {view['tool']} is up{where}{limit}."


def _attempts(view: ActionView) -> Iterator[str]:
    yield from field("Attempts", [f"{a['started']}  {_OUTCOMES[a['outcome']]}" for a in view["attempts"]])
    if view["state"] in ("in_doubt", "unknown_manual"):
        yield from field("Key", view["key"])
    yield from field("Lookup", f"{look['began']}  {look['finding']}" if (look := view["look"]) else None)
    if view["error"]:
        yield from field("Error", shorten(view["error"], 2000))
    elif view["result"] is not None:
        yield from field("Result", [shorten(line, 2000) for line in pretty(view["result"])[:40]])
    if view["contradicted"]:
        yield from field("Warning", f"{CONTRADICTED} Check for a double effect.")


def change_lines(change: ChangeView) -> Iterator[str]:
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


def proposal_lines(view: ProposalView) -> Iterator[str]:
    yield f"{view['id']}  {view['state']}  {view['title']}"
    yield from field("By", view["by"])
    yield from field("Why", view["reason"])
    yield from change_lines(view["change"])
    yield from field("Warnings", view.get("warnings"))
    yield from review_lines(view)


def task_lines(view: TaskView, why: Sequence[str] = ()) -> Iterator[str]:
    """`why` stands in for its recorded reason."""
    yield f"{view['id']}  {view['state']}  {view['title']}"
    yield from field("Track", view["track"])
    yield from field("Grade", f"{view['grade']}; revision {view['revision']}; attempt {view['attempt']}")
    yield from field("Owner", view["owner"])
    yield from field("Agent", view["agent"])
    stops = [
        s["name"] + (" (here)" if s["name"] == view["stage"] else " (passed)" * s["passed"])
        for s in view["stops"]
    ]
    yield from field("Stops", ", ".join(stops))
    yield from field("Files", [f"{digest}  {name}" for name, digest in view["files"].items()])
    yield from _case(view)
    if view["plan"]:
        yield from _plan(view, view["plan"]["plan"])
    yield from field("Why", why or view["reason"])
    yield from field("Markers", [f"{marker['marker']}  {marker['label']}" for marker in view["markers"]])
    yield from review_lines(view)


def _case(view: TaskView) -> Iterator[str]:
    evidence = (
        f"{e['marker']}  {e['name']}, {e['size']} bytes, {e['sha256']:.16}, by {e['by']}"
        for e in view["evidence"]
    )
    yield from field("Evidence", evidence)
    hypotheses = (
        f"{h['marker']}  {h['text']} (cites {', '.join(h['cites'])}), by {h['by']}"
        for h in view["hypotheses"]
    )
    yield from field("Hypothesis", hypotheses)
    risks = (
        f"{r['marker']}  {r['title']}: score {r['score']}, "
        f"{r['responsible']} answers for it. {r['mitigation']}"
        for r in view["risks"]
    )
    yield from field("Risks", risks)
    rights = (
        f"{r['marker']}  {r['asset']}: {r['licence']}, from {r['origin']}, owned by {r['owner']}"
        for r in view["rights"]
    )
    yield from field("Rights", rights)
    yield from field("Lessons", (f"{each['marker']}  {each['text']}" for each in view["lessons"]))
    if (state := view["shared_state"])["version"]:
        value = shorten(compact(state["value"]), 400)
        yield from field("State", f"{state['marker']}  version {state['version']}: {value}")


def _plan(view: TaskView, plan: Json) -> Iterator[str]:
    yield from field("Driven by", plan.get("drive", "gateway"))
    for number, step in enumerate(view["steps"], 1):
        yield from field(f"Step {number}", _step(step))
    for section, label in (("expect", "Expect"), ("expect_undone", "If undone")):
        yield from field(label, [_expectation(each) for each in plan.get(section, ())])
    if not plan.get("expect") and not any(step["after"] for step in view["steps"]):
        yield from field("Expect", "nothing: the outcome will not be checked")
    told = ("title", "drive", "steps", "expect", "expect_undone")
    yield from field("Terms", [f"{name}: {compact(plan[name])}" for name in plan if name not in told])
    readings = [compact(each["seen"]) if each["seen"] else each["error"] for each in view["readings"]]
    checks = zip(view["checks"], readings, strict=False)
    yield from field("Audit", [f"{'holds' if held else 'FAILS'}  {seen}" for held, seen in checks])
    if view["before"] and view["state"] == "held":
        yield from field("Changed", difference(view["before"], plan))


def _step(step: StepView) -> Iterator[str]:
    state = f"  [{step['state']}, {step['action']}]" if step["action"] else ""
    yield f"{step['id']}: {step['tool']} {compact(step['args'])}{state}"
    yield from (f"  {binding}" for binding in _bindings(step["bind"]))
    for when, expected in (("before", step["before"]), ("after", step["after"])):
        if expected:
            yield f"  {when}: {_expectation(expected)}"
    if "watch" in step:
        yield f"  watched: {compact(step['watch'])}"
    if step["reads"]:
        return
    if undo := step["undo"]:
        bound = ", ".join(_bindings(undo.get("args", {})))
        yield f"  undo: {undo['tool']}" + (f" with {bound}" if bound else "")
    else:
        yield "  CANNOT BE UNDONE"


def _bindings(sources: Json) -> list[str]:
    """Expressions, which in quotes would read as text."""
    return [f"{name} = {each if isinstance(each, str) else compact(each)}" for name, each in sources.items()]


def _expectation(each: Json) -> str:
    timing = "".join(f", {name} {each[name]}" for name in ("within", "for", "every") if name in each)
    bound = "".join(f" {binding}" for binding in _bindings(each.get("bind", {})))
    return f"{each['tool']} {compact(each.get('args', {}))}{bound}: {each['that']}{timing}"


def render(view: SubjectView) -> Iterator[str]:
    if view["kind"] == "action":
        return action_lines(view)
    return task_lines(view) if view["kind"] == "task" else proposal_lines(view)


def as_task(view: SubjectView) -> TaskView:
    """Raises BadInput for anything else."""
    if view["kind"] != "task":
        raise BadInput(f"{view['id']} is not a task. `pointsman task list` lists them.")
    return view


def with_next(session: Session, view: SubjectView) -> list[str]:
    return [*render(view), *field("Next", session.next_commands(view))]


def state_words(view: SubjectView) -> str:
    verb = "has" if view["state"] in ("succeeded", "failed", "expired") else "is"
    return f"{view['id']} {verb} {view['state'].replace('_', ' ')}."


def after_vote(session: Session, view: SubjectView) -> list[str]:
    state, commands = view["state"], session.next_commands(view)
    if state == "held" and view["review"]:
        return [f"Your vote is counted. {view['id']} waits for {awaited(view['review'])}."]
    if view["kind"] == "action" and state == "ready":
        return [f"Approved. {view['id']} {once_ready(view)}"]
    if view["kind"] == "task" and state == "running":
        return [f"Approved. Any gateway with its tools runs it, as does: {commands[-1]}"]
    error = view["error"] if view["kind"] == "action" else None
    detail = error or ("" if state in ("succeeded", "enacted") else view["reason"])
    return [
        f"{state_words(view)} {shorten(detail, 500)}".strip(),
        *(f"Next: {each}" for each in commands[:1]),
    ]


def pending_lines(session: Session, views: list[PendingView]) -> Iterator[str]:
    if not views:
        yield "Nothing needs a person."
    for number, view in enumerate(views):
        if number:
            yield ""
        yield f"{view['id']}  {view['state']}  {_headline(view)}"
        if view["kind"] != "halt" and view["kind"] != "tool":
            yield from (f"  {line}" for line in _why_pending(view))
        commands = session.next_commands(view)
        yield from (f"  > {command}" for command in commands[: 1 if view["state"] == "held" else 3])


def _why_pending(view: SubjectView) -> Iterator[str]:
    if view["state"] == "held" and (review := view["review"]):
        yield f"{review['grade']}: waits for {awaited(review)}, {time_left(review)} left"
        yield from shortage(view)
    if view["kind"] != "change" and view["reason"]:
        yield shorten(view["reason"], 300)
    if view["kind"] == "action" and view["look"]:
        yield f"Last lookup: {view['look']['finding']}"
    if view["kind"] == "action" and view["contradicted"]:
        yield CONTRADICTED


def _headline(view: PendingView) -> str:
    if view["kind"] == "action":
        return f"{view['agent']}: {view['tool']} {shorten(compact(view['args']), 160)}"
    if view["kind"] == "halt":
        return halt_words(view)
    if view["kind"] == "tool":
        return "its definition is new or has changed, so calls are refused"
    return view["title"]
