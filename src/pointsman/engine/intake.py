"""A request's first transaction: a repeat? Then policy, halts and budget; then hold it, or send it."""

from typing import Any, NamedTuple

from msgspec import UNSET
from msgspec.structs import replace

from pointsman.core.actions import ActionRecord, Call
from pointsman.core.admission import wrong_caller
from pointsman.core.authority import halt_on, halt_words, plan_covers
from pointsman.core.limits import LIMITS
from pointsman.core.policy import Decision, strictest
from pointsman.core.sealed import seal
from pointsman.core.spec import Contract, Ruling
from pointsman.core.twins import MOST_TWINS
from pointsman.engine import budgets, recognition
from pointsman.engine.authorising import Authorised, obstacle
from pointsman.engine.catalog import Listed, changed_words
from pointsman.engine.context import Context
from pointsman.engine.dispatch import Caller, Flight
from pointsman.engine.drafts import Draft, decide, describe, new_review
from pointsman.engine.halts import count_towards_halt
from pointsman.engine.plans.coverage import Cover, find_cover
from pointsman.engine.plans.terms import block_early_start
from pointsman.engine.recognition import Match
from pointsman.engine.settling import move, record
from pointsman.ledger import entries as e
from pointsman.store.transaction import Transaction, Values

NOT_APPLIED = "This process's configuration was never applied. Run `pointsman apply`, or change it back."


class Arrival(NamedTuple):
    """A request, with all that had to be read for it before its transaction."""

    base: Call
    args: dict[str, Any] | None  # None when they cannot even be stored
    context: dict[str, Any]
    listed: Listed | None  # None when it is left to whichever process has the tool
    watch: Any = UNSET
    refusal: tuple[str, str] | None = None  # a code and a reason, unless it turns out to be a repeat
    cover: Cover | None = None  # given for the steps of a plan that the gateway drives
    caller: Caller = Caller()
    unread: str = ""  # why the rules cannot judge it alone
    secrets: tuple[str, ...] = ()  # arguments that carry a secret of the action from which they were made


class Admission(NamedTuple):
    action: ActionRecord
    match: Match | None = None
    flight: Flight | None = None


def admit(ctx: Context, tx: Transaction, arrival: Arrival) -> Admission:
    action_id, key = tx.new_id("a"), _uuid(tx.random(16).hex())
    base = arrival.base
    if not base.person and (person := tx.governance.person_of(base.agent)):  # enrolled a moment ago
        base = replace(base, person=person)
    contract = tx.governance.policy.contract(base.tool)
    if arrival.args is None and arrival.refusal:
        return Admission(_deny(tx, action_id, key, base, None, *arrival.refusal))
    draft = describe(tx, base, _sealed(tx, arrival, contract), action_id, key)
    match, cover = _recognise(tx, draft, contract, arrival.cover)
    if match:
        return Admission(_join(tx, match, draft.call, cover), match)
    if cover:
        draft = cover.applied_to(draft)
    decision = decide(tx, draft)
    charges, overspent = budgets.charges_for(tx, draft)
    if overspent and not budgets.enforced(tx):
        decision, overspent = decision._replace(observed="deny", reason=overspent), ""
    if twins := recognition.twins(tx, draft.call, action_id):
        draft = draft._replace(call=replace(draft.call, twins=tuple(twins)[:MOST_TWINS]))
    grade, decision = _grade(tx, draft, decision, cover, next(iter(twins.values()), ""), arrival.unread)
    if refusal := _refusal(ctx, tx, arrival, draft, decision, cover, overspent, grade is not None):
        return Admission(_deny(tx, action_id, key, draft.call, draft, *refusal))
    action = _request(tx, action_id, key, draft, decision, grade, arrival.listed)
    if action.state == "held" or arrival.listed is None or base.elsewhere or ctx.draining:
        return Admission(action)
    if lack := obstacle(tx, action, draft, decision, arrival.listed):
        return Admission(move(tx, action, "denied", lack.reason, lack.code))
    authorised = Authorised(action, draft, decision.ruling, charges)
    flight = Flight(ctx, tx, authorised, arrival.listed, arrival.caller)
    return Admission(flight.action, None, flight)


def _sealed(tx: Transaction, arrival: Arrival, contract: Contract) -> Values:
    secrets = list(dict.fromkeys((*contract.secrets, *arrival.secrets)))
    values = {"args": seal(arrival.args, tx.random, secrets)}
    if arrival.context:
        values["context"] = seal(arrival.context, tx.random, secrets)
    if arrival.watch is not UNSET:
        values["watch"] = seal(arrival.watch, tx.random, secrets)
    return values


def _uuid(digits: str) -> str:
    """Version 4, which some upstreams ask of a key."""
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-a{digits[17:20]}-{digits[20:]}"


def _recognise(
    tx: Transaction, draft: Draft, contract: Contract, given: Cover | None
) -> tuple[Match | None, Cover | None]:
    call = draft.call
    if call.repeats:
        earlier = [action for action in tx.find(f"repeats {call.repeats}") if action.state != "denied"]
        return (Match(earlier[0]) if earlier else None), find_cover(tx, draft, steps=False)
    if match := recognition.by_caller_key(tx, draft):
        return match, None
    cover = given or (None if call.undoes else find_cover(tx, draft))
    if match := recognition.by_business_key(tx, draft):
        return match, cover
    if given or call.undoes or not (recent := recognition.recent_identical(tx, call)):
        return None, cover
    if match := recognition.still_awaited(tx, contract, recent):
        return match, None
    return (None if cover and cover.step else recognition.within_window(tx, contract, recent)), cover


def _join(tx: Transaction, match: Match, call: Call, cover: Cover | None) -> ActionRecord:
    """Give an earlier action this request's keys too, so that they keep meaning that action."""
    action = match.action
    keys = [call.caller_key, cover.key if cover and cover.step and not call.undoes else ""]
    for key in keys if not match.conflict else ():
        if key and all(other.id != action.id for other in tx.find(key)):
            action = tx.append(e.Joined(subject=action.id, state=action.state, caller_key=key))
    return action


def _grade(
    tx: Transaction, draft: Draft, decision: Decision, cover: Cover | None, twin: str, unread: str
) -> tuple[Ruling | None, Decision]:
    """The grade of the review that the call needs, if it needs one."""
    call, ruling = draft.call, decision.ruling
    task = tx.task_named(call.task) if call.plan else None
    seen_by_people = ruling != "allow" or (task and task.approval)
    why = twin or (cover.hold if cover else "") or ("" if seen_by_people else unread)
    if call.plan and not why and ruling != "deny":
        if plan_covers(task, call, decision, tx.governance):
            return None, decision._replace(reason=f"The plan of {call.task} covers it.")
        why = "The approval of its plan is not enough for it."
    if call.repeats and recognition.by_business_key(tx, draft):
        why = f"It repeats {call.repeats} on purpose, against `once_per`."
    if why and ruling != "deny":
        return strictest((ruling, "gentle")), decision._replace(reason=why)
    return (ruling if ruling != "allow" or call.ordered_by else None), decision


def _refusal(
    ctx: Context,
    tx: Transaction,
    arrival: Arrival,
    draft: Draft,
    decision: Decision,
    cover: Cover | None,
    overspent: str,
    holds: bool,
) -> tuple[str, str] | None:
    call, governance = draft.call, tx.governance
    if halt := halt_on(call, governance):
        return "halted", halt_words(halt)
    if problem := wrong_caller(call, governance):
        return "denied", problem
    if ctx.file_policy and ctx.file_policy not in governance.policies and not call.read:
        return "policy_not_applied", NOT_APPLIED
    if arrival.listed and arrival.listed.changed(governance):
        return "tool_changed", changed_words(call.tool)
    if arrival.refusal:
        return arrival.refusal[0], draft.masked(arrival.refusal[1])
    if decision.ruling == "deny":
        return "denied", decision.reason
    if cover and cover.refusal:
        return "denied", draft.masked(cover.refusal)
    if holder := recognition.lock_holder(tx, call):
        return "denied", recognition.locked_words(holder)
    if overspent:
        return "budget", overspent
    if holds and tx.held_count(call.agent) >= LIMITS.held_per_agent:
        return "too_many", f"This agent has the limit of {LIMITS.held_per_agent} held actions. Withdraw some."
    return None


def _deny(
    tx: Transaction, action_id: str, key: str, call: Call, draft: Draft | None, code: str, reason: str
) -> ActionRecord:
    policy = tx.governance.policy.digest
    entry = e.Requested(
        subject=action_id,
        state="denied",
        call=call,
        key=key,
        policy=policy,
        deadline=tx.now,
        code=code,
        reason=reason,
    )
    action = record(tx, entry, draft.values if draft else None)
    if draft and code in ("denied", "budget", "invalid_arguments", "too_many"):
        count_towards_halt(tx, action, draft.variables, "denials")
    block_early_start(tx, action)
    return action


def _request(
    tx: Transaction,
    action_id: str,
    key: str,
    draft: Draft,
    decision: Decision,
    grade: Ruling | None,
    listed: Listed | None,
) -> ActionRecord:
    call, values, review = draft.call, draft.values, None
    if grade:
        digest = call.review_digest(action_id)
        review = new_review(
            tx, f"{action_id}/r", digest, (grade, *decision.also), decision.deadline_ms, call.person
        )
    if listed and not listed.digest and grade:  # an edit is checked against it, in a process without the tool
        values = values | {"args": replace(values["args"], private=listed.tool.definition.get("inputSchema"))}
    entry = e.Requested(
        subject=action_id,
        state="held" if review else "ready",
        call=call,
        key=key,
        policy=tx.governance.policy.digest,
        deadline=tx.now + decision.deadline_ms,
        review=review,
        reason=decision.reason,
        observed=decision.observed,
    )
    return record(tx, entry, values)
