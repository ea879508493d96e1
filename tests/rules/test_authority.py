"""When an attempt may be sent."""

import pytest
from msgspec.structs import replace

from pointsman.rules.authority import approval_stands, covers, halt_words, lack_of_authority
from pointsman.rules.governance import Halt
from pointsman.rules.policy import Decision
from pointsman.rules.tools import ToolName
from tests.rules.makers import (
    CALL,
    CANCEL,
    DEADLINE,
    REQUESTED_AT,
    VOTED_AT,
    action,
    governance,
    review,
    task,
    vote,
)

STEP = {"task": "t5", "step": "pay", "round": 1, "plan": "plan"}
UNDO = STEP | {"tool": CANCEL, "undoes": "a9"}
ORDERED = {"undoes": "a9", "ordered_by": "olga"}
PASSED = review("medium", "olga", "piet")


def lack(ruling="allow", call=None, review=None, task=None, now=0, **governing):
    asked = replace(CALL, **call or {})
    if review and review.digest == "digest":
        review = replace(review, digest=asked.review_digest("a10"))
    decision = Decision(ruling, "", 0)
    found = lack_of_authority(action(call=asked, review=review), decision, governance(**governing), now, task)
    return found and found.code


@pytest.mark.parametrize(
    ("case", "code"),
    [
        ({}, None),
        ({"ruling": "gentle"}, "unapproved"),
        ({"ruling": "deny"}, "denied"),
        ({"call": ORDERED}, "unapproved"),
        ({"ruling": "medium", "review": PASSED}, None),
        ({"ruling": "deny", "review": PASSED}, "denied"),
        ({"ruling": "steep", "review": PASSED}, "unapproved"),
        ({"ruling": "medium", "review": review("medium", "olga")}, "unapproved"),
        ({"ruling": "medium", "review": review("medium")}, "unapproved"),
        ({"review": review("medium", "olga", "piet", vote("otto", "turn_back"))}, "unapproved"),
        ({"review": replace(PASSED, digest="of another call")}, "unapproved"),
        ({"review": PASSED, "people": {}}, "unapproved"),
    ],
)
def test_a_call_needs_the_policys_leave_or_a_passed_review_of_itself(case, code):
    assert lack(**case) == code


@pytest.mark.parametrize(
    ("case", "code"),
    [
        ({"now": DEADLINE - 1}, None),
        ({}, "expired"),
        ({"review": PASSED}, "expired"),
        ({"call": STEP, "task": task()}, "expired"),
        ({"call": {"undoes": "a9"}}, "expired"),
        ({"call": UNDO, "task": task(phase="undoing"), "review": PASSED}, "expired"),
        ({"call": UNDO, "task": task(phase="undoing")}, None),
    ],
)
def test_only_an_undo_on_its_plans_approval_outlasts_its_deadline(case, code):
    assert lack(**{"now": DEADLINE} | case) == code


@pytest.mark.parametrize("scope", ["all", "agent:support", "task:label", "tool:refund", "tool:shop/refund"])
def test_a_halt_stops_every_write_but_an_ordered_undo(scope):
    assert lack(call={"task": "label"}, halted=scope) == "halted"
    assert lack(call={"task": "label"}, halted=scope, review=PASSED) == "halted"
    assert lack(call={"task": "label"}, halted=f"{scope}2") is None
    since = {"halted": scope, "lifted": {scope: 99}}
    assert lack(call={"task": "label", "read": True}, **since) is None
    assert lack(call={"task": "label", **ORDERED}, review=PASSED, **since) is None


@pytest.mark.parametrize(
    ("held", "halted_at", "code"),
    [
        (None, REQUESTED_AT - 1, None),
        (None, REQUESTED_AT + 1, "halted"),
        (PASSED, VOTED_AT - 1, None),
        (
            replace(PASSED, votes=((VOTED_AT, vote("olga")), (VOTED_AT + 2, vote("piet")))),
            VOTED_AT + 1,
            "halted",
        ),
        (review("medium"), VOTED_AT + 1, "unapproved"),
    ],
)
def test_what_was_approved_before_a_halt_needs_approving_again(held, halted_at, code):
    assert lack(review=held, lifted={"all": halted_at}) == code


@pytest.mark.parametrize(
    ("call", "pinned", "code"),
    [
        ({"definition": "v1"}, {"refund": "v1"}, None),
        ({"definition": "v1"}, {"refund": "v2"}, "tool_changed"),
        ({"definition": "v1"}, {}, "tool_changed"),
        ({"definition": "v1", "tool": ToolName.of("shop", "refund", "eu_")}, {"refund": "v1"}, None),
        ({}, {"refund": "v2"}, None),
    ],
)
def test_a_call_is_of_the_pinned_definition(call, pinned, code):
    assert lack(call=call, pins={"shop": pinned}) == code


@pytest.mark.parametrize("track", ["siding", "depot"])
def test_a_task_off_the_mainline_only_reads_and_undoes(track):
    assert lack(task=task()) is None
    assert lack(task=task(track=track), review=PASSED) == "denied"
    assert lack(task=task(track=track), call={"read": True}) is None
    assert lack(task=task(track=track), call=ORDERED, review=PASSED) is None


@pytest.mark.parametrize(
    ("call", "its_task", "ruling", "covered"),
    [
        (STEP, task(), "gentle", True),
        (STEP, task(), "medium", False),
        (STEP, task(approval=None), "allow", True),
        (STEP, task(approval=None), "gentle", False),
        (STEP, task(phase="stopped", stopped_in="running"), "gentle", True),
        (STEP, task(phase="undoing"), "allow", False),
        (STEP, task(approved_at=None), "allow", False),
        (STEP, task(plan=None), "allow", False),
        (STEP, None, "allow", False),
        (STEP | {"plan": "another"}, task(), "allow", False),
        (STEP | {"round": 2}, task(), "allow", False),
        (STEP | {"step": "another"}, task(), "allow", False),
        (STEP | {"tool": CANCEL}, task(), "allow", False),
        (STEP | {"agent": "another"}, task(), "allow", False),
        (UNDO, task(phase="undoing"), "gentle", True),
        (UNDO, task(), "allow", False),
        (UNDO | {"tool": CALL.tool}, task(phase="undoing"), "allow", False),
    ],
)
def test_a_plan_covers_only_its_own_steps_in_their_phase(call, its_task, ruling, covered):
    assert lack(ruling, call, task=its_task) == (None if covered else "unapproved")


@pytest.mark.parametrize(
    ("its_task", "governing", "stands"),
    [
        (task(), {}, True),
        (task(track="siding"), {}, False),
        (task(), {"people": {}}, False),
        *((task(), {"halted": scope}, False) for scope in ("all", "task:t5", "agent:support", "tool:cancel")),
        (task(), {"halted": "tool:another"}, True),
        (task(), {"lifted": {"tool:refund": 9}}, False),
        (task(), {"lifted": {"tool:refund": 7}}, True),
    ],
)
def test_a_plans_approval_ends_with_its_votes_or_a_halt(its_task, governing, stands):
    assert approval_stands(its_task, governance(**governing)) is stands


@pytest.mark.parametrize(
    ("held", "ruling", "grades", "enough"),
    [
        (review("gentle"), "allow", {}, True),
        (review("steep"), "deny", {}, False),
        (review("medium"), "gentle", {}, True),
        (review("medium", roles=("owner",)), "medium", {}, False),
        (review("gentle", roles=("owner", "professional")), "medium", {}, False),
        (review("gentle"), "gentle", {"gentle": ["owner", "owner"]}, False),
        (review("gentle", roles=("owner", "owner")), "gentle", {"gentle": ["owner", "owner"]}, True),
    ],
)
def test_a_review_covers_a_ruling_by_todays_grade_and_roles(held, ruling, grades, enough):
    assert covers(held, [ruling], governance(policy={"grades": grades})) is enough


def test_a_refusal_says_who_halted_what_and_why():
    assert halt_words(Halt(1, "all", "olga", "", 0)).startswith("olga halted everything. ")
    assert halt_words(Halt(1, "tool:a:b", "olga", "odd", 0)).startswith("olga halted tool a:b (odd). ")
