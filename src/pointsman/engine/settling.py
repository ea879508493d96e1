"""Recording a step in an action's life, together with all that follows from it."""

from msgspec.structs import replace

from pointsman.core.actions import ActionRecord
from pointsman.core.lifecycle import State
from pointsman.core.spec import Contract, ToolUse
from pointsman.ledger import entries as e
from pointsman.store.transaction import Transaction, Values


def contract_of(tx: Transaction, action: ActionRecord) -> Contract:
    """An action keeps the contract of its first attempt."""
    governance = tx.governance
    policy = governance.policies[action.policy] if action.attempts else governance.policy
    return policy.contract(action.call.tool)


def undo_of(tx: Transaction, action: ActionRecord) -> ToolUse | None:
    return contract_of(tx, action).undo or tx.governance.policy.contract(action.call.tool).undo


def record(tx: Transaction, entry: e.ActionEntry, values: Values | None = None) -> ActionRecord:
    action: ActionRecord = tx.append(entry, values)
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
