"""A mistake in a policy or a plan is found at load, and told with its place."""

import pytest

from pointsman.rules.errors import Mistake
from pointsman.rules.plans import Plan, check_plan
from pointsman.rules.spec import PolicySpec
from pointsman.rules.validation import check_policy, convert

CHECK = {"tool": "get", "args": {"id": "args.id"}, "that": "result.ok && args.ok"}
CONTRACT = {
    "resource": "args.id",
    "exclusive": True,
    "once_per": ["args.id", "agent.name"],
    "failed_when": "error == result.why",
    "pending_when": "result.pending",
    "lookup": {"tool": "find", "args": {"key": "action.key"}, "found": "result.ok", "value": "[result]"},
    "watch": {"tool": "get", "args": {"id": "args.id"}, "value": "result.payee"},
    "undo": {"tool": "cancel", "args": {"id": "result.id"}},
    "plan": {"one_variable": "args.id", "before": CHECK, "after": CHECK | {"args": {"id": "result.id"}}},
    "disclose": ["id"],
    "secrets": ["card"],
}
BUDGET = {"name": "b", "per": "agent.name", "sum": "args.n", "limit": 0, "window": "1h"}
POLICY = {
    "tools": {
        "t": CONTRACT,
        "planned": {"plan": {"recheck": True}},
        "read": {"effect": "read", "keep_values": False, "key_arg": None},
    },
    "rules": [
        {"when": "args.n > 1", "then": "deny"},
        *({"halt_after": {n: 1, "window": "1h"}} for n in ("denials", "unknown")),
    ],
    "budgets": [BUDGET, BUDGET | {"name": "c"}],
    "stages": {
        "gentle": [
            "admission",
            {"name": "claims", "check_claims": True, "pass_when": "task.grade in files && agent.name != ''"},
            "approval",
        ]
    },
}
EXPECTATION = {"tool": "get", "bind": {"id": "steps.b.id"}, "that": "result.n == steps.a.n + context.n"}
PLAN = {
    "title": "A plan",
    "steps": [
        {"id": "a", "tool": "t"},
        {"id": "b", "tool": "t", "args": {"n": 1}, "bind": {"id": "[steps.a, size(steps), context.n]"}},
    ],
    "expect": [EXPECTATION],
    "expect_undone": [EXPECTATION],
    "budget": {"sum": "args.n + context.n + size(tool) + size(agent)", "limit": 1},
    "retries": {"step": 10},
}


def changed(document, path, value):
    if not path:
        return value
    copy, key = document.copy(), int(path[0]) if isinstance(document, list) else path[0]
    copy[key] = changed(document[key] if path[1:] else None, path[1:], value)
    return copy


def assert_told(document, shape, check, place, value, words):
    """`words` may begin with the place that is named, if that is not the changed one."""
    told_place, _, words = words.rpartition("|")
    with pytest.raises(Mistake) as mistake:
        check(convert(changed(document, place.split("."), value), shape))
    assert ".".join(map(str, mistake.value.path)) == (told_place or place)
    assert words in mistake.value.problem


def test_documents_that_use_everything_rightly_pass():
    assert check_policy(convert(POLICY, PolicySpec)) is check_plan(convert(PLAN, Plan)) is None


KEYS = ["resource", "once_per.1", "watch.args.id", "watch.value"]
CONDITIONS = ["failed_when", "pending_when", "lookup.found", "plan.before.that", "plan.after.that"]
VALUES = ["lookup.args.key", "lookup.value", "undo.args.id", "plan.one_variable", "plan.after.args.id"]


@pytest.mark.parametrize(
    ("place", "value", "words"),
    [
        # A retry is another action, so a key that read this one's ID would never match.
        *((f"tools.t.{key}", "action.id", "not known here") for key in KEYS),
        *((f"tools.t.{key}", "1", "true or false") for key in CONDITIONS),
        *((f"tools.t.{key}", "steps.a", "not known here") for key in VALUES),
        ("tools.t.plan.before.args.id", "result.id", "not known here"),
        ("tools.t.resource", None, "tools.t.exclusive|needs a `resource`"),
        ("tools.t.lookup", None, "tools.t.pending_when|needs a `lookup`"),
        ("tools.t.effect", "read", "tools.t.plan|needs no plan"),
        ("tools.t.timeout", "0s", "no time at all"),
        ("tools.t.keep_values", False, "needs the values"),
        ("tools.t.disclose", ["card"], "cannot be disclosed"),
        ("review_deadline", "0s", "no time at all"),
        ("rules.0.when", "1", "true or false"),
        ("rules.0", {}, "needs `then`"),
        ("rules.1.halt_after", {"window": "1h"}, "give a number"),
        ("budgets.0.per", "result.id", "not known here"),
        ("budgets.0.sum", "result.n", "not known here"),
        ("budgets.1.name", "b", "used twice"),
        ("stages.gentle", [], "at least one"),
        ("stages.gentle", ["a", "a"], "only once"),
        ("stages.gentle.0", {"name": "first", "check_claims": True}, "admits a task"),
        ("stages.gentle.2", {"name": "approval", "check_claims": True}, "takes the plan"),
        ("stages.gentle.1.pass_when", "1", "true or false"),
        # Shapes.
        ("defualt", "deny", "Did you mean `default`"),
        ("default", "alow", "Did you mean `allow`"),
        ("default", [], "expected one of allow, "),
        ("grades", {"mild": ["owner"]}, "grades.mild|is not known"),
        ("grades", {"gentle": []}, "grades.gentle|at least 1 items"),
        ("grades", {"gentle": ["a b"]}, "grades.gentle.0|is not a name"),
        ("grades", {"gentle": ["a" * 65]}, "grades.gentle.0|at most 64 characters"),
        ("rules", {}, "expected a list"),
        ("tools.read.timeout", "5", "`5` is not a duration"),
        ("tools.read.give_up_after", None, "expected a duration"),
        ("tools.read.key_arg", 5, "expected text (quote it)."),
        ("tools.read.idempotent", "yes", "expected true or false."),
        ("tools.t.undo", {"args": {"id": 1}}, "`tool` is missing"),
        ("budgets.1.limit", "1,000", "expected a number, with no quotes"),
        ("budgets.1.limit", [], "expected a number or text"),
        ("budgets.1.limit", -1, "at least 0."),
    ],
)
def test_a_mistake_in_a_policy(place, value, words):
    assert_told(POLICY, PolicySpec, check_policy, place, value, words)


@pytest.mark.parametrize(
    ("place", "value", "words"),
    [
        ("steps.1.id", "a", "used twice"),
        ("steps.1.bind.id", "steps.b.id", "no earlier step"),
        ("steps.1.bind.id", "args.n", "not known here"),
        ("steps.1.bind.n", "1", "in both"),
        ("expect.0.bind.id", "steps.c.id", "no earlier step"),
        ("expect.0.that", "steps.c.ok", "no earlier step"),
        ("expect_undone.0.that", "1", "true or false"),
        ("budget.sum", "action.id", "not known here"),
        ("retries.step", 11, "at most 10."),
    ],
)
def test_a_mistake_in_a_plan(place, value, words):
    assert_told(PLAN, Plan, check_plan, place, value, words)


def test_a_plan_has_at_most_a_thousand_steps():
    steps = [{"id": f"s{number}", "tool": "t"} for number in range(1001)]
    check_plan(convert({"title": "A plan", "steps": steps[1:]}, Plan))
    assert_told(PLAN, Plan, check_plan, "steps", steps, "1000 steps")


def test_a_mistake_names_its_place_as_a_path():
    assert (str(Mistake(("rules", 0, "when"), "no.")), str(Mistake((), "no."))) == (
        "rules[0].when: no.",
        "no.",
    )


@pytest.mark.parametrize(
    ("bounds", "resource", "problem"),
    [
        ({}, "", None),
        ({}, "A1", None),
        ({"scope": ["B*", "A*"]}, "A1", None),
        ({"scope": ["B*"]}, "A1", "outside"),
        ({"scope": ["*"]}, "", "names no `resource`"),
        ({"scope": ["*"], "protected": ["B*", "A*"]}, "A1", "protects"),
        ({"protected": ["*"]}, "", None),
    ],
)
def test_a_step_stays_in_its_plans_scope_and_off_what_it_protects(bounds, resource, problem):
    found = convert(PLAN | bounds, Plan).outside(resource)
    assert problem in found if problem else found is None
