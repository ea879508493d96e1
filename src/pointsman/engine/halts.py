"""Halting, by a person or by a rule."""

from decimal import Decimal
from typing import Literal

from pointsman.engine.revision import reconsider
from pointsman.engine.tasks import reconsider_task
from pointsman.ledger import entries as e
from pointsman.ledger.fold import position_of
from pointsman.rules.actions import ActionRecord
from pointsman.rules.expressions import ExpressionError, Variables
from pointsman.rules.governance import EVERYTHING
from pointsman.rules.tasks import TaskRecord
from pointsman.rules.text import millis
from pointsman.store.tallies import Share
from pointsman.store.transaction import Transaction


def halt(tx: Transaction, entry: e.Halted) -> int:
    """Returns its ledger index. Open work is left to `reconsider_all`, so that nothing can delay a halt."""
    tx.append(entry)
    return tx.size - 1


def reconsider_all(tx: Transaction, subject_ids: list[str]) -> None:
    """Show the effect of a governing change on open work at once. Dispatch would find it in any case."""
    for subject in map(tx.subject, subject_ids):
        if isinstance(subject, ActionRecord) and subject.state in ("held", "ready"):
            reconsider(tx, subject)
        elif isinstance(subject, TaskRecord):
            reconsider_task(tx, subject)


def count_towards_halt(
    tx: Transaction, action: ActionRecord, variables: Variables, what: Literal["denials", "unknown", "writes"]
) -> None:
    call, governance = action.call, tx.governance
    for number, rule in governance.policy.about(call.tool).rules:
        trip = rule.halt_after
        if trip is None or (limit := getattr(trip, what)) is None or not _matches(rule.when, variables):
            continue
        scope = {"agent": f"agent:{call.agent}", "tool": f"tool:{call.tool}", "all": EVERYTHING}[trip.scope]
        if governance.halts_of(scope):
            continue
        # Counting starts afresh after each halt.
        bucket = tx.keyed("trip", what, rule.tool, rule.when, scope, governance.last_halted.get(scope))
        tx.writes += 1
        position = position_of(action.id) or 0
        tx.tallies.change(bucket, position, tx.tallies.share(bucket, position), Share(Decimal(1), tx.now))
        if tx.tallies.total(bucket, tx.now - millis(trip.window)) >= limit:
            events = "unknown outcomes" if what == "unknown" else what
            halt(tx, e.Halted(scope=scope, by=f"rule {number}", reason=f"{limit} {events} in {trip.window}"))
            governance = tx.governance


def count_write(tx: Transaction, action: ActionRecord, variables: Variables) -> None:
    """After its dispatch is recorded, so the write that completes a burst is the last to be sent."""
    if len(action.attempts) == 1 and not (action.call.read or action.call.undoes):
        count_towards_halt(tx, action, variables, "writes")


def _matches(condition: str | float, variables: Variables) -> bool:
    try:
        return condition is True or variables.holds(condition)
    except ExpressionError:
        return True
