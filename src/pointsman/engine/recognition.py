"""Whether a request is an action that exists already. This comes before policy and halts."""

from typing import Any, NamedTuple

import msgspec

from pointsman.core.actions import ActionRecord, Call
from pointsman.core.limits import LIMITS
from pointsman.core.spec import Contract
from pointsman.core.text import millis, shorten, span
from pointsman.engine.drafts import Draft
from pointsman.engine.results import same_json
from pointsman.store.transaction import Transaction

_RECENT = 16  # identical requests looked through; only callers' own keys can make several live at once


class Match(NamedTuple):
    action: ActionRecord
    conflict: str = ""  # empty when the request simply is that action
    reason: str = ""


def _identical(action: ActionRecord, call: Call) -> bool:
    return call.request in (action.call.request, action.first_request)


def by_caller_key(tx: Transaction, draft: Draft) -> Match | None:
    call = draft.call
    for action in tx.find(call.caller_key) if call.caller_key else ():
        if action.state == "denied":
            continue
        if _identical(action, call):
            return Match(action)
        difference = _difference(tx, action, draft)
        return Match(
            action, "key_conflict", f"This key was used for {action.id}, {difference}. Use a new key."
        )
    return None


def _difference(tx: Transaction, action: ActionRecord, draft: Draft) -> str:
    if action.call.tool != draft.call.tool:
        return f"a call of {action.call.tool.name}"
    *_, (first, _) = tx.history(action)
    if not (values := tx.values(first)):
        return "with other arguments"
    before: dict[str, Any] = values["args"].value
    now: dict[str, Any] = draft.values["args"].value
    unset = msgspec.UNSET
    names = sorted(n for n in before | now if not same_json(before.get(n, unset), now.get(n, unset)))
    return f"whose arguments differ in {shorten(', '.join(names), 300)}"


def by_business_key(tx: Transaction, call: Call, itself: str = "") -> Match | None:
    if not call.business_key or call.repeats:
        return None
    holders = [
        action
        for action in tx.find(call.business_key)
        if action.holds_business_key and action.id != itself
        if action.call.business_key == call.business_key or _identical(action, call)
    ]
    for action in holders:
        if _identical(action, call):
            return Match(action)
    for action in holders:
        return Match(action, "duplicate", taken_words(action))
    return None


def taken_words(holder: ActionRecord) -> str:
    tool = holder.call.tool.name
    return (
        f"{tool} runs once for each value of its `once_per`, and {holder.id} ({holder.state}) has this one."
    )


def overtaken(tx: Transaction, action: ActionRecord) -> str:
    """Why it must not be sent, if late evidence has shown that an action taken for failed did the same."""
    call = action.call
    keys = [call.business_key * (not call.repeats), call.undoes and f"undoes {call.undoes}"]
    for other in (other for key in keys if key for other in tx.find(key)):
        same = other.call.undoes == call.undoes != "" or other.call.business_key == call.business_key
        if same and other.state == "succeeded" and not other.undone:
            return f"The same thing was done after all, as {other.id}."
    return ""


def still_awaited(tx: Transaction, recent: list[ActionRecord]) -> Match | None:
    """An unfinished action, or an outcome that the caller was told to wait for and has not heard."""
    for action in recent:
        if action.unfinished or (action.owed and tx.now - (action.settled or 0) < LIMITS.outcome_owed_ms):
            return Match(action)
    return None


def recent_identical(tx: Transaction, call: Call) -> list[ActionRecord]:
    if call.caller_key or call.repeats:
        return []
    return [action for action in tx.find(call.request, _RECENT) if _identical(action, call)]


def within_window(tx: Transaction, contract: Contract, recent: list[ActionRecord]) -> Match | None:
    if contract.idempotent or contract.effect == "read":
        return None
    for action in recent:
        age = tx.now - (action.settled or 0)
        if action.holds_business_key and age < millis(contract.repeat_window):
            return Match(action, "duplicate", f"The same call ran {span(age)} ago, as {action.id}.")
    return None


def lock_holder(tx: Transaction, call: Call, itself: str = "") -> ActionRecord | None:
    """Only the latest taker of a lock can still hold it; an edit of its own may come after that."""
    if not call.lock:
        return None
    takers: list[ActionRecord] = tx.find(call.lock, 2)
    return next((a for a in takers if a.unfinished and a.call.lock == call.lock and a.id != itself), None)


def locked_words(holder: ActionRecord) -> str:
    return f"{holder.id} ({holder.state}) has this resource, which allows one unsettled action. Try later."
