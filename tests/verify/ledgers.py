"""Ledgers that the real engine writes, which both verifiers are given."""

import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

from msgspec.structs import replace

from pointsman.audit import export
from pointsman.audit.keyring import LogKeys
from pointsman.keys.keys import Key
from pointsman.ledger.note import b64
from pointsman.rules.governance import Enrol, Invite, Redeem, Resolve, Revoke, RotateKey
from tests.support.world import World
from tests.verify.forger import Given, checkpoint_of, proof_of, trust_of
from tests.verify.signers import Issuer, Passkey

POLICY = """
default: allow
tools:
  get_order: {effect: read}
  find_refunds: {effect: read}
  refund:
    resource: args.order_id
    once_per: args.order_id
    failed_when: error.contains("declined")
    disclose: [amount]
    undo: {tool: cancel_refund, args: {refund_id: result.id}}
  close_ticket:
    failed_when: error.contains("declined")
rules:
  - {tool: refund, when: args.amount > 100, then: medium}
  - {tool: refund, when: args.amount > 5000, then: deny}
"""
BUDGET = "budgets: [{name: refunds, tool: refund, per: agent.name, sum: args.amount, limit: 150, window: 1h}]"
LOOKUP = """    lookup:
      tool: find_refunds
      args: {order_id: args.order_id}
      found: size(result.refunds) > 0
      value: result.refunds[0]
"""
WITH_LOOKUP = POLICY.replace("    disclose:", f"{LOOKUP}    disclose:")
PLAN = {
    "title": "Refund order P1 and close its ticket",
    "steps": [
        {"id": "pay", "tool": "refund", "args": {"order_id": "P1", "amount": 420}},
        {
            "id": "close",
            "tool": "close_ticket",
            "args": {"ticket": "T7"},
            "bind": {"refund_id": "steps.pay.id"},
        },
    ],
    "expect": [{"tool": "get_order", "args": {"order_id": "P1"}, "that": "result.refunded == 420"}],
}


@asynccontextmanager
async def opened(policy=POLICY):
    with tempfile.TemporaryDirectory() as folder:
        world = World(Path(folder), ".pointsman/store.db")
        async with world.stack:
            yield await world.open(policy)


async def approved(world, order="A1", amount=500):
    action = await world.refund(amount, order)
    await world.approve(action.id, "olga", "piet")
    await world.reaches(action.id, "succeeded")
    return action.id


async def planned(world, verdict="resolved"):
    if verdict == "rolled_back":
        world.shop.faults["close_ticket"].append("declined")
    task = await world.gateway.plan(PLAN, agent="support", key=verdict)
    await world.approve(task.id, "olga", "piet")
    await world.reaches(task.id, verdict)
    return task.id


async def every_outcome(world):
    """The ID of an action in each state that it can rest in."""
    made = {"succeeded": (await world.refund(10, "B1")).id, "denied": (await world.refund(9000, "B2")).id}
    made |= {"held": (await world.refund(500, "B3")).id, "rejected": (await world.refund(500, "B4")).id}
    await world.vote(made["rejected"], "piet", "turn_back")
    world.shop.faults["refund"] += ["declined", "reply lost", "reply lost"]
    for state, order in (("failed", "B5"), ("unknown_manual", "B6"), ("resolved", "B7")):
        made[state] = (await world.refund(10, order, wait=0)).id
        await world.reaches(made[state], state.replace("resolved", "unknown_manual"))
    seen = await world.service.runtime.store.read(lambda tx: tx.action(made["resolved"]).last)
    await world.change(Resolve(action=made["resolved"], seen=seen, happened=True))
    made["edited"] = (await world.refund(600, "B8")).id
    await world.edit(made["edited"], {"amount": 300})
    await world.approve(made["edited"], "piet")
    await world.reaches(made["edited"], "succeeded")
    await world.halt()
    made["halted"] = (await world.refund(10, "B9")).id
    await world.resume()
    made["undone"] = (await world.refund(20, "B10", {"note": "naïve 😀 1e21"})).id
    undo = await world.service.undo(made["undone"], "olga")
    await world.approve(undo["id"])
    await world.reaches(undo["id"], "succeeded")
    await world.change(Revoke(name="otto"))
    return made


async def with_other_keys(world, algorithm="ES256"):
    """Olga votes with a passkey that an invitation enrolled, and Piet through an outside issuer."""
    link, passkey, issuer = Key(), Passkey(), Issuer(algorithm)
    await world.change(Enrol(name="piet", roles=("professional",), keys=(issuer.line,)))
    await world.change(Invite(name="olga", roles=("owner",), key=link.line, expires=2**46))
    redeem = Redeem(name="olga", key=passkey.line)
    signature = b64(link.sign(redeem.statement(world.service.runtime.store.governance.origin)))
    await world.change(replace(redeem, signature=signature))
    world.keys |= {"olga": passkey, "piet": issuer}


async def rotate(world):
    runtime = world.service.runtime
    public, _ = LogKeys(runtime.config.private_folder).make(runtime.store.governance.origin)
    await world.change(RotateKey(log_key=public))


async def honest():
    given = {}
    async with opened() as world:
        early = await checkpoint_of(world)
        subjects = await every_outcome(world) | {"rolled back": await planned(world, "rolled_back")}
        subjects |= {"plan": await planned(world), "ledger": None}
        trust, runtime = await trust_of(world), world.service.runtime
        for name, subject in subjects.items():
            for disclose in ("all", "none"):
                proof = await proof_of(world, subject, [disclose], [early])
                given[f"{name}, disclosing {disclose}"] = Given(proof, trust, outside=(early,))
        receipt = await export.receipt(runtime.store, runtime.engine.checkpoints, subjects["succeeded"])
        given["a receipt"] = Given(receipt, trust)
    for algorithm in ("ES256", "RS256"):
        async with opened() as world:
            await with_other_keys(world, algorithm)
            action = await approved(world)
            given[f"a passkey and {algorithm}"] = Given(await proof_of(world, action), await trust_of(world))
    async with opened(POLICY + BUDGET) as world:
        world.shop.faults["refund"].append("declined")
        for order in "CDE":
            await world.refund(70, order)
        before = await proof_of(world)
        await rotate(world)
        given["signed by a key since retired"] = Given(before, await trust_of(world))
        given["signed by the new key"] = Given(await proof_of(world), await trust_of(world))
    async with opened(POLICY.replace("    disclose:", "    key_arg: key\n    disclose:")) as world:
        world.shop.faults["refund"].append("request lost")
        await world.reaches((await world.refund()).id, "succeeded")
        given["sent again safely"] = Given(await proof_of(world), await trust_of(world))
    return given
