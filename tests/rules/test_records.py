"""What follows from an action's, a task's or a proposal's own fields."""

from typing import get_args

import pytest
from msgspec.structs import replace

from pointsman.rules.actions import call_variables
from pointsman.rules.canonical import sha256
from pointsman.rules.errors import LedgerFault
from pointsman.rules.governance import Proposal, Revoke
from pointsman.rules.lifecycle import State
from pointsman.rules.policy import Policy
from pointsman.rules.tasks import RISK_INPUTS, Submission, next_stop, risk_grade, step_phase, stops, track_of
from tests.rules.makers import CALL, action, governance, review, task

UNSETTLED = {"held", "ready", "running", "in_doubt", "unknown_manual"}


def states_where(condition, **changes):
    return {state for state in get_args(State) if getattr(action(state=state, **changes), condition)}


def test_an_action_holds_its_business_key_while_its_effect_may_stand():
    assert states_where("holds_business_key") == UNSETTLED | {"succeeded", "handed_over"}
    assert states_where("holds_business_key", undone=True) == states_where("unfinished") == UNSETTLED


def test_what_needs_a_person():
    assert states_where("needs_person") == {"held", "in_doubt", "unknown_manual"}
    assert action(state="succeeded", contradicted=True).needs_person
    proposal = Proposal(
        id="p1", state="held", change=Revoke(name="x"), by="", requested=0, review=review(), last=1
    )
    assert proposal.needs_person and not replace(proposal, state="enacted").needs_person


def test_a_call_is_found_by_each_of_its_keys():
    assert CALL.keys() == []
    keyed = replace(CALL, request="r", caller_key="c", business_key="b", lock="l", repeats="a1")
    assert keyed.keys() == ["r", "c", "b", "l", "repeats a1"]
    step = replace(CALL, task="t5", round=2, step="pay")
    assert step.keys() == ["task t5", "step t5 2 pay"]
    assert replace(step, undoes="a1").keys() == ["undoes a1", "task t5"]


def test_a_reviews_digest_covers_the_subject_and_all_that_is_asked():
    call = b'{"agent":"support","args":"digest","tool":{"name":"refund","upstream":"shop"}}'
    assert CALL.review_digest("a1") == sha256(b'{"action":"a1","call":%s}' % call)
    submission = Submission(stage="release", grade="gentle")
    assert submission.review_digest("t5") == sha256(
        b'{"submission":{"grade":"gentle","stage":"release"},"task":"t5"}'
    )


def test_what_expressions_see_of_a_call():
    assert call_variables(replace(CALL, person="olga", task="t5"), "a1", "k", {"args": {"n": 1}}).values == {
        "facts": {},
        "user": {"name": "", "issuer": "", "roles": []},
        "args": {"n": 1},
        "context": {},
        "tool": {"name": "refund", "upstream": "shop"},
        "agent": {"name": "support", "person": "olga"},
        "action": {"id": "a1", "key": "k", "undoable": False},
        "task": {"id": "t5"},
    }


@pytest.mark.parametrize(
    ("changes", "state", "needs_person", "can_be_closed"),
    [
        ({}, "running", False, False),
        ({"review": review(), "track": "siding"}, "held", True, False),
        ({"phase": "open", "review": review()}, "held", True, False),
        ({"phase": "open", "track": "siding"}, "turned_back", False, True),
        ({"track": "siding"}, "turned_back", True, True),
        ({"phase": "stopped", "verdict": "blocked"}, "blocked", True, True),
        ({"phase": "closed", "verdict": "blocked"}, "closed", False, False),
        ({"phase": "closed", "verdict": "resolved"}, "resolved", False, False),
        ({"phase": "closed", "verdict": "rolled_back"}, "rolled_back", False, False),
    ],
)
def test_a_tasks_state(changes, state, needs_person, can_be_closed):
    made = task(**changes)
    assert (made.state, made.needs_person, made.can_be_closed) == (state, needs_person, can_be_closed)


def test_a_task_is_in_the_depot_while_it_is_halted():
    assert [track_of(task(), governance(halted)) for halted in ("task:t5", "task:t6")] == [
        "depot",
        "mainline",
    ]


def test_a_task_keeps_to_its_phases_and_counts_its_tries():
    assert (step_phase("open", "running"), step_phase("closed", "closed")) == ("running", "closed")
    for phases in (("closed", "open"), ("undoing", "running")):
        with pytest.raises(LedgerFault):
            step_phase(*phases)
    assert task(retried=("step",)).attempt == 2


@pytest.mark.parametrize(
    ("changes", "names"),
    [
        ({"staged": False}, "approval"),
        ({"grade": "gentle"}, "admission post_verification approval release"),
        ({"grade": "medium"}, "one other"),
        ({"grade": "steep"}, "admission evidence pre_verification post_verification approval release"),
    ],
)
def test_a_task_stops_at_its_grades_stages_in_order(changes, names):
    policy, made = (
        Policy({"stages": {"medium": ["one", {"name": "other"}]}}),
        task(**{"staged": True} | changes),
    )
    assert [stage.name for stage in stops(made, policy)] == (names := names.split())
    assert next_stop(replace(made, passed=tuple(names[:-1])), policy).name == names[-1]
    assert next_stop(replace(made, passed=tuple(names)), policy) is None


@pytest.mark.parametrize(
    ("inputs", "grade"),
    [
        ((0, 0, 1, 1), "gentle"),
        ((0.75, 0.74, 1, 1), "gentle"),
        ((0.75, 0.75, 1, 1), "medium"),
        ((0.5, 0.5, 0, 1), "medium"),
        ((0.75, 0.75, 1, 0.01), "medium"),
        ((0.75, 0.75, 1, 0), "steep"),
        *(((0, 0, 1, bad), "steep") for bad in (None, True, "1", 1.1, -0.1, float("nan"))),
    ],
)
def test_a_risk_is_graded_from_its_threshold_on_and_invalid_input_is_steep(inputs, grade):
    assert risk_grade(dict(zip(RISK_INPUTS, inputs, strict=True))) == grade
