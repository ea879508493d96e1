"""Checks 14 to 16: that each attempt had authority, and that no effect was risked twice."""

from typing import Any

from pointsman.core import doubt
from pointsman.core.actions import ActionRecord, step_key
from pointsman.core.admission import objections
from pointsman.core.changes import Resolve
from pointsman.core.policy import Decision
from pointsman.core.seen import Withheld
from pointsman.core.spec import Contract
from pointsman.core.tools import Reply
from pointsman.ledger import entries as e
from pointsman.verify.case import Case
from pointsman.verify.checks import Check

_UNDECIDED = {
    "rulings": "Resources are the operator's word where arguments are withheld, erased or secret.",
    "plans": "Some steps or undos cannot be compared with their plan: values are withheld, erased or secret.",
}


def contract_of(case: Case, action: ActionRecord) -> Contract:
    """That of its first attempt."""
    return case.governance.policies.get(action.policy, case.governance.policy).contract(action.call.tool)


def check_admission(case: Case, action: ActionRecord, entry: e.Dispatched, decision: Decision) -> None:
    """The state that an entry claims counts for nothing: the engine's own question is asked again."""
    for topic, reason, _, certain in objections(action, decision, case, entry.time):
        check = Check[topic.upper()]
        if certain:
            case.fail(check, f"{action.id} should not have been dispatched. {reason}")
        else:
            case.doubt(check, _UNDECIDED[topic])
            if topic == "plans":
                case.doubt(Check.AUTHORITY, _UNDECIDED[topic])


def check_passport(case: Case, action: ActionRecord, entry: e.Dispatched) -> None:
    governance, call, passport = case.governance, action.call, entry.passport
    claims = {
        "tenant": case.tenant,
        "agent": call.agent,
        "tool": str(call.tool),
        "resource": call.resource,
        "args": call.args,
        "context": call.context,
        "plan": call.plan,
        "approval": action.review.digest if action.review else "",
        "policy": governance.policy.digest,
        "governed": governance.at,
        "uses": 1,
    }
    for claim, due in claims.items():
        if getattr(passport, claim) != due:
            case.fail(Check.AUTHORITY, f"The passport of {action.id} has the wrong `{claim}`.")
    if passport.expires <= entry.time or not call.args:
        case.fail(Check.AUTHORITY, f"The passport of {action.id} has expired, or names no arguments.")


def check_resend(case: Case, action: ActionRecord, entry: e.Dispatched) -> None:
    if doubt.next_step(action, contract_of(case, action), action.look, entry.time) != "resend":
        case.fail(Check.ONCE, f"{action.id} is sent again, although an earlier attempt may take effect.")


def check_first_attempt(case: Case, action: ActionRecord, contract: Contract) -> None:
    call = action.call
    if contract.once_per is not None:
        _check_key(case, action, "business key", action.business_key, contract.once_per)
    if contract.exclusive:
        _check_key(case, action, "lock", call.lock, contract.resource)
    keys = {
        "business key": "" if call.repeats and action.review else action.business_key,
        "caller's key": call.caller_key,
        "original to repeat": call.repeats,
        "original to undo": call.undoes,
        "step": step_key(call.task, call.round, call.step) if call.step and not call.undoes else "",
    }
    for what, key in keys.items():
        if key:
            _take(case, action, what, key)
    if call.lock:
        if (holder := case.action(case.noted("lock", call.lock))) and holder.unfinished:
            case.fail(Check.ONCE, f"{action.id} is sent while {holder.id} has its exclusive resource.")
        case.note("lock", call.lock, action.id)
    case.note("request", call.request, action.id)
    if action.business_key:
        case.note("caseless", action.caseless_key, action.id)


def check_rekeyed(case: Case, action: ActionRecord) -> None:
    """`action` is as the entry leaves it."""
    if (once_per := case.governance.policy.contract(action.call.tool).once_per) is None:
        case.fail(Check.ONCE, f"{action.id} gets another business key, although its contract has none.")
        return
    _check_key(case, action, "business key", action.business_key, once_per)
    if action.attempts and action.holds_business_key:
        case.note("holder", f"business key {action.business_key}", action.id)
        case.note("caseless", action.caseless_key, action.id)


def _take(case: Case, action: ActionRecord, what: str, key: str) -> None:
    holder = case.action(case.noted("holder", name := f"{what} {key}"))
    if holder and holder.holds_business_key and (what != "business key" or holder.business_key == key):
        case.fail(Check.ONCE, f"{action.id} has the same {what} as {holder.id}, which is {holder.state}.")
    case.note("holder", name, action.id)


def _check_key(case: Case, action: ActionRecord, what: str, keyed: str, template: Any) -> None:
    """That a keyed digest which the contract demands is there, and is the one for these arguments."""
    tool = str(case.governance.names.original(action.call.tool)) if what == "business key" else ""
    try:
        if not keyed:
            case.fail(Check.ONCE, f"{action.id} has no {what}, although its contract demands one.")
        elif what == "lock" and action.values_at < case.upgraded_at:
            return  # taken under version 1, whose locks were of the exact text
        elif not case.stands_for_one([what, tool], case.key_value(action, template), keyed):
            case.fail(Check.ONCE, f"{action.id} hides a repeat behind a {what} that is not its own.")
    except Withheld:
        case.doubt(
            Check.ONCE, "Business keys and locks are the operator's word where arguments are withheld."
        )


def check_look(case: Case, action: ActionRecord, entry: e.Looked) -> None:
    contract, look = contract_of(case, action), entry.look
    if contract.lookup is None or look.began > entry.time:
        case.fail(Check.ONCE, f"{action.id} cannot have been looked up as this entry says.")
    elif entry.conclusive and not doubt.proves_absence(look, action, contract):
        case.fail(Check.ONCE, f"This look does not prove that {action.id} had no effect.")


def check_resolution(case: Case, entry: e.Resolved) -> None:
    change, happened = case.enacted(entry.proposal), entry.state == "succeeded"
    if (
        not isinstance(change, Resolve)
        or (change.action, change.happened, change.result) != (entry.subject, happened, entry.result)
        or case.noted("resolution", entry.proposal)
    ):
        case.fail(Check.GOVERNANCE, f"No review has resolved {entry.subject} in this way.")
    case.note("resolution", entry.proposal, entry.subject)


def check_answer(case: Case, action: ActionRecord, entry: e.Answered) -> None:
    """That the recorded outcome is what the contract makes of the recorded reply."""
    told, contract = case.disclosed(case.index).get("result"), contract_of(case, action)
    if told is None:
        if not entry.result and entry.outcome in ("refused", "failed", "errored"):
            case.fail(Check.ONCE, f"{action.id} is said to have met an error, but no reply is recorded.")
        return
    if "error" in told:
        due = {"errored", "failed", "refused", "lost", "unsent"}
    else:
        seen = case.seen(action).plus(result=told["result"])
        due = {"ok", "accepted"} | ({"refused"} if contract.failed_when is not None else set())
        if seen.knows([contract.failed_when, contract.pending_when]) and not str(told["result"]).startswith(
            "[not kept: "
        ):
            due = {doubt.outcome_of(Reply("ok", told["result"]), contract, seen.variables)}
        due |= {"ok"} if action.call.elsewhere else set()  # its agent's word is taken as it is
    if entry.outcome not in due:
        case.fail(Check.ONCE, f"The reply to {action.id} is labelled `{entry.outcome}`, which it is not.")


def check_undone(case: Case, entry: e.Undone) -> None:
    if (undo := case.action(entry.by)) is None:
        case.missing(Check.PLANS, f"{entry.by}, which undid {entry.subject}")
    elif (undo.call.undoes, undo.state) != (entry.subject, "succeeded") or (
        entry.v > 1 and undo.first_request
    ):
        case.fail(Check.PLANS, f"{entry.by} has not undone {entry.subject}.")
