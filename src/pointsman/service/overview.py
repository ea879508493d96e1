"""The figures behind the overview's charts."""

import asyncio
from bisect import bisect_left, bisect_right
from collections import Counter
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from typing import NamedTuple, TypedDict

from pointsman.engine.drafts import recorded_draft
from pointsman.ledger.fold import position_of
from pointsman.rules.actions import ActionRecord
from pointsman.rules.budgets import limit_of
from pointsman.rules.expressions import ExpressionError
from pointsman.rules.reviews import Person
from pointsman.rules.spec import Budget
from pointsman.rules.text import millis, shorten
from pointsman.service import privacy
from pointsman.service.runtime import Runtime
from pointsman.store import listings
from pointsman.store.transaction import Transaction

MOST_ACTIONS = 20_000
_SLICE = 500
_MOST_BUCKETS = 200
DECISIONS = ("allowed", "approved", "waiting", "turned_back", "denied")
RECOVERIES = ("looked_up", "answered", "by_person", "unsettled")
WAITS_S = (10, 60, 300, 900, 3600)


class Period(NamedTuple):
    columns: int
    step_ms: int


PERIODS = {"1h": Period(30, millis("2m")), "24h": Period(24, millis("1h")), "7d": Period(28, millis("6h"))}


class BudgetUse(TypedDict):
    name: str
    window: str
    spent: Decimal
    limit: Decimal
    share: float
    per: str


@dataclass
class Figures:
    period: str
    start: int
    step_ms: int
    columns: list[Counter[str]]
    recoveries: Counter[str] = field(default_factory=Counter)
    waits_s: list[int] = field(default_factory=list)  # from the request to the deciding vote
    spenders: dict[str, tuple[str, str]] = field(default_factory=dict)  # by bucket: budget, latest action
    budgets: list[BudgetUse] = field(default_factory=list)
    cut_short: bool = False

    @property
    def totals(self) -> Counter[str]:
        return sum(self.columns, Counter())

    @property
    def top(self) -> int:
        """A round number that no column passes, and whose half is whole."""
        tallest = max(column.total() for column in self.columns)
        scale = 10 ** max(len(str(tallest)) - 1, 0)
        return int(next(step * scale for step in (2, 4, 6, 8, 10) if step * scale >= tallest))

    @property
    def wait_counts(self) -> list[int]:
        counts = Counter(bisect_right(WAITS_S, wait) for wait in self.waits_s)
        return [counts[place] for place in range(len(WAITS_S) + 1)]

    @property
    def median_wait_s(self) -> int | None:
        return sorted(self.waits_s)[len(self.waits_s) // 2] if self.waits_s else None


async def figures(runtime: Runtime, period: str, person: Person | None = None) -> Figures:
    """Of one of the `PERIODS`, or else of the one that suits the ledger's age."""
    store = runtime.store
    made, first, end = await store.read(partial(_frame, period=period))
    for _ in range(MOST_ACTIONS // _SLICE):
        if end > first:
            end = await store.read(partial(_count, made=made, first=first, end=end))
            await asyncio.sleep(0)
    made.cut_short = end > first
    made.budgets = await store.read(partial(_budgets, spenders=made.spenders, person=person))
    return made


def _frame(tx: Transaction, period: str) -> tuple[Figures, int, int]:
    if period not in PERIODS:
        period = "1h" if tx.now - listings.time_of(tx, 0) < millis("1h") else "24h"
    columns, step = PERIODS[period]
    start = (tx.now // step + 1 - columns) * step
    first = bisect_left(range(tx.size), start, key=partial(listings.time_of, tx))  # time never runs backwards
    return Figures(period, start, step, [Counter() for _ in range(columns)]), first, tx.size


def _count(tx: Transaction, made: Figures, first: int, end: int) -> int:
    """Counts the latest slice of actions before `end`, and returns where the next one ends."""
    actions = listings.actions_between(tx, first, end, _SLICE)
    waits = [
        (listings.time_of(tx, each.review.votes[-1][0]) - each.requested) // 1000
        for each in actions
        if each.review and each.review.votes and each.state not in ("held", "expired", "withdrawn")
    ]
    made.waits_s += waits  # only after the last query, since a read may be run again
    for action in actions:
        made.columns[(action.requested - made.start) // made.step_ms][_decision(action)] += 1
        if action.doubted is not None:
            made.recoveries[_recovery(action)] += 1
        for charge in action.charges if len(made.spenders) < _MOST_BUCKETS else ():
            made.spenders.setdefault(charge.bucket, (charge.budget, action.id))
    return (position_of(actions[-1].id) or 0) if len(actions) == _SLICE else first


def _decision(action: ActionRecord) -> str:
    if action.state in ("rejected", "expired", "withdrawn"):
        return "turned_back"
    if action.state in ("held", "denied"):
        return "waiting" if action.state == "held" else "denied"
    return "approved" if action.review else "allowed"


def _recovery(action: ActionRecord) -> str:
    if action.unfinished:
        return "unsettled"
    return {"lookup": "looked_up", "person": "by_person", "": "answered"}[action.settled_by]


def _budgets(tx: Transaction, spenders: dict[str, tuple[str, str]], person: Person | None) -> list[BudgetUse]:
    """Of each budget, the fullest few buckets. The store knows a bucket only by a keyed digest."""
    rows: list[BudgetUse] = []
    # A sum tells each amount to whoever watches it grow.
    for budget in tx.governance.policy.spec.budgets if privacy.reads_all(tx.governance, person) else ():
        since = tx.now - millis(budget.window)
        buckets = {bucket: action for bucket, (name, action) in spenders.items() if name == budget.name}
        if budget.per is None:
            buckets = {tx.keyed("budget", budget.name, None): ""}
        spent = [(tx.tallies.total(each, since, remember=False), buckets[each]) for each in buckets]
        for amount, action_id in sorted(spent, reverse=True)[:4] or [(Decimal(0), "")]:
            if (limit := _limit(tx, budget, spenders, action_id)) is None:
                continue
            share = min(float(amount / limit), 1.0) if limit > 0 else 1.0
            per = _spender(tx, action_id, budget.per)
            rows.append(
                BudgetUse(
                    name=budget.name, window=budget.window, spent=amount, limit=limit, share=share, per=per
                )
            )
    return rows


def _limit(
    tx: Transaction, budget: Budget, spenders: dict[str, tuple[str, str]], action_id: str
) -> Decimal | None:
    """An expression's is that of a call which spent, unless its values are erased or secret."""
    if not isinstance(budget.limit, str):
        return limit_of(budget)
    if not (action_id := action_id or next((a for name, a in spenders.values() if name == budget.name), "")):
        return None
    draft = recorded_draft(tx, tx.action(action_id))
    try:
        return limit_of(budget, draft.variables.plus(**{n: each.shown() for n, each in draft.values.items()}))
    except ExpressionError:
        return None


def _spender(tx: Transaction, action_id: str, per: object) -> str:
    if not action_id:
        return ""
    action = tx.action(action_id)
    draft = recorded_draft(tx, action)
    # Worked out from masked values, so that no part of a secret can become a label.
    masked = draft.variables.plus(**{name: sealed.shown() for name, sealed in draft.values.items()})
    try:
        value = masked.value(per)
    except ExpressionError:
        return action.id
    return shorten(", ".join(map(str, value if isinstance(value, list) else [value])), 60)
