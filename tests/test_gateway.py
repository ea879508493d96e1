"""What the Python door takes from its caller."""

import asyncio
from contextvars import ContextVar
from datetime import date
from decimal import Decimal
from http import HTTPMethod, HTTPStatus

import pytest

from pointsman import PointsmanError


@pytest.mark.parametrize("wrong", [{"agent": 7}, {"person": 7}, {"key": 7}, {"task": 7}, {"person": "a\nb"}])
async def test_a_name_that_is_not_one_is_refused_before_anything_is_recorded(world, wrong):
    await world.open("default: gentle")
    plan = {"title": "t", "steps": [{"id": "s", "tool": "close_ticket", "args": {"ticket": "T"}}]}
    for attempt in (world.refund(**wrong), world.gateway.plan(plan, **wrong)):
        with pytest.raises(PointsmanError):
            await attempt
    assert await world.desk.pending() == []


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
    told = await world.desk.replay({"default": "allow", "rules": [{"when": condition, "then": "deny"}]})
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
