"""How recorded calls would fare under another policy."""

from functools import partial
from typing import Any

from pointsman.ledger import entries as e
from pointsman.rules.actions import call_variables
from pointsman.rules.expressions import expression
from pointsman.rules.policy import Decision, Policy
from pointsman.store.store import Store
from pointsman.store.transaction import Transaction, Values, decode_values

_PAGE = 2000
_MOST_LISTED = 1000


async def replay(store: Store, policy: Policy) -> dict[str, Any]:
    """Compares the rules of the active policy and of this one, call by call. Budgets are not replayed."""
    active, policy = store.governance.policy, Policy(policy.document, store.governance.names)
    counts = {"replayed": 0, "without_values": 0, "different": 0}
    listed: list[dict[str, Any]] = []
    for start in range(0, store.size, _PAGE):
        for entry, values in await store.read(partial(_requests, start)):
            usable = bool(values) and not _reads_secrets(entry, values, (active, policy))
            counts["replayed" if usable else "without_values"] += 1
            if usable and (difference := _difference(entry, values, active, policy)):
                counts["different"] += 1
                if len(listed) < _MOST_LISTED:
                    listed.append(difference)
    return counts | {"calls": listed}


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


def _difference(entry: e.Requested, values: Values, active: Policy, other: Policy) -> dict[str, Any] | None:
    call, plain = entry.call, {name: sealed.shown() for name, sealed in values.items()}
    variables = call_variables(call, entry.subject, entry.key, plain)
    before, after = (_words(policy.decide(call.tool, variables)) for policy in (active, other))
    if before == after:
        return None
    told = {"id": entry.subject, "tool": call.tool.name, "agent": call.agent, "args": values["args"].shown()}
    return told | {"before": before, "after": after}


def _words(decision: Decision) -> str:
    return f"allow (observed: {decision.observed})" if decision.observed else decision.ruling
