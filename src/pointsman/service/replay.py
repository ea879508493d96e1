"""How recorded calls would fare under another policy."""

from functools import partial
from typing import Any, TypedDict

from pointsman.ledger import entries as e
from pointsman.rules.actions import call_variables
from pointsman.rules.expressions import expression
from pointsman.rules.policy import Decision, Policy
from pointsman.store.store import Store
from pointsman.store.transaction import Transaction, Values, decode_values

_PAGE = 2000
_MOST_LISTED = 1000


class ReplayedCall(TypedDict):
    id: str
    tool: str
    agent: str
    args: Any
    before: str
    after: str


class ReplayView(TypedDict):
    replayed: int
    without_values: int  # left out, because their values are erased or secret
    different: int
    calls: list[ReplayedCall]  # the first of those that differ


async def replay(store: Store, policy: Policy) -> ReplayView:
    """Compare the rules of the active policy and of this one, call by call. Budgets are not replayed."""
    active, policy = store.governance.policy, Policy(policy.document, store.governance.names)
    view = ReplayView(replayed=0, without_values=0, different=0, calls=[])
    for start in range(0, store.size, _PAGE):
        for entry, values in await store.read(partial(_requests, start)):
            usable = bool(values) and not _reads_secrets(entry, values, (active, policy))
            view["replayed"] += usable
            view["without_values"] += not usable
            if usable and (difference := _difference(entry, values, active, policy)):
                view["different"] += 1
                if len(view["calls"]) < _MOST_LISTED:
                    view["calls"].append(difference)
    return view


def _requests(start: int, tx: Transaction) -> list[tuple[e.Requested, Values]]:
    entries = ((e.decode(text), sealed) for _, text, sealed in tx.entries(start, start + _PAGE))
    return [(entry, decode_values(sealed)) for entry, sealed in entries if isinstance(entry, e.Requested)]


def _reads_secrets(entry: e.Requested, values: Values, policies: tuple[Policy, ...]) -> bool:
    """Such a call is left out, or whoever may try rules could learn a secret by trying them."""
    hidden = [
        (name, field)
        for name, sealed in values.items()
        if (shown := sealed.shown()) != sealed.value
        for field in ([f for f in shown if shown[f] != sealed.value[f]] if isinstance(shown, dict) else [""])
    ]
    rules = (rule for policy in policies for _, rule in policy.about(entry.call.tool).rules)
    return bool(hidden) and any(expression(rule.when).reads_any(hidden) for rule in rules)


def _difference(entry: e.Requested, values: Values, active: Policy, other: Policy) -> ReplayedCall | None:
    call, plain = entry.call, {name: sealed.shown() for name, sealed in values.items()}
    variables = call_variables(call, entry.subject, entry.key, plain)
    before, after = (_words(policy.decide(call.tool, variables)) for policy in (active, other))
    if before == after:
        return None
    args = values["args"].shown()
    return ReplayedCall(
        id=entry.subject, tool=call.tool.name, agent=call.agent, args=args, before=before, after=after
    )


def _words(decision: Decision) -> str:
    return f"allow (observed: {decision.observed})" if decision.observed else decision.ruling
