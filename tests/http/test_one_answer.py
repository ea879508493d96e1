"""Every way in gives the same answer, which is the stricter one."""

import asyncio

import pytest

from pointsman import Client, PointsmanError
from pointsman.chat.orders import order_in
from pointsman.config.load import load_config
from pointsman.http.app import serving
from pointsman.keys.tokens import token_digest
from pointsman.mcp.own_tools import OWN_TOOLS, OwnCall
from pointsman.rules.governance import Enrol, EnrolAgent
from pointsman.service.agents import AgentService
from pointsman.service.chat import About, obey
from pointsman.service.tenants import Tenants
from tests.console.conftest import Console, store_location  # noqa: F401
from tests.http.running import Server

PLAN = {"title": "Pay", "steps": [{"id": "pay", "tool": "refund", "args": {"order_id": "A", "amount": 1}}]}


async def test_an_agent_follows_only_its_own_tasks(world):
    await world.open("default: gentle\nwait: 1ms")
    await world.change(EnrolAgent(name="bot", tools=("*",), token=token_digest("token")))
    own, anothers = [(await world.gateway.plan(PLAN | {"title": a}, agent=a)).id for a in ("bot", "other")]
    nobodys = (await world.service.open_task("Mend it", "olga", "gentle"))["id"]
    async with Tenants.open(load_config(world.path)) as tenants, serving(tenants, "127.0.0.1", 0):
        wait, runtime = OWN_TOOLS["pointsman_wait"].call, tenants.runtimes["default"]
        with Client(tenants.url, "token") as client:
            for follow in (
                lambda task: world.gateway.task(task, agent="bot"),
                lambda task: asyncio.to_thread(client.task, task),
                lambda task: wait(AgentService(runtime, "bot"), OwnCall("pointsman_wait", {"id": task})),
            ):
                await follow(own)
                for task in (anothers, nobodys):
                    with pytest.raises(PointsmanError, match="agent's task"):
                        await follow(task)


@pytest.mark.parametrize("has_passkey", [True, False])
@pytest.mark.parametrize("way", ["rest", "console", "matrix"])
async def test_whoever_has_a_passkey_casts_no_unsigned_vote(world, way, has_passkey):
    console = await Console(world).open()
    key = world.keys["nina"] = world.keys.pop("vera")
    await world.enrol("vera", ["viewer"])
    keys = (key.line, "matrix @nina:x", *["webauthn elsewhere.example AA AA"] * has_passkey)
    await world.change(Enrol(name="nina", roles=("owner",), keys=keys))
    held, client = await world.refund(20), await console.client("nina")
    ballot = await console.ballot(held.id)
    if way == "rest":
        headers = {"Authorization": f"Bearer {Server.sign_in(console, key)}"}
        vote = {"vote": ballot | {"person": "nina"}}
        said = (await client.post(f"/v1/reviews/{held.id}/vote", json=vote, headers=headers)).text
    elif way == "console":
        said = (await client.post("/console/vote", json=ballot)).text
    else:
        reply = {"msgtype": "m.text", "body": "approve", "m.relates_to": {"m.in_reply_to": {"event_id": "$"}}}
        event = {"type": "m.room.message", "event_id": "$1", "sender": "@nina:x", "origin_server_ts": 1}
        about = About(ledger="", id=held.id, review=ballot["review"], digest=ballot["digest"], whole=True)
        order = order_in(event | {"content": reply})
        said = await world.service.runtime.store.write(lambda tx: obey(tx, order, about))
    is_held = (await world.show(held.id))["state"] == "held"
    assert (is_held, "has a passkey" in said) == (has_passkey, has_passkey), said
    if has_passkey:
        assert (await world.approve(held.id, "nina"))["state"] != "held"
