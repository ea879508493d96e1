"""Judging a held or ready action again, after a vote, an edit, a halt or any other change."""

from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from pointsman.engine import grants, recognition
from pointsman.engine.drafts import Draft, decide, describe, recorded_draft, resealed, review_for
from pointsman.engine.records import move, record, same_json
from pointsman.ledger import entries as e
from pointsman.ledger.fold import position_of
from pointsman.rules import authority
from pointsman.rules.actions import ActionRecord
from pointsman.rules.admission import wrong_caller
from pointsman.rules.duplicates import MOST_TWINS
from pointsman.rules.governance import scopes_of
from pointsman.rules.policy import Decision, strictest
from pointsman.rules.reviews import has_passed
from pointsman.rules.spec import Ruling
from pointsman.rules.text import timestamp
from pointsman.store.transaction import Transaction


def expire_if_due(tx: Transaction, action: ActionRecord) -> ActionRecord:
    if action.state not in ("held", "ready") or tx.now < action.deadline:
        return action
    what = "Nobody decided" if action.state == "held" else "It was approved, but no process sent it"
    return move(tx, action, "expired", f"{what} before its deadline, {timestamp(action.deadline)}.")


def redraft(tx: Transaction, action: ActionRecord, **changed: Any) -> Draft:
    """The call under the active policy and pins, with any of its values replaced."""
    governance, base = tx.governance, action.call
    contract, recorded = governance.policy.contract(base.tool), recorded_draft(tx, action)
    values = dict(recorded.values)
    secrets = tuple(dict.fromkeys((*values["args"].secrets, *contract.secrets)))
    for name in {*values, *(name for name, value in changed.items() if value is not UNSET)}:
        earlier, value = values.get(name), changed.get(name, UNSET)
        if earlier is not None and value is UNSET:
            value = earlier.value
        if earlier is None or earlier.secrets != secrets or not same_json(earlier.value, value):
            values[name] = resealed(tx, earlier or replace(values["args"], private=None), value, secrets)
    if base.definition:
        base = replace(base, definition=governance.pin_of(base.tool))
    same_contract = governance.policies[action.policy].contract(base.tool) == contract
    if base == action.call and values == recorded.values and same_contract:
        return recorded  # whichever version computed its keys
    return describe(tx, base, values, action.id, action.key)


def with_twins(tx: Transaction, action: ActionRecord, draft: Draft) -> tuple[Draft, str]:
    """With any twin that its reviewers have not been shown, and the reason why that is one."""
    call = draft.call
    if action.rekeyed and call.business_key == action.call.business_key:
        call = replace(call, business_key=action.rekeyed[0], similar_key=action.rekeyed[1])
    twins = recognition.twins(tx, call, action.id)
    unseen = [why for twin, why in twins.items() if twin not in call.twins]
    if not unseen or len(call.twins) >= MOST_TWINS:
        return draft, ""
    return draft._replace(call=replace(draft.call, twins=tuple(twins)[:MOST_TWINS])), unseen[0]


def clash(tx: Transaction, action: ActionRecord, draft: Draft) -> tuple[str, str] | None:
    """The code and reason, if a changed call would take a key that another action holds."""
    call = draft.call
    takes_key = call.business_key != action.call.business_key
    if takes_key and (match := recognition.by_business_key(tx, draft, action.id)):
        return "duplicate", recognition.taken_words(match.action)
    if call.lock != action.call.lock and (holder := recognition.lock_holder(tx, call, action.id)):
        return "denied", recognition.locked_words(holder)
    return None


def revised(
    tx: Transaction, action: ActionRecord, draft: Draft, decision: Decision, grade: Ruling | None
) -> e.Revised:
    """With a grade, the revision is held for a new review."""
    draft = draft._replace(call=replace(draft.call, grant="")) if grade else draft
    review = grade and review_for(tx, f"{action.id}/r{action.last}", draft.call, decision, grade)
    return e.Revised(
        subject=action.id,
        state="held" if review else "ready",
        call=draft.call,
        policy=tx.governance.policy.digest,
        deadline=review.deadline if review else action.deadline,
        review=review or None,
        reason=decision.reason,
        observed=decision.observed,
    )


def reconsider(
    tx: Transaction, action: ActionRecord, watch: Any = UNSET, protected: bool = False, *, facts: Any = UNSET
) -> ActionRecord:
    """Leaves it ready only if it has authority now. Only a grant takes the place of an open review.

    `protected` says that it would now write to a file of the guard itself.
    """
    action = expire_if_due(tx, action)
    if action.state not in ("held", "ready"):
        return action
    governance, review = tx.governance, action.review
    draft = redraft(tx, action, watch=watch, facts=facts)
    decision = decide(tx, draft)
    if decision.ruling == "deny":
        return move(tx, action, "denied", decision.reason, "denied")
    if found := clash(tx, action, draft):
        return move(tx, action, "denied", found[1], found[0])
    if done := recognition.overtaken(tx, action):
        return move(tx, action, "denied", done, "duplicate")
    if problem := wrong_caller(draft.call, governance):
        return move(tx, action, "denied", problem, "denied")
    draft, twin = with_twins(tx, action, draft)
    if action.call.grant:
        draft = draft._replace(call=replace(draft.call, ungrantable=protected))
        draft, decision = grants.under(grants.covering(tx, draft, decision, action.id), draft, decision)
    why = twin or _why_review_again(tx, action, draft, decision)
    waits = why or (review and not has_passed(review, governance.people))
    if waits and not protected and (grant := _grant_for(tx, action, draft, decision)):
        draft, decision = grants.under(grant, draft, decision)
        return record(tx, revised(tx, action, draft, decision, None), draft.values)
    if why:
        draft = draft._replace(call=replace(draft.call, ungrantable=draft.call.ungrantable or protected))
        grade = strictest((decision.ruling, review.grade if review else "gentle"))
        entry = revised(tx, action, draft, decision._replace(reason=f"{why} {decision.reason}"), grade)
        return record(tx, entry, draft.values)
    if review:
        state: Any = "ready" if has_passed(review, governance.people) else "held"
        reason = "A vote no longer counts, because its voter's enrolment ended." if state == "held" else ""
        return action if state == action.state else move(tx, action, state, reason)
    task = tx.task_named(action.call.task)
    if lack := authority.lack_of_authority(
        replace(action, call=draft.call),
        decision,
        governance,
        tx.now,
        task,
        tx.proposal_named(draft.call.grant or action.call.rewind),
    ):
        return move(tx, action, "denied", lack.reason, "denied" if lack.code == "unapproved" else lack.code)
    if draft.call == action.call:
        return action
    return record(tx, revised(tx, action, draft, decision, None), draft.values)


def _grant_for(tx: Transaction, action: ActionRecord, draft: Draft, decision: Decision) -> str:
    """Only for a call whose request recorded whether a grant may cover it, and that nobody has edited."""
    if not tx.governance.grants or action.review is None or action.edited_by:
        return ""
    request, _ = tx.entry(position_of(action.id) or 0)
    was_held = isinstance(request, e.Requested) and (request.review or request.call.grant)
    return grants.covering(tx, draft, decision, action.id) if was_held and request.v > 1 else ""


def _why_review_again(tx: Transaction, action: ActionRecord, draft: Draft, decision: Decision) -> str:
    governance, review, call = tx.governance, action.review, draft.call
    if (review or call.plan) and call != action.call:
        if call.definition != action.call.definition:
            return "The tool's definition has changed."
        if call.facts != action.call.facts:
            return "Its facts have changed."
        return (
            "The watched value has changed."
            if call.watch != action.call.watch
            else "Its contract has changed."
        )
    if review is None and action.call.grant and decision.ruling != "allow":
        return "" if call.grant else f"The grant {action.call.grant} no longer covers it."
    if review is None and call.rewind:
        return ""  # where its rewind no longer covers it, it is denied
    if review is None:
        task = tx.task_named(call.task)
        enough = (
            authority.plan_covers(task, call, decision, governance)
            if call.plan
            else decision.ruling == "allow"
        )
        return "" if enough else "It is no longer allowed without a review."
    if not (call.read or call.ordered_by) and authority.predates_halt(
        review, scopes_of(call, governance), governance
    ):
        return "It was approved before a halt."
    if authority.ordered_before_restore(action, governance):
        return "The store has gone back in time since it was ordered, so it may have run already."
    return "" if authority.covers(review, decision.grades, governance) else "The policy now asks for more."
