"""Recording a step in an action's life, with its reply and all that follows from it."""

from collections.abc import Collection
from typing import Any

import msgspec
from msgspec.structs import replace

from pointsman.engine.kept import Captured
from pointsman.ledger import entries as e
from pointsman.rules.actions import ActionRecord
from pointsman.rules.canonical import canonical
from pointsman.rules.errors import BadInput
from pointsman.rules.lifecycle import State
from pointsman.rules.limits import LIMITS
from pointsman.rules.sealed import Sealed, credentials_in, scrub
from pointsman.rules.spec import Contract, ToolUse
from pointsman.rules.text import millis
from pointsman.rules.tools import Reply
from pointsman.store.kept import put_kept
from pointsman.store.transaction import Transaction, Values

_BEFORE_DEADLINE_MS = 5000


def seal_reply(tx: Transaction, reply: Reply, args: Any, secrets: Collection[str]) -> tuple[str, Values]:
    """The digest for an entry, and the values to go beside it. Only the private part keeps secrets."""
    reply = _storable(reply)
    told = {"result": reply.value} | ({"error": reply.error} if reply.kind != "ok" else {})
    hidden = [*secrets, *credentials_in([args, told])]
    private = {"kind": reply.kind, "raw": reply.raw, "told": told if hidden else None}
    private |= {"status": reply.status} if reply.status else {}
    sealed = Sealed(tx.random(16).hex(), scrub(told, args, hidden), private=private)
    return sealed.digest(), {"result": sealed}


def _storable(reply: Reply) -> Reply:
    try:
        for part in (reply.value, reply.error, reply.raw):
            if part is not None and part != "" and len(canonical(part)) > LIMITS.result_bytes:
                break
        else:
            return reply
        note = f"[not kept: the reply was over the limit of {LIMITS.result_bytes >> 20} MiB]"
    except BadInput as error:
        note = f"[not kept: {error}]"
    return Reply("ok", note) if reply.kind == "ok" else Reply(reply.kind, error=note)


def stored_reply(tx: Transaction, action: ActionRecord, masked: bool = False) -> Reply | None:
    """The latest word on an action; for a success, only a word of success."""
    sealed = tx.values(action.result_at).get("result") if action.result_at is not None else None
    if sealed is None or (action.state == "succeeded" and sealed.private["kind"] != "ok"):
        return None
    told = sealed.shown() if masked else sealed.private["told"] or sealed.value
    raw = None if masked else sealed.private["raw"]
    status = sealed.private.get("status", 0)
    return Reply(sealed.private["kind"], told["result"], told.get("error", ""), raw, status=status)


def plain(values: Values) -> dict[str, Any]:
    return {name: sealed.value for name, sealed in values.items()}


def same_json(one: Any, other: Any) -> bool:
    """Python's own equality takes true for 1."""
    if one is msgspec.UNSET or other is msgspec.UNSET:
        return one is other
    return canonical(one) == canonical(other)


def contract_of(tx: Transaction, action: ActionRecord) -> Contract:
    """An action keeps the contract of its first attempt."""
    governance = tx.governance
    policy = governance.policies[action.policy] if action.attempts else governance.policy
    return policy.contract(action.call.tool)


def undo_of(tx: Transaction, action: ActionRecord) -> ToolUse | None:
    return contract_of(tx, action).undo or tx.governance.policy.contract(action.call.tool).undo


def record(tx: Transaction, entry: e.ActionEntry, values: Values | None = None) -> ActionRecord:
    action = _with_delay(tx, tx.append(entry, values))
    if values and "watch" in values and isinstance(watch := values["watch"].value, Captured):
        put_kept(tx, action.id, watch.contents)
    if action.call.watch and not action.unfinished and action.effect == "none" and not action.attempts:
        tx.drop_kept(action.id)
    if action.unfinished:
        # Its caller, if still there, is told to wait.
        waits = isinstance(entry, e.Requested) and action.state == "held"
        return owe(tx, action, True) if waits or entry.state == "in_doubt" else action
    if action.call.undoes and action.state == "succeeded" and not action.first_request:  # not if edited
        original = tx.action(action.call.undoes)
        if not original.undone and original.state == "succeeded":
            tx.append(e.Undone(subject=original.id, state="succeeded", by=action.id))
    if (values or not action.erased) and not contract_of(tx, action).keep_values:
        return tx.erase(action, "The contract keeps no values.")
    return action


def _with_delay(tx: Transaction, action: ActionRecord) -> ActionRecord:
    """Each approval starts the delay anew. A late one shortens it, or the call would expire unsent."""
    sends_at = None
    if action.state == "ready" and (delay_ms := millis(contract_of(tx, action).delay or "0s")):
        sends_at = action.sends_at or min(tx.now + delay_ms, action.deadline - _BEFORE_DEADLINE_MS)
    if sends_at != action.sends_at:
        tx.keep(action := replace(action, sends_at=sends_at))
    return action


def move(
    tx: Transaction, action: ActionRecord, state: State, reason: str = "", code: str = ""
) -> ActionRecord:
    return record(tx, e.Moved(subject=action.id, state=state, reason=reason, code=code))


def owe(tx: Transaction, action: ActionRecord, owed: bool) -> ActionRecord:
    if action.owed != owed:
        tx.keep(action := replace(action, owed=owed))
    return action


def attend_at(tx: Transaction, action: ActionRecord, due: int | None) -> ActionRecord:
    """If it was last attended under a clock that was ahead, the time that seemed to pass did not."""
    unattended = max(action.unattended - max(action.attended - tx.now, 0), 0)
    tx.keep(action := replace(action, due=due, attended=tx.now, unattended=unattended))
    return action
