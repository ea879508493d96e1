"""A wrong clock, a damaged record and a night with no gateway stop no work."""

import pytest

from pointsman import Conflict
from tests.support.plans import assert_verifies
from tests.support.world import until

POLICY = """
default: allow
rules: [{when: args.amount > 100, then: gentle}]
budgets: [{name: few, tool: refund, limit: 2, window: 1h}]
"""


async def sql(world, statement, *parameters):
    await world.service.runtime.store.write(lambda tx: tx.query(statement, *parameters))


async def test_work_goes_on_as_usual_once_a_clock_that_was_ahead_is_right(world):
    await world.open(POLICY)
    world.clock.advance("30d")
    paid, held_then = await world.refund(), await world.refund(200)
    world.clock.put_right()
    held_now = await world.refund(300)
    assert (await world.show(held_now.id))["requested"][:10] == (await world.log())[0]["time"][:10]
    with pytest.raises(Conflict):
        await world.refund()
    assert [(await world.refund(n)).code for n in (11, 12)] == [None, "budget"]
    world.clock.advance("61m")
    for held in (held_then, held_now):
        assert (await world.show(held.id))["state"] == "expired"
    assert (await world.refund()).id != paid.id
    assert (await world.refund(13)).state == "succeeded"
    await assert_verifies(world)


@pytest.mark.parametrize("damage", ["subjects SET body = '{'", "entries SET sealed = '{'"])
async def test_one_unreadable_record_holds_up_no_other(world, damage):
    await world.open(POLICY)
    damaged, approved, left = [await world.refund(amount) for amount in (200, 300, 400)]
    position = int(damaged.id[1:].partition("-")[0])
    await sql(world, f"UPDATE {damage} WHERE tenant = ? AND position = ?", position)
    assert [each["id"] for each in await world.service.pending()] == [approved.id, left.id]
    await world.approve(approved.id)
    await world.reaches(approved.id, "succeeded")
    world.clock.advance("2h")
    await world.reaches(left.id, "expired")


@pytest.mark.parametrize("gateway_is_up", [False, True])
async def test_patience_runs_down_only_while_a_gateway_is_up(world, gateway_is_up):
    lookup = "{tool: find_refunds, args: {order_id: args.order_id}, found: size(result.refunds) > 0}"
    await world.open(
        f"default: allow\ntools: {{find_refunds: {{effect: read}}, refund: {{lookup: {lookup}}}}}"
    )
    world.shop.faults |= {"refund": ["reply lost"], "find_refunds": ["request lost"] * 1000}
    action = await world.refund(wait=0)
    await until(lambda: "find_refunds" in world.shop.calls)
    if not gateway_is_up:
        await world.stop()
    world.clock.advance("8h")
    if gateway_is_up:
        await world.reaches(action.id, "unknown_manual")
        return
    looks = len(world.shop.calls)
    await world.start()
    await until(lambda: len(world.shop.calls) > looks)
    world.shop.faults.clear()
    world.clock.advance("1m")
    await world.reaches(action.id, "succeeded")
