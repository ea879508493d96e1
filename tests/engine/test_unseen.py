"""Nothing that can change an effect passes a rule or a reviewer unseen, and no secret is seen."""

import json

import pytest

from pointsman.rules.governance import EnrolAgent, RevokeAgent
from pointsman.rules.tools import Reply, ToolName
from tests.support.plans import assert_verifies, pay, plan
from tests.support.world import TEAM
from tests.verify.forger import check, failed, proof_of, trust_of

GRADES = """
grades: {gentle: [finance]}
rules:
  - {tool: refund, when: args.order_id == 'A1', then: gentle}
  - {tool: refund, when: args.amount > 100, then: medium}
admin_grade: allow
default: allow
"""


@pytest.mark.parametrize("as_plan", [False, True])
@pytest.mark.parametrize(("order", "more"), [("A1", ["finance"]), ("B2", [])])
async def test_every_matching_rules_reviewers_are_needed(world, order, more, as_plan):
    await world.open(GRADES, TEAM | {"fay": ["finance"]})
    held = await (
        world.gateway.plan(plan(pay(amount=500, order=order))) if as_plan else world.refund(500, order)
    )
    assert (await world.show(held.id))["review"]["roles"] == ["owner", "professional", *more]
    await world.approve(held.id, "olga", "piet")
    if more:
        assert ((await world.show(held.id))["state"], world.shop.refunds) == ("held", [])
        await world.approve(held.id, "fay")
    await world.reaches(held.id, "resolved" if as_plan else "succeeded")
    await assert_verifies(world)


class Lenient:
    """Like a decoder that takes any field, in any letter case."""

    pinned = interruptible = True

    def __init__(self, name):
        self.name, self.calls = name, []
        schema = {"type": "object", "properties": {"amount": {}, "to": {"properties": {"iban": {}}}}}
        self.definition = {"name": name.name, "inputSchema": schema}

    async def reachable(self):
        return True

    async def call(self, args, relay=None):
        self.calls.append(args)
        return Reply("ok")


@pytest.mark.parametrize(
    ("tool", "more", "state"),
    [
        ("pay", {}, "succeeded"),
        *[("pay", {name: 9000}, "denied") for name in ("Amount", "amount ", "a_mount", "ａmount")],
        ("pay", {"to": {"iban": "DE1", "IBAN": "XX9"}}, "denied"),
        ("pay", {"total": 9000}, "held"),
        ("note", {"Amount": 9000}, "succeeded"),
    ],
)
async def test_an_undeclared_argument_passes_no_rule_unread(world, tool, more, state):
    await world.open(
        "default: allow\nrules: [{tool: pay, when: args.amount > 10 || args.to.iban != 'DE1', then: deny}]"
    )
    await world.gateway._runtime.engine.offer("bank", [lenient := Lenient(ToolName(tool, "bank"))])
    action = await world.gateway.call(tool, {"amount": 1, "to": {"iban": "DE1"}} | more)
    assert (action.state, len(lenient.calls)) == (state, state == "succeeded")


async def test_an_enrolled_agent_acts_for_its_person_and_a_revoked_one_not_at_all(world):
    await world.open("default: allow")
    await world.change(EnrolAgent(name="bot", person="piet", tools=("*",), token=""))
    assert (await world.show((await world.refund(agent="bot")).id))["person"] == "piet"
    assert (await world.refund(11, agent="bot", person="olga")).state == "denied"
    await world.change(RevokeAgent(name="bot"))
    assert ((await world.refund(12, agent="bot")).state, len(world.shop.refunds)) == ("denied", 1)
    await assert_verifies(world)


async def everything_shown(world, *actions):
    proof = await proof_of(world)
    assert not failed(check(proof, await trust_of(world)))
    return proof.decode() + json.dumps([await world.log(), *[await world.show(each) for each in actions]])


@pytest.mark.parametrize("field", ["password", "API_Token", "clientSecret", "passwords_checked"])
async def test_plain_credentials_are_masked_with_no_contract(world, field):
    await world.open("default: allow")
    action = await world.refund(args={"card": {"login": [{field: "hunter-two"}]}})
    assert "hunter-two" in action.result["receipt"]
    assert ("hunter-two" in await everything_shown(world, action.id)) == (field == "passwords_checked")
    assert "hunter-two" in json.dumps((await world.service.show(action.id, reveal=True))["args"])


async def test_a_credential_masks_no_other_argument_and_no_resource(world):
    await world.open("tools: {refund: {resource: args.order_id}}")
    view = await world.show((await world.refund(order="evil", args={"card": {"password": "evil"}})).id)
    assert (view["resource"], view["args"]["order_id"], view["masked"]) == ("evil", "evil", ["password"])


@pytest.mark.parametrize("declared", ["[pin]", "[]"])
async def test_a_declared_secret_is_followed_into_results_undos_and_later_steps(world, declared):
    undo = "{tool: lock, args: {code: args.pin}}"
    await world.open(f"default: allow\ntools: {{unlock: {{secrets: {declared}, undo: {undo}}}}}")
    world.gateway.tool(lambda pin: {"pin": pin, "sent": json.dumps(json.dumps(pin))}, name="unlock")
    world.gateway.tool(lambda code: f"locked with {code!r}", name="lock")
    action = await world.gateway.call("unlock", {"pin": 'tr0ub"dör\\/<&>\n'})
    await world.approve(undone := (await world.service.undo(action.id, "olga"))["id"])
    await world.reaches(undone, "succeeded")
    steps = [
        {"id": "one", "tool": "unlock", "args": {"pin": "tr0ub-two"}},
        {"id": "two", "tool": "lock", "bind": {"code": "steps.one.pin"}},
    ]
    assert (await world.gateway.plan({"title": "Lock", "steps": steps})).verdict == "resolved"
    assert ("tr0ub" in await everything_shown(world, action.id, undone)) == (declared == "[]")
