"""A task as lines, with its case and its plan."""

from collections.abc import Iterator

from pointsman.cli.output import View, compact, field
from pointsman.cli.render.parts import difference, review_lines
from pointsman.core.text import shorten


def task_lines(view: View) -> Iterator[str]:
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
    yield from field("Why", view["reason"])
    yield from field("Markers", [f"{marker['marker']}  {marker['label']}" for marker in view["markers"]])
    yield from review_lines(view)


def _case(view: View) -> Iterator[str]:
    for label, section, form in (
        ("Evidence", "evidence", "{name}, {size} bytes, {sha256:.16}, by {by}"),
        ("Hypothesis", "hypotheses", "{text} (cites {cited}), by {by}"),
        ("Risks", "risks", "{title}: score {score}, {responsible} answers for it. {mitigation}"),
        ("Rights", "rights", "{asset}: {licence}, from {origin}, owned by {owner}"),
        ("Lessons", "lessons", "{text}"),
    ):
        rows = (row | {"cited": ", ".join(row.get("cites", ()))} for row in view[section])
        yield from field(label, [f"{row['marker']}  {form.format(**row)}" for row in rows])
    if (state := view["shared_state"])["version"]:
        value = shorten(compact(state["value"]), 400)
        yield from field("State", f"{state['marker']}  version {state['version']}: {value}")


def _plan(view: View, plan: View) -> Iterator[str]:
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


def _step(step: View) -> Iterator[str]:
    state = f"  [{step['state']}, {step['action']}]" if step["action"] else ""
    yield f"{step['id']}: {step['tool']} {compact(step['args'])}{state}"
    yield from (f"  {binding}" for binding in _bindings(step["bind"]))
    yield from (f"  {when}: {_expectation(step[when])}" for when in ("before", "after") if step[when])
    if "watch" in step:
        yield f"  watched: {compact(step['watch'])}"
    if step["reads"]:
        return
    if undo := step["undo"]:
        bound = ", ".join(_bindings(undo.get("args", {})))
        yield f"  undo: {undo['tool']}" + (f" with {bound}" if bound else "")
    else:
        yield "  CANNOT BE UNDONE"


def _bindings(sources: View) -> list[str]:
    """Expressions, which in quotes would read as text."""
    return [f"{name} = {each if isinstance(each, str) else compact(each)}" for name, each in sources.items()]


def _expectation(each: View) -> str:
    timing = "".join(f", {name} {each[name]}" for name in ("within", "for", "every") if name in each)
    bound = "".join(f" {binding}" for binding in _bindings(each.get("bind", {})))
    return f"{each['tool']} {compact(each.get('args', {}))}{bound}: {each['that']}{timing}"
