"""Whether an action may be sent now, and the passport that says so."""

from typing import Any

from msgspec import Struct

from pointsman.core.actions import ActionRecord, Charge, Passport
from pointsman.core.admission import Objection, objections
from pointsman.core.limits import LIMITS
from pointsman.core.policy import Decision
from pointsman.core.spec import Ruling
from pointsman.engine import budgets
from pointsman.engine.catalog import Listed, changed_words
from pointsman.engine.drafts import Draft, decide, recorded_draft
from pointsman.engine.facts import StoreFacts
from pointsman.engine.revision import reconsider
from pointsman.engine.settling import move
from pointsman.store.transaction import Transaction


class Authorised(Struct, frozen=True, gc=False):
    action: ActionRecord
    draft: Draft
    ruling: Ruling
    charges: tuple[Charge, ...]


def obstacle(
    tx: Transaction, action: ActionRecord, draft: Draft, decision: Decision, listed: Listed
) -> Objection | None:
    if listed.digest != action.call.definition:
        return Objection("authority", changed_words(listed.name), "tool_changed")
    found = next(objections(action, decision, StoreFacts(tx, draft), tx.now), None)
    return found and found._replace(reason=draft.masked(found.reason))


def authorise(tx: Transaction, action: ActionRecord, listed: Listed, watch: Any) -> Authorised | None:
    """Check again all that a ready action's authority rests on. None once it is recorded why it has none."""
    if (action := reconsider(tx, action, watch)).state != "ready":
        return None
    draft = recorded_draft(tx, action)
    decision = decide(tx, draft)
    charges, overspent = budgets.charges_for(tx, draft)
    if lack := obstacle(tx, action, draft, decision, listed):
        move(tx, action, "denied", lack.reason, lack.code)
    elif overspent and budgets.enforced(tx):
        move(tx, action, "denied", overspent, "budget")
    else:
        return Authorised(action, draft, decision.ruling, charges)
    return None


def passport_for(
    tx: Transaction, action: ActionRecord, ruling: Ruling, charges: tuple[Charge, ...]
) -> Passport:
    call = action.call
    return Passport(
        tenant=tx.tenant,
        agent=call.agent,
        tool=str(call.tool),
        resource=call.resource,
        args=call.args,
        context=call.context,
        policy=tx.governance.policy.digest,
        ruling=ruling,
        plan=call.plan,
        approval=action.review.digest if action.review else "",
        governed=tx.governance.at,
        budget=charges,
        uses=1,
        expires=tx.now + LIMITS.passport_ms,
        nonce=tx.random(12).hex(),
    )
