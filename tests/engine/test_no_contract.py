"""Never twice, for a tool of which nothing is known. Each test's other case is its control."""

import asyncio

import pytest

from pointsman import Conflict, PointsmanError
from pointsman.rules.governance import Resolve
from tests.support.plans import assert_verifies, pay, plan
from tests.support.world import until

BUDGET = "budgets: [{name: one, tool: refund, limit: 1, window: 1h}]"
UNDO = "undo: {tool: cancel_refund, args: {refund_id: result.id}}"


def policy(contract="", more=""):
    return f"default: allow\ntools: {{refund: {{{contract}}}}}\n{more}"


async def resolve(world, action, happened):
    seen = (await world.show(action))["marker"]
    await world.change(Resolve(action=action, seen=seen, happened=happened))


async def test_an_error_does_not_rule_out_an_effect(world):
    await world.open(policy())
    world.shop.faults["refund"] = ["error after effect"]
    first = await world.refund()
    assert (first.state, first.effect, first.error) == ("failed", "not_ruled_out", "the database went away")
    assert await world.service.pending() == []
    for key in (None, "new"):
        retry = await world.refund(key=key)
        assert [twin["id"] for twin in (await world.show(retry.id))["twins"]] == [first.id]
        await world.gateway.withdraw(retry.id)
    assert (await world.refund(order="B2")).state == "succeeded"
    world.clock.advance("25h")
    assert (await world.refund()).state == "succeeded"
    await assert_verifies(world)


async def test_no_number_of_withdrawn_retries_hides_the_error(world):
    await world.open(policy())
    world.shop.faults["refund"] = ["error after effect"]
    await world.refund()
    for _ in range(20):
        await world.gateway.withdraw((await world.refund()).id)
    assert len(world.shop.refunds) == 1


@pytest.mark.parametrize("contract", ["idempotent: true", "repeat_window: 0s", "failed_when: 'true'"])
async def test_a_retry_just_runs_where_the_contract_says_that_it_may(world, contract):
    await world.open(policy(contract))
    world.shop.faults["refund"] = ["declined"]
    assert [(await world.refund()).state for _ in range(2)] == ["failed", "succeeded"]


@pytest.mark.parametrize(("happened", "state"), [(True, "denied"), (False, "succeeded")])
async def test_its_budget_stays_spent_until_a_person_rules_the_effect_out(world, happened, state):
    await world.open(policy(more=BUDGET))
    world.shop.faults["refund"] = ["error after effect"]
    first, *others = [await world.refund(order=f"A{n}") for n in range(5)]
    assert ({each.code for each in others}, len(world.shop.refunds)) == ({"budget"}, 1)
    await resolve(world, first.id, happened)
    assert (await world.refund(order="B2")).state == state
    await assert_verifies(world)


@pytest.mark.parametrize("happened", [True, False])
async def test_a_plan_neither_retries_such_a_step_nor_claims_a_rollback(world, happened):
    await world.open(policy("undo: {tool: cancel_refund, args: {refund_id: args.order_id}}"))
    world.shop.faults["refund"] = ["", "error after effect"]
    task = await world.gateway.plan(plan(pay(), pay("two", order="B2"), retries={"step": 2 * (not happened)}))
    assert (task.verdict, len(world.shop.refunds), world.shop.cancelled) == ("blocked", 2, ["A1"])
    await resolve(world, (await world.show(task.id))["steps"][1]["action"], happened)
    await world.reaches(task.id, "rolled_back" if happened else "resolved")
    assert world.shop.cancelled == (["A1", "B2"] if happened else ["A1"])
    await assert_verifies(world)


async def cancelled_refund(world):
    world.shop.faults["refund"] = [gate := asyncio.Event()]
    sent = len(world.shop.calls)
    call = asyncio.create_task(world.refund())
    await until(lambda: len(world.shop.calls) > sent)
    call.cancel()
    gate.set()
    action = (await world.log(state="running"))[-1]["id"]
    await world.reaches(action, "succeeded")
    return action


async def test_a_result_that_was_never_heard_is_owed_once(world):
    await world.open(policy("repeat_window: 1s"))
    first = await cancelled_refund(world)
    world.clock.advance("1h")
    again = await world.refund()
    assert (again.id, again.replayed, again.result["id"]) == (first, True, "R1")
    assert (await world.refund()).result["id"] == "R2"


@pytest.mark.parametrize("since", ["nothing", "a day", "a write", "an undo"])
async def test_what_ends_the_debt_for_a_tool_whose_repeats_are_meant(world, since):
    await world.open(policy(f"repeat_window: 0s, {UNDO}"))
    first = await cancelled_refund(world)
    if since == "a day":
        world.clock.advance("24h")
    elif since == "a write":
        await world.gateway.call("close_ticket", {"ticket": "T7"})
    elif since == "an undo":
        await world.approve(undo := (await world.service.undo(first, "olga"))["id"])
        await world.reaches(undo, "succeeded")
    assert (await world.refund()).replayed == (since == "nothing")


@pytest.mark.parametrize(
    ("contract", "retry", "held"),
    [
        ("", {"args": {"note": "again"}}, True),
        ("", {"key": "another"}, True),
        ("", {"order": "B2", "agent": "other"}, False),
        ("repeat_window: 0s", {"order": "B2"}, False),
        ("resource: args.order_id", {"order": " a1", "agent": "other"}, True),
        ("resource: args.order_id, repeat_window: 0s", {"amount": 9}, True),
        ("resource: args.order_id", {"order": "B2"}, False),
        ("once_per: args.order_id", {"order": "B2"}, False),
    ],
)
async def test_a_write_beside_an_unknown_outcome_is_held_with_its_twin(world, contract, retry, held):
    await world.open(policy(contract))
    world.shop.faults["refund"] = ["reply lost"]
    first, second = await world.refund(), await world.refund(**retry)
    assert (first.state, second.state) == ("unknown_manual", "held" if held else "succeeded")
    if held:
        (twin,) = (await world.show(second.id))["twins"]
        assert (twin["id"], twin["args"]["order_id"]) == (first.id, "A1")
        await world.approve(second.id)
        await world.reaches(second.id, "succeeded")
    await assert_verifies(world)


async def test_a_reviewer_is_shown_a_twin_that_appeared_during_the_review(world):
    await world.open(policy(more="rules: [{when: args.amount > 10, then: gentle}]"))
    held = await world.refund(20)
    world.shop.faults["refund"] = ["reply lost"]
    first = await world.refund()
    with pytest.raises(PointsmanError, match="changed since it was shown"):
        await world.approve(held.id)
    assert (await world.show(held.id))["twins"][0]["id"] == first.id


@pytest.fixture
def paid(world):
    async def opened(once_per):
        await world.open(policy(f"once_per: {once_per}"))
        return register()

    def register():
        payments = []
        world.gateway.tool(lambda order, line=1, note="": payments.append(order), name="refund")
        return payments

    opened.again = register
    return opened


@pytest.mark.parametrize(
    ("first", "second", "state"),
    [
        *[(42, other, "duplicate") for other in ("42", 42.0, " 42\n", [42])],
        *[("A1", other, "duplicate") for other in ("A1 ", "\u00a0A1", "A\u200b1", "\ufeffA1\ufe0f")],
        ("caf\u00e9", "cafe\u0301", "duplicate"),
        ("A1", "a1", "held"),
        ("a1", "A1 ", "held"),
        (42, "042", "succeeded"),
        (2**53, 2**53 + 1, "succeeded"),
        ("A 1", "A1", "succeeded"),
    ],
)
async def test_business_keys_compare_as_people_read_them(world, paid, first, second, state):
    await paid("args.order")
    await world.gateway.call("refund", {"order": first})
    try:
        assert (await world.gateway.call("refund", {"order": second, "note": "again"})).state == state
    except Conflict as conflict:
        assert conflict.code == state
    await assert_verifies(world)


@pytest.mark.parametrize(
    ("before", "after", "keeps_values"),
    [
        ("args.order", "[args.order]", True),
        ("args.order", "[args.order]", False),
        ("[args.order, args.line]", "[args.line, args.order]", True),
        ("[args.order, args.line]", "[args.line, args.order]", False),
        ("[args.order, args.line]", "args.order", True),
        ("args.line", "args.order", True),
    ],
)
async def test_business_keys_outlast_a_change_of_once_per(world, paid, before, after, keeps_values):
    await paid(f"{before}, keep_values: {str(keeps_values).lower()}")
    await world.gateway.call("refund", {"order": "A1", "line": 1})
    await world.apply(policy(f"once_per: {after}"))
    await world.restart()
    payments = paid.again()
    with pytest.raises(Conflict):
        await world.gateway.call("refund", {"order": "A1", "line": 1, "note": "again"})
    await world.gateway.call("refund", {"order": "B2", "line": 1})
    assert payments == ["B2"]
    await assert_verifies(world)


async def test_a_budgets_shares_compare_as_people_read_them(world):
    await world.open(policy(more=BUDGET.replace("limit", "per: args.order_id, limit")))
    assert [(await world.refund(order=order)).code for order in ("A1", "A1 ", "B2")] == [None, "budget", None]
    await assert_verifies(world)


async def test_what_was_handed_over_is_not_repeated_by_the_gateway(world):
    await world.open(policy())
    action = await world.gateway.passport("refund", {"order_id": "A1", "amount": 10})
    await world.gateway.report(action.id, succeeded=True)
    with pytest.raises(PointsmanError, match="ran elsewhere"):
        await world.gateway.repeat(action.id)
    assert world.shop.calls == []


@pytest.mark.parametrize(("said", "next_call"), [({}, "denied"), ({"no_effect": True}, "handed_over")])
async def test_a_reported_failure_frees_its_budget_only_if_it_did_nothing(world, said, next_call):
    await world.open(policy(more=BUDGET))
    first = await world.gateway.passport("refund", {"order_id": "A1", "amount": 10})
    await world.gateway.report(first.id, succeeded=False, error="502", **said)
    assert (await world.gateway.passport("refund", {"order_id": "B2", "amount": 10})).state == next_call
    await assert_verifies(world)
