"""Checks 14 to 16: that each attempt had authority, and that its outcome follows from what is recorded."""

from pointsman.core import doubt
from pointsman.core.actions import ActionRecord
from pointsman.core.admission import objections
from pointsman.core.changes import Resolve
from pointsman.core.policy import Decision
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
    if entry.outcome == "failed" and (contract.once_per is not None or contract.key_arg or contract.lookup):
        case.fail(Check.ONCE, f"An error ends {action.id}, which its contract leaves in doubt.")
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
        if entry.v > 1 and contract.pending_when is None and "ok" in due:
            due.add("accepted")  # such as HTTP's 202, which the result does not show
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
