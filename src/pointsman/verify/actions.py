"""Checks 14 to 16: that each attempt had authority, and that no effect was risked twice."""

from typing import Any

from pointsman.core import doubt
from pointsman.core.actions import ActionRecord, step_key
from pointsman.core.authority import lack_of_authority
from pointsman.core.changes import Resolve
from pointsman.core.spec import Contract, Ruling
from pointsman.ledger import entries as e
from pointsman.verify.case import Case, Withheld
from pointsman.verify.checks import Check


def contract_of(case: Case, action: ActionRecord) -> Contract:
    """That of its first attempt."""
    return case.governance.policies.get(action.policy, case.governance.policy).contract(action.call.tool)


def check_authority(case: Case, action: ActionRecord, entry: e.Dispatched, ruling: Ruling) -> None:
    """The state that an entry claims counts for nothing: votes, halts and deadlines are judged afresh."""
    governance, call, passport = case.governance, action.call, entry.passport
    if lack := lack_of_authority(action, ruling, governance, entry.time, case.task(call.task)):
        check = Check.HALTS if lack.code == "halted" else Check.AUTHORITY
        case.fail(check, f"{action.id} is dispatched without authority. {lack.reason}")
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
    if call.ordered_by and not call.undoes:
        case.fail(Check.AUTHORITY, f"{action.id} is ordered by a person, but is not an undo.")


def check_resend(case: Case, action: ActionRecord, entry: e.Dispatched) -> None:
    if doubt.next_step(action, contract_of(case, action), action.look, entry.time) != "resend":
        case.fail(Check.ONCE, f"{action.id} is sent again, although an earlier attempt may take effect.")


def check_first_attempt(case: Case, action: ActionRecord, contract: Contract) -> None:
    call = action.call
    if contract.once_per is not None:
        _check_key(case, action, "business key", call.business_key, contract.once_per, str(call.tool))
    if contract.exclusive:
        _check_key(case, action, "lock", call.lock, contract.resource)
    keys = {
        "business key": "" if call.repeats and action.review else call.business_key,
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


def _take(case: Case, action: ActionRecord, what: str, key: str) -> None:
    if (holder := case.action(case.noted("holder", name := f"{what} {key}"))) and holder.holds_business_key:
        case.fail(Check.ONCE, f"{action.id} has the same {what} as {holder.id}, which is {holder.state}.")
    case.note("holder", name, action.id)


def _check_key(
    case: Case, action: ActionRecord, what: str, keyed: str, template: Any, tool: str = ""
) -> None:
    """That a keyed digest which the contract demands is there, and is the one for these arguments."""
    try:
        if not keyed:
            case.fail(Check.ONCE, f"{action.id} has no {what}, although its contract demands one.")
        elif not case.stands_for_one([what, tool, case.seen(action).value(template)], keyed):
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
