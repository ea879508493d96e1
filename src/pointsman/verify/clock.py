"""Check 6, as far as it is about time: it never falls, unless the ledger says by how much."""

from pointsman.ledger import entries as e
from pointsman.ledger.fold import Subject
from pointsman.rules.actions import ActionRecord
from pointsman.rules.errors import LedgerFault
from pointsman.verify.checks import Check
from pointsman.verify.state import ReplayState

_LATEST_TIME = 2**47


class Clock:
    def __init__(self, case: ReplayState) -> None:
        self._case, self._time = case, 0
        self._set: e.ClockSet | None = None  # the latest
        self._set_at = -1

    def tick(self, entry: e.Entry, in_order: bool) -> None:
        """Raises LedgerFault. A receipt leaves out a change of the clock, so it need not be `in_order`."""
        case, sets = self._case, isinstance(entry, e.ClockSet)
        if not (self._time if in_order and not sets else 0) <= entry.time < _LATEST_TIME:
            raise LedgerFault("its time is before that of an earlier entry, or no time")
        if isinstance(entry, e.ClockSet):
            before = entry.time + entry.by  # an excerpt may not show the entry that had this time
            if before < self._time or (case.whole and before != self._time):
                case.fail(Check.ORDER, "The clock went back by another amount than this entry says.")
            case.doubt(Check.BUDGETS, f"The clock was set back at K{case.index}, so periods may overlap.")
            self._set, self._set_at = entry, case.index
        self._time = entry.time

    def check(self, before: Subject | None, entry: e.Entry) -> None:
        case, clock = self._case, self._set
        if isinstance(entry, e.Retimed):
            if clock is None or (entry.by, entry.time) != (clock.by, clock.time):
                case.fail(Check.ORDER, f"{entry.subject} is retimed, but not as the clock was set.")
        elif clock and before and before.last < self._set_at and before.requested > clock.time:
            case.fail(Check.ORDER, f"{before.id} goes on with the times of a clock that was ahead.")
        if clock and isinstance(entry, e.Dispatched) and isinstance(before, ActionRecord):
            task = case.task(before.call.task) if before.call.plan else None
            if min(before.values_at, (task and task.approved_at) or case.index) < self._set_at:
                # Nothing shows whether the clock was ahead, or was put back to revive what had lapsed.
                why = f"The clock was set back at K{self._set_at}, while {before.id} or its plan waited."
                for check in (Check.AUTHORITY, *[Check.ONCE] * bool(before.attempts)):
                    case.doubt(check, why)
