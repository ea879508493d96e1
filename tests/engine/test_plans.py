"""Plans: one approval, a checked result, and undo in reverse."""

import asyncio
import threading

import pytest

from pointsman import PointsmanError
from pointsman.rules.governance import EnrolAgent, Resolve, Revoke, RevokeAgent
from tests.support.plans import (
    ALLOW,
    CLOSE,
    REVIEW,
    assert_verifies,
    let_time_pass,
    pay,
    plan,
    refunded,
    take_over,
)
from tests.support.shop import CONTRACTS
from tests.support.world import until


async def test_one_review_covers_eight_steps_and_the_audit_resolves_it(world):
    await world.open(REVIEW)
    steps = [pay(), *(pay(f"more{n}") for n in range(6)), CLOSE]
    task = await world.gateway.plan(plan(*steps, expect=refunded(70)))
    assert (task.state, task.track, world.shop.refunds) == ("held", "depot", [])
    await world.approve(task.id)
    task = await world.gateway.task(task.id)
    assert (task.verdict, task.track, task.checked) == ("resolved", "mainline", True)
    assert (len(world.shop.refunds), world.shop.closed) == (7, [("T7", "R1")])
    assert [row["type"] for row in await world.log(id=task.id)].count("voted") == 1


async def test_a_plan_with_no_expectation_says_that_nothing_was_checked(world):
    await world.open(ALLOW)
    task = await world.gateway.plan(plan(pay()))
    assert (task.verdict, task.checked) == ("resolved", False)
    assert "Nothing was checked" in task.reason


async def test_the_same_plan_sent_again_is_the_same_task(world):
    await world.open(ALLOW)
    first, again = await world.gateway.plan(plan(pay())), await world.gateway.plan(plan(pay()))
    assert (again.id, again.replayed, len(world.shop.refunds)) == (first.id, True, 1)
    assert (await world.gateway.plan(plan(pay()), key="second")).id != first.id
    with pytest.raises(PointsmanError, match="another plan"):
        await world.gateway.plan(plan(pay(amount=5)), key="second")


async def test_a_failed_step_undoes_the_earlier_ones_in_reverse(world):
    await world.open(ALLOW)
    world.shop.faults["close_ticket"] = ["declined"]
    task = await world.gateway.plan(plan(pay(), pay("two"), CLOSE, expect=refunded(20)))
    assert (task.verdict, task.checked, world.shop.cancelled) == ("rolled_back", True, ["R2", "R1"])
    assert "Step close" in task.reason


async def test_the_audit_ignores_what_the_executor_claims(world):
    await world.open("default: allow\ntools: {get_order: {effect: read}}")
    world.shop.faults["refund"] = ["lies"]
    task = await world.gateway.plan(plan(pay(), expect=refunded(10)))
    assert (task.verdict, task.reason) == (
        "blocked",
        "Expectation 1 does not hold. Step pay cannot be undone.",
    )


@pytest.mark.parametrize(("faults", "verdict"), [(["lies"], "blocked"), ([], "rolled_back")])
async def test_the_audit_checks_a_rollback_too(world, faults, verdict):
    await world.open(ALLOW)
    world.shop.faults["cancel_refund"] = list(faults)
    assert (await world.gateway.plan(plan(pay(), expect=refunded(99)))).verdict == verdict


async def test_an_expectation_waits_within_its_time_and_must_then_hold(world):
    await world.open(ALLOW)
    world.shop.faults["get_order"] = ["", "declined", "declined"]
    patient = refunded(10, within="20s", every="10ms", **{"for": "50ms"})
    assert (await world.gateway.plan(plan(pay(), expect=patient))).verdict == "resolved"
    world.shop.faults["get_order"] = ["", "", "declined"]
    flapping = refunded(20, every="10ms", **{"for": "20s"})
    assert (await world.gateway.plan(plan(pay(), expect=flapping))).verdict == "rolled_back"


async def test_a_step_that_commits_and_then_errors_is_looked_up_before_any_undo(world):
    await world.open(f"""{ALLOW}
    lookup:
      tool: find_refunds
      args: {{order_id: args.order_id}}
      found: size(result.refunds) > 0
      value: result.refunds[0]""")
    world.shop.faults.update(refund=["", "error after effect"], close_ticket=["declined"])
    task = await world.gateway.plan(plan(pay(), pay("two", order="B2"), CLOSE))
    assert (task.verdict, len(world.shop.refunds), world.shop.cancelled) == ("rolled_back", 2, ["R2", "R1"])


async def test_an_unknown_step_stops_the_plan_and_nothing_is_undone_on_a_guess(world):
    await world.open(ALLOW)
    world.shop.faults["close_ticket"] = ["reply lost"]
    task = await world.gateway.plan(plan(pay(), CLOSE))
    assert (task.verdict, world.shop.cancelled) == ("blocked", [])
    step = await world.show((await world.show(task.id))["steps"][1]["action"])
    await world.change(Resolve(action=step["id"], seen=step["marker"], happened=True))
    await world.reaches(task.id, "resolved")
    assert len(world.shop.closed) == 1


async def test_an_action_that_the_plan_did_not_create_is_not_undone(world):
    await world.open(f"{ALLOW}    once_per: args.order_id")
    await world.refund()
    world.shop.faults["close_ticket"] = ["declined"]
    task = await world.gateway.plan(plan(pay(), CLOSE))
    assert (task.verdict, len(world.shop.refunds), world.shop.cancelled) == ("rolled_back", 1, [])


async def test_an_undo_goes_past_budgets_and_deadlines(world):
    await world.open(f"budgets: [{{name: all, limit: 1, window: 7d}}]\n{REVIEW}")
    world.shop.faults["get_order"] = ["", audit := asyncio.Event()]
    task = await world.gateway.plan(plan(pay(), expect=refunded(99)))
    await world.approve(task.id)
    await world.reaches(task.id, "auditing")
    await let_time_pass(world, task.id, 120)
    audit.set()
    assert ((await world.gateway.task(task.id)).verdict, world.shop.cancelled) == ("rolled_back", ["R1"])


async def test_an_approval_that_is_not_carried_out_in_time_lapses(world):
    await world.open(REVIEW)
    task = await world.gateway.plan(plan(pay(), drive="agent"))
    await world.approve(task.id)
    await let_time_pass(world, task.id, 120)
    assert "expired" in (await world.reaches(task.id, "turned_back"))["reason"]
    assert ((await world.refund()).state, world.shop.refunds) == ("held", [])
    await assert_verifies(world)


async def test_a_plan_takes_the_strictest_grade_of_its_steps_and_undo_steps(world):
    await world.open(f"{ALLOW}rules: [{{tool: cancel_refund, then: medium}}]")
    view = await world.show((await world.gateway.plan(plan(pay()))).id)
    assert view["review"]["grade"] == "medium"
    assert view["steps"][0]["undo"]["tool"] == "cancel_refund"


@pytest.mark.parametrize(("reads", "grade"), [("refund_id", "steep"), ("ticket", "gentle")])
async def test_only_a_rule_that_reads_a_bound_argument_makes_a_step_steep(world, reads, grade):
    await world.open(f"{ALLOW}rules: [{{tool: close_ticket, when: args.{reads} != '', then: gentle}}]")
    assert (await world.show((await world.gateway.plan(plan(pay(), CLOSE))).id))["grade"] == grade


async def test_a_bound_argument_meets_the_policy_when_it_is_known(world):
    await world.open(f"{ALLOW}rules: [{{tool: close_ticket, when: args.refund_id == 'R1', then: deny}}]")
    task = await world.gateway.plan(plan(pay(), CLOSE))
    await world.approve(task.id, "olga", "piet", "pia")
    assert ((await world.gateway.task(task.id)).verdict, world.shop.closed) == ("rolled_back", [])


@pytest.mark.parametrize(
    ("bounds", "words"),
    [
        ({"scope": ["A*"]}, "outside the plan's scope"),
        ({"protected": ["B2"]}, "protects `B2`"),
        ({"budget": {"sum": "args.amount", "limit": 19}}, "over the plan's budget"),
    ],
)
async def test_a_step_outside_the_plans_bounds_is_refused_before_anything_runs(world, bounds, words):
    await world.open(ALLOW)
    task = await world.gateway.plan(plan(pay(), pay("two", order="B2"), **bounds))
    assert (task.track, world.shop.refunds) == ("siding", [])
    assert words in task.reason


@pytest.mark.parametrize("bounds", [{"scope": ["A*"]}, {"budget": {"sum": "args.amount", "limit": 19}}])
async def test_a_bound_step_outside_the_bounds_is_refused_when_it_is_known(world, bounds):
    await world.open(ALLOW)
    second = {
        "id": "two",
        "tool": "refund",
        "bind": {"order_id": "steps.pay.id", "amount": "steps.pay.amount"},
    }
    task = await world.gateway.plan(plan(pay(), second, **bounds))
    assert (task.verdict, len(world.shop.refunds)) == ("rolled_back", 1)


async def test_a_payee_that_changes_under_an_approved_plan_holds_the_step(world):
    await world.open(
        f"{REVIEW}    watch: {{tool: get_order, args: {{order_id: args.order_id}}, value: result.payee}}"
    )
    task = await world.gateway.plan(plan(pay()))
    world.shop.payee = "mallory"
    await world.approve(task.id)
    (held,) = await until(world.service.pending)
    assert (held["watch"], held["step"], world.shop.refunds) == ("mallory", "pay", [])


async def test_retries_are_bounded_for_each_kind_of_failure(world):
    await world.open(ALLOW)
    world.shop.faults["close_ticket"] = ["declined"]
    task = await world.gateway.plan(plan(pay(), CLOSE, retries={"step": 1}))
    assert (task.verdict, (await world.show(task.id))["attempt"], world.shop.cancelled) == (
        "resolved",
        2,
        ["R1"],
    )
    task = await world.gateway.plan(plan(pay(), expect=refunded(99), retries={"step": 5, "expectation": 1}))
    assert (task.verdict, world.shop.cancelled) == ("rolled_back", ["R1", "R3", "R4"])


async def test_a_person_takes_over_a_failed_undo_and_the_audit_gives_the_verdict(world):
    await world.open(ALLOW)
    world.shop.faults["cancel_refund"] = ["declined"]
    task = await world.gateway.plan(plan(pay(), expect=refunded(99)))
    assert [each["id"] for each in await world.service.pending()] == [task.id]
    await take_over(world, task.id)
    await world.reaches(task.id, "rolled_back")
    assert world.shop.cancelled == ["R1"]


async def test_two_processes_drive_one_plan_and_each_step_and_undo_happens_once(world):
    await world.open(REVIEW)
    await world.start()
    task = await world.gateway.plan(plan(*(pay(f"s{n}") for n in range(12)), expect=refunded(1)))
    await world.approve(task.id)
    await world.reaches(task.id, "rolled_back")
    assert world.shop.cancelled == [f"R{n}" for n in range(12, 0, -1)]
    assert len(world.shop.refunds) == 12


@pytest.mark.parametrize("scope", ["all", "tool:close_ticket", "task"])
async def test_a_halt_stops_a_plan_between_steps_until_it_is_approved_again(world, scope):
    await world.open(ALLOW)
    world.shop.faults["refund"] = [gate := asyncio.Event()]
    task = await world.gateway.plan(plan(pay(), CLOSE), wait=0)
    await until(lambda: "refund" in world.shop.calls)
    await world.halt(scope := f"task:{task.id}" if scope == "task" else scope)
    gate.set()
    await world.resume(scope)
    await world.restart()
    assert ((await world.reaches(task.id, "held"))["track"], world.shop.closed) == ("depot", [])
    await world.approve(task.id)
    await world.reaches(task.id, "resolved")
    assert (len(world.shop.refunds), len(world.shop.closed)) == (1, 1)


async def test_a_revoked_approver_ends_a_plans_approval(world):
    await world.open(REVIEW)
    task = await world.gateway.plan(plan(pay(), drive="agent"))
    await world.approve(task.id, "otto")
    await world.change(Revoke(name="otto"))
    assert ((await world.refund()).state, (await world.show(task.id))["state"]) == ("held", "held")


async def test_a_vetoed_plan_comes_back_as_a_revision_that_shows_the_change(world):
    await world.open(f"{ALLOW}rules: [{{tool: refund, when: args.amount > 5, then: gentle}}]")
    task = await world.gateway.plan(plan(pay()))
    await world.vote(task.id, verdict="turn_back", reason="too much")
    assert "too much" in (await world.gateway.task(task.id)).reason
    await world.gateway.plan(plan(pay(amount=1)), task=task.id)
    view = await world.show(task.id)
    assert (view["state"], view["track"], view["revision"]) == ("held", "siding", 2)
    assert view["before"]["steps"][0]["args"]["amount"] == 10


@pytest.mark.parametrize(("other_writes", "state"), [("hold", "held"), ("deny", "denied")])
async def test_when_the_agent_drives_each_step_covers_one_exact_call(world, other_writes, state):
    await world.open(f"{ALLOW}    repeat_window: 0s\nrules: [{{tool: refund, then: gentle}}]")
    task = await world.gateway.plan(plan(pay(), CLOSE, drive="agent", other_writes=other_writes))
    await world.approve(task.id)
    altered = [
        await world.refund(11),
        await world.refund(task="label", key="1"),
        await world.refund(context={"x": 1}, key="2"),
        await world.gateway.call("close_ticket", {"ticket": "T8"}),
    ]
    assert {action.state for action in altered} == {state}
    assert (await world.refund(agent="other")).state == "held"
    assert (await world.refund(key="3")).state == "succeeded"
    assert (await world.refund(key="4")).state == state
    await world.gateway.call("close_ticket", {"ticket": "T7", "refund_id": "R1"}, task=task.id)
    assert (await world.gateway.task(task.id)).verdict == "resolved"
    assert (await world.refund(key="5", task=task.id)).state == state
    assert (len(world.shop.refunds), len(world.shop.closed)) == (1, 1)


async def test_stalled_work_goes_to_a_live_agent_with_the_role_or_else_to_a_person(world):
    await world.open(f"agent_roles: {{payer: [first, second, silent]}}\n{REVIEW}")
    stalling = plan(pay(), drive="agent", role="payer", stalls_after="10m")
    task = await world.gateway.plan(stalling, agent="first")
    await world.approve(task.id)
    await let_time_pass(world, task.id, 6)
    await asyncio.gather(world.gateway.alive(agent="second"), world.gateway.alive(agent="roleless"))
    await let_time_pass(world, task.id, 6)

    async def reassigned():
        return (await world.show(task.id))["agent"] != "first"

    await until(reassigned)
    await let_time_pass(world, task.id, 11)
    assert (await world.reaches(task.id, "blocked"))["agent"] == "second"
    with pytest.raises(PointsmanError, match="does not have the plan's `role`"):
        await take_over(world, task.id, agent="roleless")
    await take_over(world, task.id, agent="silent")
    assert (await world.refund(agent="silent")).state == "succeeded"
    await world.reaches(task.id, "resolved")


async def test_a_person_undoes_an_action_once_even_during_a_halt(world):
    await world.open(f"{ALLOW}    once_per: args.order_id")
    paid = await world.refund()
    await world.halt()
    undo = await world.service.undo(paid.id, "olga")
    await world.approve(undo["id"])
    await world.reaches(undo["id"], "succeeded")
    assert (await world.service.undo(paid.id, "olga"))["id"] == undo["id"]
    await world.resume()
    assert ((await world.refund()).result["id"], world.shop.cancelled) == ("R2", ["R1"])


async def test_many_newer_plans_do_not_push_out_the_one_that_denies_other_writes(world):
    await world.open(f"{ALLOW}rules: [{{tool: close_ticket, then: gentle}}]")
    await world.gateway.plan(plan(pay(), drive="agent", other_writes="deny"))
    for number in range(65):
        step = {"id": "close", "tool": "close_ticket", "args": {"ticket": f"T{number}"}}
        await world.gateway.plan(plan(step, drive="agent"))
    assert ((await world.refund(999)).state, world.shop.refunds) == ("denied", [])


async def test_a_step_that_turns_out_to_have_happened_is_not_called_rolled_back(world):
    await world.open(f"{ALLOW}    timeout: 100ms")
    landed, rechecking = threading.Event(), asyncio.Event()

    @world.gateway.tool
    def refund(order_id: str, amount: int):  # a thread goes on after its timeout
        landed.wait(120)
        return {"id": "R9"}

    world.shop.faults["get_order"] = ["", "", rechecking]
    task = await world.gateway.plan(plan(pay(), expect=refunded(10)))
    step = await world.show((await world.show(task.id))["steps"][0]["action"])
    await world.change(Resolve(action=step["id"], seen=step["marker"], happened=False))
    await world.reaches(task.id, "rechecking")
    landed.set()
    await world.reaches(step["id"], "succeeded")
    rechecking.set()
    assert "happened after all" in (await world.reaches(task.id, "blocked"))["reason"]
    await assert_verifies(world)


async def test_a_plan_that_denies_other_writes_is_not_softened_by_an_older_one_that_holds_them(world):
    await world.open(ALLOW)
    await world.gateway.plan(plan(pay(), drive="agent"))
    assert (await world.refund(998)).state == "held"
    await world.gateway.plan(plan(pay(amount=5), drive="agent", other_writes="deny"))
    assert (await world.refund(999)).state == "denied"


async def test_a_plan_is_refused_as_a_call_is_while_the_file_is_not_applied(world):
    await world.open("default: allow")
    world.write(ALLOW)
    await world.restart()
    with pytest.raises(PointsmanError, match="pointsman apply"):
        await world.gateway.plan(plan(pay(), expect=refunded(10)))


async def test_a_plan_sent_again_keeps_the_votes_for_its_revision(world):
    await world.open(f"default: medium\n{CONTRACTS}")
    task = await world.gateway.plan(plan(pay()))
    await world.vote(task.id, verdict="turn_back")
    await world.gateway.plan(plan(pay()))
    await world.approve(task.id, "olga")
    assert (await world.gateway.plan(plan(pay()))).replayed
    await world.approve(task.id, "piet")
    await world.reaches(task.id, "resolved")


@pytest.mark.parametrize("told_by", ["its agent", "a person"])
async def test_a_step_that_runs_elsewhere_is_waited_for_and_not_undone(world, told_by):
    await world.open(ALLOW)
    task = await world.gateway.plan(plan(pay(), pay("two", order="B2"), drive="agent"))
    await world.refund()
    step = await world.gateway.passport("refund", {"order_id": "B2", "amount": 10})
    if told_by == "its agent":
        await let_time_pass(world, task.id, 30)
        await world.gateway.report(step.id, succeeded=True, result={"id": "R2"})
    else:
        await let_time_pass(world, task.id, 61)
        assert (await world.reaches(task.id, "blocked"))["next"] == [f"pointsman show {step.id}"]
        await world.change(Resolve(action=step.id, seen=(await world.show(step.id))["marker"], happened=True))
    await world.reaches(task.id, "resolved")
    assert world.shop.cancelled == []
    await assert_verifies(world)


async def test_revoking_an_agent_turns_its_plans_back(world):
    await world.open(REVIEW)
    await world.change(EnrolAgent(name="agent", tools=("*",), token="ab" * 32))
    world.shop.faults["refund"] = [gate := asyncio.Event()]
    running, held = (
        await world.gateway.plan(plan(pay(), CLOSE)),
        await world.gateway.plan(plan(pay(amount=5))),
    )
    await world.approve(running.id)
    await until(lambda: "refund" in world.shop.calls)
    await world.change(RevokeAgent(name="agent"))
    gate.set()
    await world.reaches((await world.show(running.id))["steps"][0]["action"], "succeeded")
    assert [(await world.show(each.id))["state"] for each in (running, held)] == ["turned_back"] * 2
    assert ([each["id"] for each in await world.service.pending()], world.shop.closed) == ([running.id], [])
    await assert_verifies(world)


@pytest.mark.parametrize(("retries", "state"), [(0, "rolled_back"), (1, "turned_back")])
async def test_a_revoked_agents_plan_is_rolled_back_but_never_retried(world, retries, state):
    await world.open(ALLOW)
    await world.change(EnrolAgent(name="agent", tools=("*",), token="ab" * 32))
    world.shop.faults["cancel_refund"] = [gate := asyncio.Event()]
    task = await world.gateway.plan(
        plan(pay(), expect=refunded(99), retries={"expectation": retries}), wait=0
    )
    await until(lambda: "cancel_refund" in world.shop.calls)
    await world.change(RevokeAgent(name="agent"))
    gate.set()
    await world.reaches((await world.reaches(task.id, state))["steps"][0]["undo_action"], "succeeded")
    assert len(world.shop.refunds) == 1
    await assert_verifies(world)


async def test_a_person_closes_a_blocked_task_and_its_verdict_stands(world):
    await world.open(ALLOW)
    world.shop.faults["cancel_refund"] = ["declined"]
    task = await world.gateway.plan(plan(pay(), expect=refunded(99)))
    assert f"pointsman task close {task.id}" in (await world.show(task.id))["next"]
    await take_over(world, task.id, close=True)
    view = await world.show(task.id)
    assert (view["state"], view["verdict"], await world.service.pending()) == ("closed", "blocked", [])
    assert (await world.refund(5, task=task.id)).state == "denied"
    with pytest.raises(PointsmanError, match="only a blocked task"):
        await take_over(world, task.id)
    assert (len(world.shop.refunds), world.shop.cancelled) == (1, [])
    await assert_verifies(world)


async def test_a_task_is_not_closed_while_it_runs_nor_over_an_unknown_outcome(world):
    await world.open(ALLOW)
    world.shop.faults["refund"] = ["reply lost"]
    unknown = await world.gateway.plan(plan(pay()))
    running = await world.gateway.plan(plan(CLOSE | {"bind": {}}, drive="agent"))
    for task, words in ((unknown, "Settle it first"), (running, "blocked or rejected")):
        with pytest.raises(PointsmanError, match=words):
            await take_over(world, task.id, close=True)


async def test_a_half_done_plan_that_people_turned_back_binds_its_agent_until_it_is_closed(world):
    await world.open(ALLOW)
    task = await world.gateway.plan(plan(pay(), CLOSE, drive="agent", other_writes="deny"))
    await world.refund()
    await world.halt()
    await world.resume()
    await world.reaches(task.id, "held")
    await world.vote(task.id, verdict="turn_back")
    assert [each["id"] for each in await world.service.pending()] == [task.id]
    assert (await world.refund(5)).state == "denied"
    await take_over(world, task.id, close=True)
    assert (await world.refund(5)).state == "succeeded"
    await assert_verifies(world)
