"""Small cases of faults that take two mishaps at once."""

import asyncio

import pytest
from msgspec.structs import replace

from pointsman.ledger.entries import Dispatched, Halted
from pointsman.rules.errors import StoreUnavailable
from pointsman.rules.governance import EVERYTHING, RESTORE
from tests.support.plans import assert_verifies
from tests.support.shop import CONTRACTS
from tests.support.world import until

LOOKS = """
default: allow
lease: 1s
tools:
  find_refunds: {effect: read}
  refund:
    lookup: {tool: find_refunds, args: {order_id: args.order_id}, found: size(result.refunds) > 0}
"""


async def doubt(world):
    world.shop.faults["refund"] = ["request lost"]
    action = (await world.refund(wait=0)).id

    async def looked():
        return (await world.show(action))["look"]

    await until(looked)
    return action


async def next_look(world):
    """Returns when it has begun. It answers once the event is set."""
    world.shop.faults["find_refunds"] = [gate := asyncio.Event()]
    await until(lambda: not world.shop.faults["find_refunds"])
    return gate


@pytest.mark.parametrize("caller", ["cancels", "stops waiting"])
async def test_a_result_is_owed_although_the_store_was_away_when_its_caller_left(world, caller):
    await world.open("default: allow")
    store = world.gateway._runtime.store
    world.shop.faults["refund"] = [gate := asyncio.Event()]
    call = asyncio.create_task(world.refund(wait=0.3))
    await until(lambda: world.shop.calls)
    store.fault = StoreUnavailable("The store is out of reach.")
    if caller == "cancels":
        call.cancel()
    await asyncio.wait([call])
    await store.idle()
    store.fault = None
    first = (await world.log())[-1]["id"]
    await until(lambda: world.service.runtime.store.read(lambda tx: tx.action(first).owed), 5)
    gate.set()
    await world.reaches(first, "succeeded")
    world.clock.advance("1h")
    assert ((await world.refund()).id, len(world.shop.refunds)) == (first, 1)


async def test_a_look_that_began_under_a_wrong_clock_proves_no_absence(world):
    await world.open(LOOKS + "    settles_within: 1h")
    action = await doubt(world)
    waiting = await next_look(world)
    world.shop.faults["find_refunds"] = [gate := asyncio.Event()]
    waiting.set()
    await until(lambda: world.service.runtime.store.read(lambda tx: tx.action(action).due < tx.now + 500))
    world.clock.advance("30d")
    await until(lambda: not world.shop.faults["find_refunds"])
    world.clock.put_right()
    gate.set()
    await until(
        lambda: world.shop.calls[-1] != "find_refunds" or world.shop.calls.count("find_refunds") > 4, 9
    )
    assert ((await world.show(action))["state"], world.shop.calls.count("refund")) == ("in_doubt", 1)
    await assert_verifies(world)


async def test_a_look_that_was_put_off_under_a_wrong_clock_is_still_made(world):
    await world.open(LOOKS + "    give_up_after: 100d")
    action = await doubt(world)
    world.clock.advance("30d")
    await until(lambda: world.service.runtime.store.read(lambda tx: tx.action(action).due > tx.now + 5000))
    world.clock.put_right()
    world.shop.refunds.append({"id": "R1", "order_id": "A1"})
    await world.reaches(action, "succeeded")


@pytest.mark.parametrize(("halted_by", "state"), [("olga", "succeeded"), (RESTORE, "held")])
async def test_an_undo_that_a_store_may_have_forgotten_must_be_ordered_again(world, halted_by, state):
    await world.open(f"default: allow\n{CONTRACTS}")
    paid = await world.refund()
    await world.stop()
    undo = (await world.service.undo(paid.id, "olga", False))["id"]
    await world.approve(undo)
    await world.service.runtime.store.write(lambda tx: tx.append(Halted(scope=EVERYTHING, by=halted_by)))
    await world.start()
    await world.reaches(undo, state)
    assert len(world.shop.cancelled) == (state == "succeeded")
    if state == "held":
        await world.approve(undo)
        await world.reaches(undo, "succeeded")
    await assert_verifies(world)


async def test_a_write_that_left_no_entry_under_a_wrong_clock_does_not_spoil_the_ledger(world):
    await world.open("default: allow")
    await world.stop()
    store = world.service.runtime.store
    world.clock.advance("30d")
    await store.write(lambda _: None)
    world.clock.put_right()
    await world.halt()
    await assert_verifies(world)


async def test_patience_does_not_run_down_while_a_second_attempt_has_no_gateway(world):
    await world.open(LOOKS + "    give_up_after: 1h")
    action = await doubt(world)
    await world.stop()

    def send_again_and_vanish(tx):
        first = next(entry for _, entry in tx.history(tx.action(action)) if isinstance(entry, Dispatched))
        tx.append(replace(first, attempt=2, sender="gone"))

    await world.service.runtime.store.write(send_again_and_vanish)
    world.clock.advance("8h")
    looks = world.shop.calls.count("find_refunds")
    await world.start()

    async def state():
        return (await world.show(action))["state"]

    async def has_decided():
        return await state() == "unknown_manual" or world.shop.calls.count("find_refunds") > looks

    await until(has_decided)
    await until(lambda: not world.gateway._runtime.engine.scheduler.attends(action))
    assert await state() == "in_doubt"
