"""Honest ledgers and forged ones, which both verifiers are given."""

import hashlib
import json
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa, utils
from msgspec.structs import replace

from pointsman.core.changes import Activate, Enrol, Invite, Redeem, Resolve, Resume, Revoke, RotateKey
from pointsman.core.reviews import Vote
from pointsman.core.signatures import b64url
from pointsman.custody.local import LogKeys
from pointsman.engine.proofs import export
from pointsman.identity.keys import Key
from pointsman.ledger import entries as e
from pointsman.ledger.note import COSIGNATURE, Checkpoint, VerifierKey, b64
from tests.proofs.forger import Forger, checkpoint_of, edited, proof_of, trust_of
from tests.support.world import World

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


class Given(NamedTuple):
    """What an auditor holds, and the check that it must fail, if any."""

    proof: bytes
    trust: Any
    fails: str | None = None
    outside: tuple = ()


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
    seen = await world.desk.site.store.read(lambda tx: tx.action(made["resolved"]).last)
    await world.change(Resolve(action=made["resolved"], seen=seen, happened=True))
    made["edited"] = (await world.refund(600, "B8")).id
    await world.edit(made["edited"], {"amount": 300})
    await world.approve(made["edited"], "piet")
    await world.reaches(made["edited"], "succeeded")
    await world.halt()
    made["halted"] = (await world.refund(10, "B9")).id
    await world.resume()
    made["undone"] = (await world.refund(20, "B10", {"note": "naïve 😀 1e21"})).id
    undo = await world.desk.undo(made["undone"], "olga")
    await world.approve(undo["id"])
    await world.reaches(undo["id"], "succeeded")
    await world.change(Revoke(name="otto"))
    return made


def _spki(private):
    der = serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    return b64url(private.public_key().public_bytes(*der))


class Passkey:
    def __init__(self, flags=0x05, origin="https://gate.example"):
        self._private, self._flags, self._origin = ec.generate_private_key(ec.SECP256R1()), flags, origin
        self.line = f"webauthn gate.example {b64url(b'credential')} {_spki(self._private)}"

    def signed(self, vote, origin):
        challenge = b64url(hashlib.sha256(vote.statement(origin)).digest())
        client = json.dumps({"type": "webauthn.get", "challenge": challenge, "origin": self._origin}).encode()
        device = hashlib.sha256(b"gate.example").digest() + bytes([self._flags, 0, 0, 0, 1])
        signature = self._private.sign(device + hashlib.sha256(client).digest(), ec.ECDSA(hashes.SHA256()))
        return replace(vote, signature="webauthn." + ".".join(map(b64url, (device, client, signature))))


class Issuer:
    def __init__(self, algorithm, subject):
        self._algorithm, self.subject = algorithm, subject
        is_rsa = algorithm == "RS256"
        self._private = (
            rsa.generate_private_key(65537, 2048) if is_rsa else ec.generate_private_key(ec.SECP256R1())
        )
        self.line = f"jws https://id.example {subject} {_spki(self._private)}"

    def signed(self, vote, origin):
        claims = {"iss": "https://id.example", "sub": self.subject}
        claims["vote"] = hashlib.sha256(vote.statement(origin)).hexdigest()
        text = ".".join(b64url(json.dumps(part).encode()) for part in ({"alg": self._algorithm}, claims))
        if self._algorithm == "RS256":
            signature = self._private.sign(text.encode(), padding.PKCS1v15(), hashes.SHA256())
        else:
            numbers = utils.decode_dss_signature(self._private.sign(text.encode(), ec.ECDSA(hashes.SHA256())))
            signature = b"".join(number.to_bytes(32) for number in numbers)
        return replace(vote, signature=f"{text}.{b64url(signature)}")


async def with_other_keys(world, algorithm="ES256"):
    """Olga votes with a passkey that an invitation enrolled, and Piet through an outside issuer."""
    link, passkey, issuer = Key(), Passkey(), Issuer(algorithm, "piet")
    await world.change(Enrol(name="piet", roles=("professional",), keys=(issuer.line,)))
    await world.change(Invite(name="olga", roles=("owner",), key=link.line, expires=2**46))
    redeem = Redeem(name="olga", key=passkey.line)
    signature = b64(link.sign(redeem.statement(world.desk.site.store.governance.origin)))
    await world.change(replace(redeem, signature=signature))
    world.keys |= {"olga": passkey, "piet": issuer}


async def rotate(world):
    site = world.desk.site
    public, _ = LogKeys(site.config.private_folder).make(site.store.governance.origin)
    await world.change(RotateKey(log_key=public))


def cosigned(proof, witness, name="witness.example"):
    def add(lines):
        lines[0]["checkpoint"] += Checkpoint.parse(lines[0]["checkpoint"]).cosignature(
            name, witness, 1700000000
        )

    return edited(proof, add), str(VerifierKey(name, witness.public, COSIGNATURE))


async def honest():
    given = {}
    async with opened() as world:
        early = await checkpoint_of(world)
        subjects = await every_outcome(world) | {"rolled back": await planned(world, "rolled_back")}
        subjects |= {"plan": await planned(world), "ledger": None}
        trust, site = await trust_of(world), world.desk.site
        for name, subject in subjects.items():
            for disclose in ("all", "none"):
                proof = await proof_of(world, subject, [disclose], [early])
                given[f"{name}, disclosing {disclose}"] = Given(proof, trust, outside=(early,))
        receipt = await export.receipt(site.store, site.engine.checkpoints, subjects["succeeded"])
        given["a receipt"] = Given(receipt, trust)
        proof, witness = cosigned(await proof_of(world), Key())
        given["cosigned"] = Given(proof, replace(trust, witnesses=[witness]))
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


ATTACKS = {}


def attack(fails, policy=POLICY):
    """Each is given an honest world, and returns a Forger, a proof or a Given."""

    def register(forge):
        async def run():
            async with opened(policy) as world:
                trust = await trust_of(world)
                made = await forge(world)
                made = made.proof() if isinstance(made, Forger) else made
                return (made if isinstance(made, Given) else Given(made, trust))._replace(fails=fails)

        ATTACKS[forge.__name__.replace("_", " ")] = run

    return register


async def _after_approval(world):
    action = await approved(world)
    return action, await Forger.of(world)


async def _ready(world):
    """Approved in full, and not yet sent."""
    action, forger = await _after_approval(world)
    forger.cut(forger.index(e.Dispatched))
    return action, forger


@attack("votes")
async def a_forged_vote(world):
    _, forger = await _after_approval(world)
    entry = forger.last(e.Voted)
    entry.vote = Key().signed(entry.vote, forger.entries[0].origin)
    return forger


@attack("authority")
async def a_dropped_vote(world):
    _, forger = await _after_approval(world)
    forger.add(*forger.cut(forger.index(e.Voted))[1:])
    return forger


@attack("votes")
async def a_vote_reused_from_another_action(world):
    first, second = await approved(world), await approved(world, "A2")
    forger = await Forger.of(world)
    forger.last(e.Voted, second).vote = forger.last(e.Voted, first).vote
    return forger


@attack("votes")
async def one_person_in_two_roles(world):
    action = await world.refund(500)
    review = (await world.vote(action.id, "otto", role="owner"))["review"]
    forger = await Forger.of(world)
    forger.add(e.Voted(subject=action.id, vote=world.signed(review, "otto", role="professional")))
    return forger


@attack("votes")
async def a_vote_of_a_revoked_person(world):
    action = await world.refund(500)
    vote = world.signed((await world.show(action.id))["review"], "otto")
    await world.change(Revoke(name="otto"))
    forger = await Forger.of(world)
    forger.add(e.Voted(subject=action.id, vote=vote))
    return forger


@attack("votes")
async def an_ignored_veto(world):
    action = await world.refund(500)
    await world.vote(action.id, "piet", "turn_back")
    forger = await Forger.of(world)
    forger.last(e.Moved).state = "ready"
    return forger


@attack("votes")
async def a_passkey_used_without_its_owner_present(world):
    await with_other_keys(world)
    _, forger = await _after_approval(world)
    world.keys["olga"]._flags = 0
    entry = forger.entries[forger.index(e.Voted) - 1]
    entry.vote = world.keys["olga"].signed(entry.vote, forger.entries[0].origin)
    return Given(forger.proof(), await trust_of(world))


@attack("votes")
async def an_issuers_word_for_someone_else(world):
    await with_other_keys(world)
    _, forger = await _after_approval(world)
    world.keys["piet"].subject = "mallory"
    entry = forger.last(e.Voted)
    entry.vote = world.keys["piet"].signed(entry.vote, forger.entries[0].origin)
    return Given(forger.proof(), await trust_of(world))


@attack("governance")
async def an_invitation_redeemed_without_its_key(world):
    await with_other_keys(world)
    forger = await Forger.of(world)
    entry = forger.last(e.Enacted)
    entry.change = replace(entry.change, key=Passkey().line)
    return forger


@attack("authority")
async def arguments_swapped_after_the_votes(world):
    action, forger = await _ready(world)
    forger.set_args(forger.index(e.Requested), {"order_id": "MINE", "amount": 500})
    forger.dispatch(action, "medium")
    return forger


@attack("authority")
async def a_passport_for_other_arguments(world):
    action, forger = await _ready(world)
    forger.dispatch(action, "medium", args="0" * 64)
    return forger


@attack("values")
async def other_arguments_disclosed(world):
    _, forger = await _after_approval(world)
    forger.values[forger.index(e.Requested)]["args"].value["order_id"] = "A2"
    return forger


@attack("values")
async def a_smaller_amount_shown_to_auditors(world):
    forger, like = await _after_allowed(world)
    forger.request(like, {"order_id": "A2", "amount": 99}, business_key="other")
    return forger


async def _after_allowed(world, amount=10):
    action = await world.refund(amount)
    return await Forger.of(world), action.id


@attack("rulings")
async def a_large_refund_passed_off_as_allowed(world):
    forger, like = await _after_allowed(world)
    action = forger.request(
        like, {"order_id": "A2", "amount": 900}, business_key="k", disclosed={"amount": 900}
    )
    forger.dispatch(action, "allow")
    return forger


@attack("rulings", "default: gentle")
async def a_ruling_that_the_policy_cannot_give_with_values_withheld(world):
    forger, like = await _after_allowed(world)
    forger.dispatch(forger.request(like, {}), "allow")
    forger.values = {}
    return forger


@attack("rulings")
async def a_write_passed_off_as_a_read_during_a_halt(world):
    forger, like = await _after_allowed(world)
    forger.add(e.Halted(scope="all", by="olga"))
    forger.dispatch(
        forger.request(like, {"order_id": "A2", "amount": 10}, business_key="k", read=True), "allow"
    )
    return forger


@attack("authority")
async def a_lesser_review_than_the_grade_needs(world):
    action = await world.refund(500)
    await world.approve(action.id)
    forger = await Forger.of(world)
    request = forger.last(e.Requested)
    request.review = replace(request.review, roles=("owner",))
    forger.add(e.Moved(subject=action.id, state="ready"))
    forger.dispatch(action.id, "medium")
    return forger


@attack("halts")
async def a_dispatch_during_a_halt(world):
    action, forger = await _ready(world)
    forger.add(e.Halted(scope="tool:refund", by="olga"))
    forger.dispatch(action, "medium")
    return forger


@attack("governance")
async def a_halt_lifted_by_nobody(world):
    await world.halt()
    forger = await Forger.of(world)
    forger.add(e.Enacted(change=Resume(scope="all", halts=(forger.index(e.Halted),))))
    return forger


@attack("authority")
async def a_dispatch_after_expiry(world):
    action, forger = await _ready(world)
    forger.dispatch(action, "medium", later=3600_001)
    return forger


@attack("authority")
async def a_stretched_deadline(world):
    action, forger = await _ready(world)
    forger.last(e.Requested).deadline += 10**8
    forger.dispatch(action, "medium", later=3600_001)
    return forger


@attack("order")
async def a_clock_set_back(world):
    action, forger = await _ready(world)
    forger.dispatch(action, "medium", later=-1)
    return forger


@attack("once")
async def a_second_dispatch(world):
    action, forger = await _after_approval(world)
    forger.dispatch(action, "medium", attempt=2)
    return forger


@attack("once")
async def a_resend_on_a_guess(world):
    action, forger = await _ready(world)
    forger.dispatch(action, "medium")
    forger.add(e.Answered(subject=action, state="in_doubt", attempt=1, outcome="lost", ended=True))
    forger.dispatch(action, "medium", attempt=2)
    return forger


@attack("once")
async def a_second_action_with_the_same_business_key(world):
    forger, like = await _after_allowed(world)
    forger.dispatch(forger.request(like, {"order_id": "A1", "amount": 10}), "allow")
    return forger


@attack("once")
async def a_repeat_under_a_false_business_key(world):
    forger, like = await _after_allowed(world)
    forger.dispatch(forger.request(like, {"order_id": "A1", "amount": 10}, business_key="k"), "allow")
    return forger


async def _spending(world, **charge):
    forger, like = await _after_allowed(world, 100)
    charges = tuple(replace(each, **charge) for each in forger.last(e.Dispatched).passport.budget)
    action = forger.request(like, {"order_id": "A2", "amount": 100}, business_key="k")
    forger.dispatch(action, "allow", budget=charges)
    return forger


@attack("budgets", POLICY + BUDGET)
async def spending_over_a_budget(world):
    return await _spending(world)


@attack("budgets", POLICY + BUDGET)
async def an_understated_charge(world):
    return await _spending(world, amount="1")


@attack("budgets", POLICY + BUDGET)
async def a_charge_to_a_fresh_share(world):
    return await _spending(world, bucket="fresh")


@attack("governance")
async def an_accomplice_enrolled_without_a_review(world):
    forger = await Forger.of(world)
    forger.add(e.Enacted(change=Enrol(name="mallory", roles=("owner",), keys=(Key().line,))))
    return forger


@attack("governance")
async def a_policy_activated_without_its_votes(world):
    await world.apply("default: allow")
    forger = await Forger.of(world)
    forger.add(*forger.cut(forger.index(e.Voted))[1:])
    return forger


@attack("governance")
async def an_outcome_resolved_by_nobody(world):
    action, forger = await _ready(world)
    forger.dispatch(action, "medium")
    forger.add(e.Resolved(subject=action, state="failed", proposal=forger.last(e.Proposed).subject))
    return forger


@attack("people")
async def a_history_begun_again_with_the_operator_as_owner(world):
    forger, mallory = await Forger.of(world), Key()
    first = next(entry for entry in forger.entries if isinstance(getattr(entry, "change", None), Enrol))
    first.change = replace(first.change, keys=(mallory.line,))
    for entry in forger.entries:
        if isinstance(entry, e.Voted):
            entry.vote = mallory.signed(entry.vote, forger.entries[0].origin)
    return forger


@attack("people")
async def a_revocation_left_out_to_use_a_stolen_key(world):
    await world.change(Revoke(name="otto"))
    trust, forger = await trust_of(world), await Forger.of(world)
    proposal = forger.cut(forger.index(e.Proposed))[0]
    forger.add(proposal, *[e.Halted(scope="agent:none", by="olga")] * 3)
    vote = Vote(proposal.review.id, proposal.review.digest, "otto", "owner", "turn_back")
    forger.add(
        e.Voted(subject=proposal.subject, vote=world.keys["otto"].signed(vote, forger.entries[0].origin))
    )
    return Given(forger.proof(), trust)


@attack("policies", "default: allow\nadmin_grade: allow")
async def a_policy_that_the_auditor_never_saw(world):
    trust = await trust_of(world)
    await world.apply("default: allow")
    await world.refund()
    return Given(await proof_of(world), trust)


@attack("order")
async def a_policy_that_is_none(world):
    _, forger = await _after_approval(world)
    first = next(entry for entry in forger.entries if isinstance(getattr(entry, "change", None), Activate))
    first.change = Activate(policy={"rules": 7, "grades": 7})
    return forger


@attack("plans")
async def a_self_audit(world):
    await planned(world)
    forger = await Forger.of(world)
    forger.last(e.Audited).auditor = "support"
    return forger


@attack("plans")
async def a_plan_passed_without_its_votes(world):
    task = await world.gateway.plan(PLAN, agent="support")
    forger = await Forger.of(world)
    forger.add(e.StopPassed(subject=task.id, stage="approval"))
    return forger


@attack("plans")
async def a_step_with_other_arguments_than_planned(world):
    await planned(world)
    forger = await Forger.of(world)
    step = forger.cut(forger.index(e.Dispatched))[0].subject
    forger.set_args(forger.index(e.Requested), {"ticket": "T8", "refund_id": "R1"})
    forger.dispatch(step, "allow")
    return forger


@attack("plans")
async def resolved_with_a_step_left_out(world):
    task = await planned(world)
    forger = await Forger.of(world)
    forger.add(*(entry for entry in forger.cut(forger.index(e.Requested)) if entry.subject == task))
    return forger


@attack("plans")
async def rolled_back_with_nothing_undone(world):
    task = await planned(world, "rolled_back")
    forger = await Forger.of(world)
    forger.add(*(entry for entry in forger.cut(forger.index(e.Requested)) if entry.subject == task))
    return forger


@attack("plans")
async def undone_without_an_undo(world):
    action, forger = await _after_approval(world)
    forger.add(e.Undone(subject=action, state="succeeded", by=action))
    return forger


@attack("plans")
async def a_step_taken_after_its_plan_expired(world):
    task = await world.gateway.plan(PLAN | {"drive": "agent"}, agent="support")
    await world.approve(task.id, "olga", "piet")
    step = await world.refund(420, "P1", agent="support")
    forger = await Forger.of(world)
    forger.cut(forger.index(e.Dispatched))
    forger.last(e.Requested).time += 3600_001
    forger.last(e.Requested).deadline += 3600_001
    forger.dispatch(step.id, "medium")
    return forger


@attack("plans", "default: allow\ntools: {refund: {plan: {recheck: true}}}")
async def a_tool_for_plans_called_without_one(world):
    forger, like = await _after_allowed(world)
    forger.dispatch(forger.request(like, {}), "allow")
    return forger


@attack("once", "default: allow\ntools: {refund: {resource: args.order_id, exclusive: true}}")
async def two_unsettled_actions_on_an_exclusive_resource(world):
    forger, like = await _after_allowed(world)
    for _ in range(2):
        forger.dispatch(forger.request(like, {"order_id": "A1"}), "allow")
    return forger


@attack("history")
async def a_rewritten_history(world):
    action, forger = await _after_approval(world)
    forger.cut(forger.index(e.Requested, action))
    forger.add(*[e.Halted(scope="agent:none", by="olga")] * 9)
    return Given(forger.proof(), await trust_of(world), outside=(await checkpoint_of(world),))


@attack("history")
async def a_ledger_cut_short_and_signed_again(world):
    action, forger = await _after_approval(world)
    forger.cut(forger.index(e.Requested, action))
    return Given(forger.proof(), await trust_of(world), outside=(await checkpoint_of(world),))


@attack("witnesses")
async def a_cosignature_by_another_key(world):
    proof = await proof_of(world)
    return Given(
        cosigned(proof, Key())[0], replace(await trust_of(world), witnesses=[cosigned(proof, Key())[1]])
    )


@attack("checkpoint")
async def a_checkpoint_by_another_key(world):
    forger = await Forger.of(world)
    forger.key = Key()
    return forger


@attack("checkpoint")
async def a_retired_key_signing_on(world):
    forger = await Forger.of(world)
    await rotate(world)
    forger.add(*[e.Halted(scope="agent:none", by="olga")] * 9)
    return Given(forger.proof(), await trust_of(world))


@attack("inclusion")
async def an_emptied_proof(world):
    return (await proof_of(world)).splitlines(keepends=True)[0]


@attack("inclusion")
async def an_excerpt_emptied_of_its_action(world):
    action = await approved(world)
    lines = (await proof_of(world, action, ["none"])).splitlines(keepends=True)
    return b"".join(line for line in lines if action.encode() not in line)


@attack("inclusion")
async def an_altered_entry(world):
    return (await proof_of(world, await approved(world))).replace(b'amount\\":500', b'amount\\":100')


@attack("inclusion")
async def a_whole_ledger_without_its_end(world):
    await world.halt()
    return edited(await proof_of(world), list.pop)


@attack("order")
async def an_excerpt_without_a_halt(world):
    await world.halt()
    await world.resume()

    def drop(lines):
        lines[:] = [line for line in lines if '"halted"' not in line.get("entry", "")]
        lines[1]["excerpt"]["entries"] -= 1

    return edited(await proof_of(world, await approved(world)), drop)


async def control():
    """The forger's own dispatch, with nothing wrong in it."""
    async with opened() as world:
        action, forger = await _ready(world)
        forger.dispatch(action, "medium")
        like = forger.request(
            action, {"order_id": "A2", "amount": 9}, business_key="k", disclosed={"amount": 9}
        )
        forger.dispatch(like, "allow")
        return Given(forger.proof(), await trust_of(world))


async def everything():
    forged = {name: await run() for name, run in ATTACKS.items()}
    return await honest() | {"the forger's control": await control()} | forged
