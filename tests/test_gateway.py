"""What the Python door takes from its caller."""

import asyncio
import gc
import math
import sys
import weakref
from contextvars import ContextVar
from datetime import date
from decimal import Decimal
from http import HTTPMethod, HTTPStatus

import pytest

from pointsman import PointsmanError
from tests.support.world import until


@pytest.mark.parametrize("wrong", [{"agent": 7}, {"person": 7}, {"key": 7}, {"task": 7}, {"person": "a\nb"}])
async def test_a_name_that_is_not_one_is_refused_before_anything_is_recorded(world, wrong):
    await world.open("default: gentle")
    plan = {"title": "t", "steps": [{"id": "s", "tool": "close_ticket", "args": {"ticket": "T"}}]}
    for attempt in (world.refund(**wrong), world.gateway.plan(plan, **wrong)):
        with pytest.raises(PointsmanError):
            await attempt
    assert await world.service.pending() == []


async def test_a_tool_sees_its_own_callers_context_variables_although_calls_share_a_commit(world):
    await world.open("default: allow")
    customer = ContextVar("customer", default="nobody")

    @world.gateway.tool
    async def whose(n: int) -> str:
        return customer.get()

    async def call(n):
        customer.set(f"customer {n}")
        return (await world.gateway.call("whose", {"n": n})).result

    assert await asyncio.gather(*map(call, range(3))) == ["customer 0", "customer 1", "customer 2"]


@pytest.mark.parametrize(
    ("condition", "replayed"),
    [("args.amount == 10", 1), ("args.card.pin.startsWith('4')", 0), ("args['card'].pin == '4711'", 0)],
)
async def test_trying_rules_on_recorded_calls_tells_nothing_of_a_secret(world, condition, replayed):
    await world.open("default: allow\ntools: {refund: {secrets: [pin]}}")
    await world.refund(args={"card": {"pin": "4711"}})
    told = await world.service.replay({"default": "allow", "rules": [{"when": condition, "then": "deny"}]})
    assert (told["replayed"], told["different"], told["without_values"]) == (replayed, replayed, 1 - replayed)


@pytest.mark.parametrize("beside", ["plain", "naïve", 1.5])
async def test_an_enum_of_text_or_numbers_is_its_value(world, beside):
    await world.open("default: allow")

    @world.gateway.tool
    async def echo(**args):
        return args

    action = await world.gateway.call("echo", {"status": HTTPStatus.OK, HTTPMethod.GET: beside})
    assert action.result == {"status": 200, "GET": beside}


@pytest.mark.parametrize("odd", [b"x", {1}, Decimal(1), date(2026, 1, 1), float("nan"), {1: 2}, "\ud800"])
async def test_an_argument_that_json_would_alter_is_refused(world, odd):
    await world.open("default: allow")
    action = await world.refund(args={"note": odd})
    assert (action.state, action.code) == ("denied", "invalid_arguments")
    assert action.reason.startswith("In the arguments")


@pytest.mark.skipif(sys.version_info < (3, 12), reason="Eager tasks came with Python 3.12")
async def test_it_works_on_a_loop_that_starts_tasks_eagerly(world):
    (loop := asyncio.get_running_loop()).set_task_factory(asyncio.eager_task_factory)
    try:
        await world.open("default: allow\nrules: [{when: args.amount > 100, then: gentle}]")
        actions = await asyncio.gather(*(world.refund(amount) for amount in (1, 2, 3, 200)))
        assert [action.state for action in actions] == [*["succeeded"] * 3, "held"]
        await world.approve(actions[-1].id)
        assert (await world.gateway.wait(actions[-1].id)).state == "succeeded"
    finally:
        loop.set_task_factory(None)


async def test_calls_that_would_wait_for_ever_leave_no_timer_each(world):
    await world.open("default: allow")
    for amount in range(8):
        await world.refund(amount, wait=math.inf)
        await asyncio.sleep(0.011)
    far_off = [tick for tick in world.gateway._runtime.ctx.alarms._by_tick if tick > 1e10]
    assert 1 <= len(far_off) <= 2


async def test_a_cancelled_callers_context_is_collected(world):
    class Visit:
        pass

    visit, seen = ContextVar("visit"), []

    async def call():
        visit.set(Visit())
        visit.get().task = asyncio.current_task()
        seen.append(weakref.ref(visit.get()))
        await world.refund()

    await world.open("default: allow")
    world.shop.faults["refund"] = [gate := asyncio.Event()]
    task = asyncio.create_task(call())
    await until(lambda: world.shop.calls)
    task.cancel()
    await asyncio.wait([task])
    gate.set()
    await world.stop()
    del task, world.gateway
    await until(lambda: gc.collect() >= 0 and seen[0]() is None, seconds=20)
