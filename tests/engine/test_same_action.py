"""The three ways in which a request is recognised as an action that exists."""

import asyncio

import pytest

from pointsman import Conflict, PointsmanError

ONCE = "default: allow\ntools: {refund: {once_per: args.order_id}}"


async def test_a_callers_key_returns_the_first_result(world):
    await world.open("default: allow")
    first = await world.refund(key="k")
    await world.restart()
    again = await world.refund(key="k")
    assert (again.id, again.result, again.replayed, first.replayed) == (first.id, first.result, True, False)
    assert len(world.shop.refunds) == 1
    await world.refund(key="another")
    await world.refund(key="k", agent="other")
    assert len(world.shop.refunds) == 3


async def test_a_key_with_other_arguments_names_those_that_differ(world):
    await world.open("default: allow")
    first = await world.refund(10, key="k")
    with pytest.raises(Conflict, match=r"differ in amount, note\.") as conflict:
        await world.refund(11, key="k", args={"note": "x"})
    assert (conflict.value.code, conflict.value.action.id) == ("key_conflict", first.id)
    assert len(world.shop.refunds) == 1


@pytest.mark.parametrize(
    ("policy", "payments"), [(ONCE, 2), ("default: allow", 3)], ids=["guarded", "control"]
)
async def test_a_retry_with_a_new_key_and_a_reworded_note_pays_once(world, policy, payments):
    await world.open(policy)
    await world.refund(key="1", args={"note": "damaged"})
    await asyncio.gather(world.refund(key="2", args={"note": "it was damaged"}), return_exceptions=True)
    assert (await world.refund(order="B2")).state == "succeeded"
    assert len(world.shop.refunds) == payments


async def test_another_agent_learns_only_the_id_and_state(world):
    await world.open(ONCE)
    first = await world.refund()
    with pytest.raises(Conflict) as conflict:
        await world.refund(agent="other")
    told = conflict.value.action
    assert (conflict.value.code, told.id, told.state, told.result) == (
        "duplicate",
        first.id,
        "succeeded",
        None,
    )
    for way in (world.gateway.wait, world.gateway.withdraw, world.gateway.repeat):
        with pytest.raises(PointsmanError, match="another agent's"):
            await way(first.id, agent="other")


async def test_a_key_that_joined_an_action_keeps_meaning_it(world):
    await world.open(ONCE)
    first = await world.refund(key="1")
    assert (await world.refund(key="2")).id == first.id
    with pytest.raises(Conflict, match="differ in order_id"):
        await world.refund(order="B2", key="2")


async def test_with_no_key_an_identical_call_is_a_duplicate_that_carries_the_result(world):
    await world.open("default: allow")
    first = await world.refund()
    with pytest.raises(Conflict) as conflict:
        await world.gateway.call("refund", {"amount": 10, "order_id": "A1"})
    assert (conflict.value.code, conflict.value.action.result) == ("duplicate", first.result)
    assert len(world.shop.refunds) == 1


@pytest.mark.parametrize("contract", ["repeat_window: 0s", "idempotent: true"])
async def test_a_tool_may_be_declared_free_to_repeat(world, contract):
    await world.open(f"default: allow\ntools: {{refund: {{{contract}}}}}")
    assert (await world.refund()).id != (await world.refund()).id
    assert len(world.shop.refunds) == 2


async def test_identical_calls_in_two_processes_at_once_are_one_action(world):
    await world.open(ONCE)
    gateways = [world.gateway, await world.start()]
    calls = [gateways[n % 2].call("refund", {"order_id": "A1", "amount": 1}) for n in range(20)]
    actions = await asyncio.gather(*calls)
    assert {(a.id, a.state) for a in actions} == {(actions[0].id, "succeeded")}
    assert (len(world.shop.refunds), sum(not a.replayed for a in actions)) == (1, 1)


async def test_a_caller_that_was_told_to_wait_hears_the_outcome_once(world):
    await world.open("default: gentle")
    held = await world.refund()
    assert (await world.refund()).id == held.id
    await world.approve(held.id)
    await world.reaches(held.id, "succeeded")
    heard = await world.refund()
    assert (heard.id, heard.result["id"]) == (held.id, "R1")
    with pytest.raises(Conflict):
        await world.refund()


async def test_a_deliberate_repeat_is_one_new_action(world):
    await world.open("default: allow")
    first = await world.refund()
    second, third = await world.gateway.repeat(first.id), await world.gateway.repeat(first.id)
    assert first.id != second.id == third.id
    assert len(world.shop.refunds) == 2


async def test_a_repeat_against_once_per_needs_a_person(world):
    await world.open(ONCE)
    repeat = await world.gateway.repeat((await world.refund()).id)
    assert (repeat.state, len(world.shop.refunds)) == ("held", 1)
    await world.approve(repeat.id)
    assert (await world.gateway.wait(repeat.id)).result["id"] == "R2"


async def test_a_denial_and_a_definite_failure_use_up_no_business_key(world):
    await world.open(
        "default: allow\nrules: [{when: args.amount > 99, then: deny}]\n"
        "tools: {refund: {once_per: args.order_id, failed_when: error == 'declined'}}"
    )
    world.shop.faults["refund"] = ["declined"]
    actions = [await world.refund(100, key="k"), await world.refund(5, key="k"), await world.refund(5)]
    assert [a.state for a in actions] == ["denied", "failed", "succeeded"]
    assert actions[1].error == "declined"


async def test_a_retry_during_a_halt_hears_what_really_happened(world):
    await world.open("default: allow")
    first = await world.refund(key="k")
    await world.halt()
    assert (await world.refund(key="k")).result == first.result
    assert (await world.refund(key="new")).code == "halted"


async def test_ids_past_two_to_the_53_stay_distinct_and_exact(world):
    await world.open("default: allow\ntools: {refund: {once_per: args.amount, disclose: [amount]}}")
    await world.refund(2**53)
    await world.refund(2**53 + 1)
    assert [r["amount"] for r in world.shop.refunds] == [2**53, 2**53 + 1]


async def test_an_exclusive_resource_has_one_unsettled_action(world):
    await world.open("tools: {refund: {resource: args.order_id, exclusive: true}}")
    first, second, elsewhere = await world.refund(1), await world.refund(2), await world.refund(2, "B2")
    assert [a.state for a in (first, second, elsewhere)] == ["held", "denied", "held"]
    assert first.id in second.reason
    await world.gateway.withdraw(first.id)
    assert (await world.refund(2)).state == "held"


@pytest.mark.parametrize("ruling", ["allow", "gentle"])  # a hold writes its rows before the batch ends
async def test_a_key_that_comes_several_times_in_one_commit_is_one_action(world, ruling):
    await world.open(f"default: {ruling}")
    actions = await asyncio.gather(*(world.refund(key=f"k{n % 3}") for n in range(12)))
    assert len({action.id for action in actions}) == 3
    assert len(world.shop.refunds) == (3 if ruling == "allow" else 0)
