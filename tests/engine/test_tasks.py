"""Staged tasks: stops, grades and tracks, and the ways round them that must not work."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pointsman import PointsmanError
from pointsman.audit import erasure
from pointsman.rules.canonical import sha256
from pointsman.rules.governance import Resolve, Resume, Retain
from pointsman.rules.reviews import Vote
from pointsman.rules.spec import STRICTNESS
from pointsman.rules.tasks import RISK_INPUTS, risk_grade
from pointsman.store.transaction import Transaction
from tests.support.plans import (
    ALLOW,
    REVIEW,
    admitted,
    assert_verifies,
    let_time_pass,
    pass_stop,
    pay,
    plan,
    refunded,
    take_over,
)

ALL_THREE = ("olga", "piet", "pia")
SHORT = "stages: {gentle: [admission, approval, release]}\n"
BY_RULE = (
    "stages: {gentle: [{name: admission, pass_when: true}, {name: done, pass_when: \"'ok.txt' in files\"}]}\n"
)


def grade_of(*inputs):
    return risk_grade(dict(zip(RISK_INPUTS, inputs, strict=False)))


@pytest.mark.parametrize(
    ("inputs", "grade"),
    [
        ((0.8, 0.6, 0.5, 0.6), "medium"),
        ((0.9, 0.8, 0.2, 0.5), "steep"),
        ((0.9, 0.8, 0.3, 0.6), "medium"),
        ((0.4, 0.2, 1, 0.9), "gentle"),
        ((0.75, 0.75, 1, 1), "medium"),
        ((0.75, 0.75, 1, 0), "steep"),
        *(
            (bad, "steep")
            for bad in [(), (0, 0, 1), (math.nan, 0, 1, 1), (-1, 0, 1, 1), ("0", 0, 1, 1), (0, 0, 1, 2)]
        ),
    ],
)
def test_the_risk_formula_grades_and_invalid_input_is_steep(inputs, grade):
    assert grade_of(*inputs) == grade


@given(st.tuples(*[st.floats(0, 1)] * 5))
def test_more_impact_never_lowers_a_grade(numbers):
    less, more = sorted(numbers[:2])
    assert STRICTNESS[grade_of(less, *numbers[2:])] <= STRICTNESS[grade_of(more, *numbers[2:])]


@pytest.mark.parametrize(
    ("grade", "people", "stops"),
    [
        ("gentle", ("olga",), ["post_verification", "approval", "release"]),
        ("steep", ALL_THREE, ["evidence", "pre_verification", "post_verification", "approval", "release"]),
    ],
)
async def test_a_task_stops_at_every_stage_of_its_grade(world, grade, people, stops):
    await world.open(REVIEW)
    task = await admitted(world, grade, people)
    for stop in stops:
        view = await world.service.submit(task, {"report.md": "ab" * 32})
        assert (view["stage"], view["state"], view["verdict"]) == (stop, "held", None)
        await world.approve(task, *people)
    view = await world.reaches(task, "resolved")
    assert (view["checked"], view["track"]) == (False, "mainline")
    await assert_verifies(world)


async def test_a_veto_sides_a_task_and_rework_is_a_new_revision(world):
    await world.open(ALLOW)
    task = await admitted(world)
    await world.service.submit(task, {"a.md": "ab" * 32})
    view = await world.vote(task, verdict="turn_back", reason="no figures")
    assert (view["track"], view["revision"], "no figures" in view["reason"]) == ("siding", 1, True)
    assert (await world.refund(task=task)).state == "denied"
    view = await world.service.submit(task, {"a.md": "cd" * 32})
    assert (view["track"], view["revision"], view["stage"]) == ("siding", 2, "post_verification")
    assert (await world.approve(task))["track"] == "mainline"
    assert (await world.refund(task=task)).state == "succeeded"


async def test_a_vote_on_other_files_does_not_count(world):
    await world.open(REVIEW)
    task = await admitted(world)
    vote = world.signed((await world.service.submit(task, {"a.md": "ab" * 32}))["review"], "olga")
    await world.service.submit(task, {"a.md": "cd" * 32})
    with pytest.raises(PointsmanError, match="changed since it was shown"):
        await world.service.vote(vote)


async def test_a_plan_waits_for_its_stop_and_is_checked_again_at_release(world):
    await world.open(SHORT + ALLOW)
    task = (await world.service.open_task("Mend it", "olga", "gentle"))["id"]
    with pytest.raises(PointsmanError, match="must pass admission"):
        await world.gateway.plan(plan(pay()), task=task)
    await world.approve(task)
    await world.gateway.plan(plan(pay(), expect=refunded(10)), task=task)
    assert world.shop.refunds == []
    await world.approve(task)
    assert (await world.gateway.task(task)).state == "open"
    await world.service.submit(task, {"notes.md": "ab" * 32})
    await world.vote(task, verdict="turn_back")
    world.shop.cancelled.append("R1")  # what the plan achieved is lost meanwhile
    await pass_stop(world, task)
    await world.reaches(task, "rolled_back")
    await assert_verifies(world)


async def test_a_rule_passes_a_stop_but_never_one_that_people_turned_back(world):
    await world.open(BY_RULE + ALLOW)
    task = (await world.service.open_task("Mend it", "olga", "gentle"))["id"]
    assert (await world.service.submit(task, {"other.txt": "ab" * 32}))["state"] == "held"
    await world.vote(task, verdict="turn_back")
    assert (await world.service.submit(task, {"ok.txt": "ab" * 32}))["state"] == "held"


async def test_a_task_with_no_action_and_no_passed_review_is_not_resolved(world):
    await world.open(BY_RULE + ALLOW)
    task = (await world.service.open_task("Mend it", "olga", "gentle"))["id"]
    with pytest.raises(PointsmanError, match="empty"):
        await world.service.submit(task, {"ok.txt": sha256(b"")})
    await world.service.submit(task, {"ok.txt": "ab" * 32})
    await world.reaches(task, "blocked")
    assert (await take_over(world, task))["state"] == "enacted"
    assert (await world.show(task))["verdict"] is None
    await world.refund(task=task)
    await world.service.submit(task, {"ok.txt": "ab" * 32})
    await world.reaches(task, "resolved")
    await assert_verifies(world)


async def test_a_task_is_not_resolved_over_an_unknown_outcome(world):
    await world.open(f"stages: {{gentle: [admission, release]}}\n{ALLOW}")
    task = await admitted(world)
    world.shop.faults["refund"] = ["reply lost"]
    lost = await world.refund(task=task)
    await pass_stop(world, task)
    await world.reaches(task, "blocked")
    await world.change(Resolve(action=lost.id, seen=(await world.show(lost.id))["marker"], happened=True))
    await world.reaches(task, "resolved")
    await assert_verifies(world)


async def test_halt_then_reject_then_approve_does_not_lift_the_halt(world):
    await world.open(ALLOW)
    task = await admitted(world)
    review = (await world.service.submit(task, {"a.md": "ab" * 32}))["review"]
    await world.halt(f"task:{task}")
    await world.vote(task, verdict="turn_back")
    with pytest.raises(PointsmanError, match="not under review"):
        await world.service.vote(world.signed(review, "olga"))
    with pytest.raises(PointsmanError, match="halted"):
        await world.service.submit(task, {"a.md": "cd" * 32})
    assert ((await world.show(task))["track"], (await world.refund(task=task)).code) == ("depot", "halted")


async def test_another_tasks_review_does_not_resume_a_task(world):
    await world.open(ALLOW)
    halted, other = await admitted(world, "medium", ("olga", "piet")), await admitted(world, title="Other")
    index = int((await world.halt(f"task:{halted}"))["id"][1:])
    await world.halt(f"task:{other}")
    with pytest.raises(PointsmanError, match="No halt"):
        await world.change(Resume(scope=f"task:{other}", halts=(index,)))
    await world.resume(f"task:{other}")
    await pass_stop(world, other)
    assert (await world.resume(f"task:{halted}"))["state"] == "held"  # at its own grade
    assert (await world.show(halted))["track"] == "depot"
    await world.resume(f"task:{halted}", "piet")
    assert (await world.show(halted))["track"] == "mainline"


async def test_opening_a_task_again_cannot_lower_its_grade(world):
    await world.open(REVIEW)
    task = await admitted(world, "steep", ALL_THREE)
    again = await world.service.open_task(" mend  IT", "olga", "gentle")
    assert (again["id"], again["grade"]) == (task, "steep")
    assert (await world.service.submit(task, {"a.md": "ab" * 32}, "gentle"))["review"]["grade"] == "steep"


@pytest.mark.parametrize("raised_by", ["opening", "its plan"])
async def test_a_grade_that_rises_does_not_skip_the_higher_grades_stops(world, raised_by):
    await world.open(f"{SHORT}{REVIEW}rules: [{{tool: refund, when: args.amount > 99, then: steep}}]")
    task = await admitted(world)
    await world.gateway.plan(plan(pay(amount=10 if raised_by == "opening" else 100)), task=task)
    if raised_by == "opening":
        await world.service.open_task("Mend it", "olga", "steep")
    view = await world.approve(task, *ALL_THREE)
    assert (view["state"], view["grade"], view["plan"], world.shop.refunds) == ("open", "steep", None, [])
    with pytest.raises(PointsmanError, match="must pass evidence"):
        await world.gateway.plan(plan(pay()), task=task)
    await assert_verifies(world)


async def test_an_approval_is_not_reused_under_a_new_run(world):
    await world.open(REVIEW)
    first = await world.gateway.plan(plan(pay()), key="run-1")
    vote = world.signed((await world.show(first.id))["review"], "olga")
    await world.service.vote(vote)
    await world.reaches(first.id, "resolved")
    second = await world.gateway.plan(plan(pay()), key="run-2")
    review = (await world.show(second.id))["review"]
    with pytest.raises(PointsmanError, match="signature"):
        await world.service.vote(
            Vote(review["id"], review["digest"], "olga", "owner", "pass", "", vote.signature)
        )
    assert (await world.gateway.plan(plan(pay()), task=first.id)).replayed
    assert ((await world.show(second.id))["state"], len(world.shop.refunds)) == ("held", 1)


async def test_an_agent_cannot_approve_or_be_the_auditor(world):
    await world.open(REVIEW)
    review = (await world.show((await world.gateway.plan(plan(pay()))).id))["review"]
    with pytest.raises(PointsmanError, match="not an enrolled person"):
        await world.service.runtime.engine.vote(
            Vote(review["id"], review["digest"], "agent", "owner", "pass"), attested=True
        )
    with pytest.raises(PointsmanError, match="name of an agent"):
        await world.gateway.plan(plan(pay()), agent="pointsman:audit")


@pytest.mark.parametrize("staged", [False, True])
async def test_a_rejected_plan_is_not_approved_later_nor_replaced_by_a_file(world, staged):
    await world.open(SHORT + REVIEW)
    task = (await world.gateway.plan(plan(pay()), task=await admitted(world) if staged else None)).id
    review = (await world.show(task))["review"]
    await world.vote(task, "otto", "turn_back")
    with pytest.raises(PointsmanError, match="not under review"):
        await world.service.vote(world.signed(review, "olga"))
    with pytest.raises(PointsmanError, match="takes a plan"):
        await world.service.submit(task, {"a.md": "ab" * 32})
    assert ((await world.show(task))["track"], world.shop.refunds) == ("siding", [])


async def test_a_task_whose_step_a_person_has_undone_is_not_resolved(world):
    await world.open(SHORT + ALLOW)
    task = await admitted(world)
    await world.gateway.plan(plan(pay(), pay("two", order="B2")), task=task)
    await world.approve(task)
    step = (await world.reaches(task, "open"))["steps"][0]["action"]
    await world.approve(undo := (await world.service.undo(step, "olga"))["id"])
    await world.reaches(undo, "succeeded")
    await pass_stop(world, task)
    await world.reaches(task, "rolled_back")
    assert world.shop.cancelled == ["R1", "R2"]
    await assert_verifies(world)


async def test_closing_a_task_and_opening_it_again_cannot_lower_its_grade(world):
    await world.open(REVIEW)
    task = (await world.service.open_task("Mend it", "olga", "steep"))["id"]
    await world.vote(task, verdict="turn_back")
    await take_over(world, task, close=True)
    again = await world.service.open_task("Mend it", "olga", "gentle")
    assert (again["id"] != task, again["grade"]) == (True, "steep")
    await assert_verifies(world)


async def test_retention_erases_a_step_once_its_task_is_closed_and_reads_no_entry_twice(world, monkeypatch):
    await world.open(SHORT + ALLOW)
    await world.change(Retain(age=60_000))
    store, task = world.service.runtime.store, await admitted(world)
    await world.gateway.plan(plan(pay()), task=task)
    await world.approve(task)
    step = (await world.reaches(task, "open"))["steps"][0]["action"]

    async def sweep():
        await let_time_pass(world, task, 2)
        await erasure.erase_older(store, 60_000, "Too old.")
        return [(await world.show(each))["erased"] for each in (step, task)]

    assert await sweep() == [False, False]
    await pass_stop(world, task)
    await world.reaches(task, "resolved")
    seen_from, starts, entries = store.size - 10, [], Transaction.entries
    monkeypatch.setattr(Transaction, "entries", lambda tx, a, b: starts.append((a, b)) or entries(tx, a, b))
    assert await sweep() == [True, True]
    assert min(start for start, end in starts if end - start == erasure._PAGE) >= seen_from > 0
    await assert_verifies(world)
