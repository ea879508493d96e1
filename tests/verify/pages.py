"""Writes the static pages' data by running the real engine: python -m tests.verify.pages"""

import asyncio
import itertools
import json
import re
from pathlib import Path

from pointsman.keys.keys import Key
from pointsman.ledger import entries as e
from pointsman.ledger.proof import encode_line
from pointsman.rules.reviews import Vote
from tests.support.world import until
from tests.verify import ledgers
from tests.verify.forger import Forger, check, checkpoint_of, proof_of, trust_of

FOLDER = Path(__file__).parents[2] / "docs/verifier"
CHOICES = {
    "grade": {
        "title": "The policy's ruling",
        "start": "medium",
        "options": {
            "allow": "allow: no review",
            "gentle": "gentle: an owner",
            "medium": "medium: an owner and a professional",
            "steep": "steep: those two and a public representative",
            "deny": "deny: no vote can lift it",
        },
    },
    "votes": {
        "title": "The votes",
        "start": "all",
        "options": {
            "all": "Every role passes",
            "short": "The last role has not voted yet",
            "twice": "One person tries to pass as owner and as professional",
            "veto": "The last role rejects it",
        },
    },
    "fault": {
        "title": "The upstream",
        "start": "none",
        "options": {
            "none": "It answers",
            "declined": "It declines",
            "lookup": "It pays, the reply is lost, and the contract has a lookup",
            "blind": "It pays, the reply is lost, and there is no lookup",
            "key": "The request is lost, and the contract has an idempotency key",
        },
    },
    "tampering": {
        "title": "The operator, who has the ledger's key",
        "start": "none",
        "options": {
            "none": "Hands over the proof as it is",
            "amount": "Discloses another amount",
            "vote": "Forges a vote",
            "send": "Sends it without authority, or once more",
            "rewrite": "Cuts it out of the ledger, and signs the rest again",
        },
    },
}
_TOOLS = "tools:\n  find_refunds: {effect: read}\n  refund:\n    once_per: args.order_id\n"
_FAULTS = {
    "none": ("", ""),
    "declined": ("declined", '    failed_when: error.contains("declined")\n'),
    "lookup": ("reply lost", ledgers.LOOKUP),
    "blind": ("reply lost", ""),
    "key": ("request lost", "    key_arg: key\n"),
}
_VOTERS = {"gentle": ["olga"], "medium": ["olga", "piet"], "steep": ["olga", "piet", "pia"]}


def combinations():
    return itertools.product(*(CHOICES[name]["options"] for name in ("grade", "votes", "fault")))


async def _cast(world, action_id, grade, votes):
    voters = _VOTERS.get(grade, [])
    if votes == "twice" and voters:
        review = (await world.show(action_id))["review"]
        for role in ("owner", "professional")[: len(voters)]:
            await asyncio.gather(
                world.service.vote(world.signed(review, "otto", role=role)), return_exceptions=True
            )
        return
    for voter in voters[:-1] if votes == "short" else voters:
        await world.vote(action_id, voter, "turn_back" if votes == "veto" and voter == voters[-1] else "pass")


async def lab_run(grade, votes, fault):
    happens, terms = _FAULTS[fault]
    policy = f"default: {grade}\n{_TOOLS}"
    async with ledgers.opened(policy + terms) as world:
        world.shop.faults["refund"].append(happens)
        action_id = (await world.refund(420, wait=0)).id
        await _cast(world, action_id, grade, votes)

        async def at_rest():
            action = await world.service.runtime.store.read(lambda tx: tx.action(action_id))
            return action.state not in ("ready", "running", "in_doubt") and action

        action = await until(at_rest)
        trust, outside, failures = await trust_of(world), [await checkpoint_of(world)], {}
        for tampering in CHOICES["tampering"]["options"]:
            forger = await Forger.of(world)
            if _tamper(forger, tampering, action, grade):
                found = check(
                    forger.whole().proof, trust, outside if tampering == "rewrite" else ()
                ).failures()
                failures[tampering] = [_plain(finding) for finding in found]
            else:
                failures[tampering] = None
        return {
            "state": action.state,
            "reason": _plain(action.reason),
            "sent": world.shop.calls.count("refund"),
            "paid": len(world.shop.refunds),
            "steps": [_step(row) for row in await world.log(id=action_id)],
            "failures": failures,
        }


def _tamper(forger, tampering, action, grade):
    """Returns whether there was anything to tamper with."""
    if tampering == "amount":
        forger.values[action.values_at]["args"].value["amount"] = 42
    elif tampering == "vote":
        if action.review is None:
            return False
        forger.cut(action.values_at + 1)
        vote = Vote(action.review.id, action.review.digest, "olga", "owner", "pass")
        forger.add(e.Voted(subject=action.id, vote=Key().signed(vote, forger.origin)))
    elif tampering == "send":
        if action.state == "held":
            forger.move(action.id, "ready")
        forger.dispatch(action.id, grade)
    elif tampering == "rewrite":
        forger.cut(action.values_at)
    return True


def _plain(text):
    """Without an ID's random tail, so that the table is the same on each run."""
    return re.sub(r"\b(a\d+)-\w{4}\b", r"\1", text)


def _step(row):
    what = " ".join(filter(None, (row["person"], row["type"].replace("_", " "))))
    return _plain(
        what + f" → {row['state']}" * bool(row["state"]) + f" ({row['detail']})" * bool(row["detail"])
    )


async def samples():
    async def automatic(world):
        return (await world.refund(40, agent="support")).id

    made = {}
    for name, act in (
        ("automatic", automatic),
        ("approved", ledgers.approved),
        ("compensated", lambda world: ledgers.planned(world, "rolled_back")),
    ):
        async with ledgers.opened() as world:
            await act(world)
            made[name] = {
                "proof": (await proof_of(world)).decode(),
                "trust": encode_line(await trust_of(world)).decode(),
            }
    return made


def write(name, constant, value):
    text = json.dumps(value, ensure_ascii=False).replace("}}, ", "}},\n")
    (FOLDER / name).write_text(
        f"// Made by `python -m tests.verify.pages`.\nconst {constant} = {text};\n", "utf-8"
    )


def read(name):
    return json.loads((FOLDER / name).read_text("utf-8").partition(" = ")[2].rstrip(";\n"))


async def main():
    write("samples.js", "SAMPLES", await samples())
    runs = {" ".join(choice): await lab_run(*choice) for choice in combinations()}
    write("lab-table.js", "LAB", {"choices": CHOICES, "runs": runs})


if __name__ == "__main__":
    asyncio.run(main())
